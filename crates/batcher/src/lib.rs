//! Turns sequences of tokens into an exact, resumable stream of batches.
//!
//! The stream is a pure function: the row at position `i` depends only on the data, the settings, the run's
//! history and `i`.
//! A step goes through these stages, of which only the last reads any tokens:
//!
//! ```text
//! step --timeline--> positions --mixture--> slots of a source --order--> samples
//!      --layout--> spans of tokens --fill--> batch
//! ```
//!
//! [`Stream`] computes any step on the calling thread. [`Loader`] delivers the steps in order, and has the
//! threads of a [`pool::Pool`] fill them ahead. Saved checkpoints rely on this function, so no change to this
//! crate may alter what it returns.
//!
//! # Words
//!
//! - A *slot* is one id with its target. A *row* of a batch has `seq_len` slots.
//! - A *sample* is what a layout cuts from a source, and an order shuffles as one. It has `sample_len` slots. A row
//!   takes the next `seq_len` slots of its source's samples, which is usually one sample.
//! - A *position* is a row's number in the run, over all ranks and with skipped rows counted. A source's *own
//!   position* counts its samples.
//! - A *step* is one batch on every rank, and an *update* is the steps that make one optimizer step.
//!
//! # Layers
//!
//! A module imports only from the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `query`, `loader` | Answer questions about data and runs; fill batches ahead on threads |
//! | `stream` | Compute any step on the calling thread |
//! | `fill`, `open` | Copy a step's tokens into a batch; build a run, new or resumed |
//! | `batch`, `doubts`, `launcher` | A batch and its arrays; warnings about a run; checks of the ranks |
//! | `schedule`, `end` | Work out the weights that lie ahead, and where the run ends |
//! | `state` | Save a checkpoint, check one at a resume, and compute the `stream_id` |
//! | `run` | Map a position to slots of samples |
//! | `watch` | Notice that a mapped file has changed |
//! | `source` | One open source, with its layout and order |
//! | `layout`, `timeline` | Cut tokens into samples; map steps to positions |
//! | `mixture`, `pool` | Map a position to its source; worker threads |
//! | `settings` | The settings, their limits, and their resolved values |
//! | `order` | Map a source's own position to its sample |
//! | `error`, `element`, `bisect` | Errors; the integer types of a batch; binary search |
//!
//! Items hidden from these docs serve tokenfeed's other crates, and may change in any release.

mod batch;
mod bisect;
mod doubts;
mod element;
mod end;
mod error;
mod fill;
mod launcher;
mod layout;
mod loader;
mod mixture;
mod open;
mod order;
pub mod pool;
mod query;
mod run;
mod schedule;
mod settings;
mod source;
mod state;
mod stream;
mod timeline;
mod watch;

#[doc(hidden)]
pub use batch::BatchArrayMut;
pub use batch::{Batch, BatchArray, BatchMut, Update};
pub use element::Element;
pub use error::{BoxError, Error, Result};
pub use loader::{Loader, Stats};
pub use query::{
    DocumentSpan, Found, Hit, MaskedSpan, Match, Plan, PlanPause, PlanRamp, PlanSkip, PlanSource, PlanStage,
    Row, SkippedRow, SourceStats, SourceSummary, Summary, inspect, verify,
};
pub use settings::{
    DocumentList, Extra, Layout, LongDocuments, Order, Phase, Settings, Skip, SourceSettings, Split, Tail,
};
pub use source::{Corpus, StoredDocument};
pub use state::{Event, history};
pub use stream::Stream;
