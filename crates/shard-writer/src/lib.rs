//! Turns text, chats or ids into token shards.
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
//! Data flows one way. The calling thread cuts the input into chunks, workers parse and tokenize them, and one
//! thread takes the results in input order, adds special tokens and padding, and fills shards. Where a chunk or
//! a shard ends depends on the input and the options alone, so the output is the same for any number of threads.
//!
//! Shards gather in a staging folder with a journal, from which a stopped build goes on. Only the last step
//! touches the dataset itself.
//!
//! # Layers
//!
//! A module imports only from the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `builder` | The public entry point |
//! | `parts`, `resume`, `rows` | Parts to join; what to keep of a stopped build; the caller's own documents |
//! | `pipeline` | The threads |
//! | `encode` | A worker's job: records to tokens and masks |
//! | `input`, `output`, `publish` | Files to records; tokens to shards; staged shards to a dataset |
//! | `staging`, `review` | The journal, its lock and the resume point; warnings about tokens and masks |
//! | `recipe` | The options, resolved against the input |
//! | `chat` | A chat to its text, and the parts of that to train on |
//! | `options`, `record` | What was asked for; what the threads pass on |
//! | `tokenizer`, `report` | Text to ids; events and the summary |
//! | `error` | What can stop a build |
//! | `counts`, `paths`, `spelling` | The running totals; `~` and URLs; how messages name options |

mod builder;
mod chat;
mod counts;
mod encode;
mod error;
mod input;
mod options;
mod output;
mod parts;
mod paths;
mod pipeline;
mod publish;
mod recipe;
mod record;
mod report;
mod resume;
mod review;
mod rows;
mod spelling;
mod staging;
mod tokenizer;

pub use builder::Builder;
#[doc(hidden)]
pub use chat::RECORD_KEYS;
pub use error::{BadRecord, Error, Result};
pub use input::{Document, read_queries};
pub use options::{BuildOptions, ChatOptions, Existing, InputFormat, Part, SpecialTokens, Split, TrainOn};
pub use report::{Event, Progress, Summary, TextPart};
pub use shard_reader::Warning;
pub use shard_reader::manifest::ShardFormat;
#[doc(hidden)]
pub use spelling::Spelling;
pub use tokenizer::Tokenizer;
