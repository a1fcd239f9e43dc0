//! The plain types that every other layer uses: errors, token types, options, and the rules about file
//! names. Nothing here touches a file.

mod choice;
mod dtype;
mod error;
mod file_names;
mod format;
mod hub;
mod input;
mod numbering;
mod options;
mod origin;
mod range;
mod secrets;
mod splits;
mod warning;

pub use choice::parse_choice;
pub use dtype::{Dtype, PADDING};
pub use error::{Error, Result};
pub(crate) use file_names::{
    EntryKind, HUGGING_FACE_STATE, STREAMING_INDEX, path_ends_with, stem, without_compression_suffix,
};
pub use file_names::{MANIFEST, extension_of, has_glob_syntax, is_inside_folder, natural_order};
pub use format::{Format, Io};
pub use hub::{hub_pause, is_commit, next_link};
pub(crate) use input::SharedBytes;
pub use input::{Input, Inputs, Shard, Tokens};
pub(crate) use numbering::find_gaps;
pub use options::{SourceOptions, TokenizerId};
pub use origin::Origin;
pub use range::{Holdout, TokenRange};
pub(crate) use secrets::{Redacted, up_to_scheme};
pub use secrets::{as_url, redact_urls};
pub use splits::{doubtful_split, mixed_splits};
pub use warning::{Warning, Warnings};
