//! Turns text or ids into token shards.
//!
//! ```
//! use shard_writer::{BuildOptions, Builder};
//!
//! # let folder = tempfile::tempdir()?;
//! # let out = folder.path().join("data");
//! let summary = Builder::new(&out, &BuildOptions::default()).documents(["to be", "or not"])?;
//! assert_eq!((summary.documents, summary.tokens), (2, 13)); // bytes, and an end token each
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Data flows one way. The calling thread cuts the input into chunks (`input`), workers parse and
//! tokenize them (`encode`), and one thread takes them in their first order, adds special tokens
//! and padding (`shape`) and fills shards (`output`). Where a chunk or a shard ends depends on the
//! input and the options alone, so the output is the same for any number of threads.
//!
//! Shards gather in a staging folder with a journal (`journal`), from which a build that was
//! stopped goes on. Only the last step (`publish`) touches the dataset itself.

mod builder;
mod chunk;
mod encode;
mod error;
mod input;
mod journal;
mod options;
mod output;
mod pipeline;
mod plan;
mod publish;
mod report;
mod shape;
mod tokenizer;

pub use builder::Builder;
pub use error::{Error, Result};
pub use input::Document;
pub use options::{BuildOptions, Existing, InputFormat, Part, Split};
pub use report::{BadRecord, Event, Progress, Summary};
pub use shard_reader::manifest::ShardFormat;
pub use tokenizer::Tokenizer;
