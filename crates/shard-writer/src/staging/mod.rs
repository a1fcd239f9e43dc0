//! Where a build keeps its work until the dataset is published.
//!
//! ```text
//! OUT/tokenfeed.tmp/              the staging folder
//!     build.lock
//!     whole/  or  part-3-of-8/    one build's folder
//!         journal.log             the shards that are finished, and where to go on from
//!         00000.tokens.tmp  00000.ends.tmp  00000.mask.tmp  00000.origins.tmp
//!         tokenizer.json.tmp      the copy of the tokenizer, in the first part only
//! ```
//!
//! A stopped build must resume in every later release. So the journal's field names are a stored format, and so
//! is the way in which input is cut into chunks.

mod files;
mod journal;
mod lock;
mod resume_point;
mod tokenizer_copy;

pub(crate) use files::{names_in, replace, sync_folder};
pub(crate) use journal::{Done, FinishedShard, Header, Journal, StagedBuild};
pub(crate) use lock::Lock;
pub(crate) use resume_point::{Position, ResumePoint, ShaperState, ShardCursor};
pub(crate) use tokenizer_copy::{stage_tokenizer, staged_tokenizer};
