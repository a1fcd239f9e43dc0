//! What the machine provides: memory maps, advice about files, prefetching, threads, and the user's cache folder.

mod cache_folder;
mod cancel;
mod files;
mod hub_environment;
mod mapping;
mod prefetch;
mod progress;
mod threads;

pub(crate) use cache_folder::CacheFolder;
pub use cache_folder::{expand_home, user_cache_home};
pub(crate) use cancel::{cancelled_by, check_not_cancelled};
pub(crate) use files::{
    advise, descriptor_limit, is_fuse, is_remote, open_without_blocking, read_would_wait,
};
pub use hub_environment::HubEnvironment;
pub(crate) use mapping::{MappedSlice, Mapping, has_room_for_a_map, map_limit};
pub use prefetch::prefetch;
pub use progress::{Progress, percent};
pub use threads::parallel_map;
pub(crate) use threads::try_parallel_extend;
