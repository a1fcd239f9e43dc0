//! From encoded chunks to the files of shards, in the staging folder.
//!
//! The [`Shaper`] adds special tokens and padding, and applies the token limit. The [`Sink`] decides where
//! shards end. `shard` writes the files of one shard, and `syncer` waits for the disk on a thread of its own.

mod file;
mod headers;
mod origins;
mod shaper;
mod shard;
mod sink;
mod syncer;

pub(crate) use shaper::Shaper;
use shard::Token;
pub(crate) use sink::Sink;
use syncer::Task;
pub(crate) use syncer::run_syncer;
