//! Turns runs of tokens into an exact, resumable stream of batches.
//!
//! The stream is a pure function: sample `i` depends only on the data, the settings and `i`.
//!
//! ```text
//! step --pace--> positions --mixture--> a source's position --order--> sample --layout--> tokens
//! ```
//!
//! `pace`, `mixture` and `order` are integer arithmetic with no I/O. A `Track` holds one source with its
//! layout and order, and a `Run` all tracks with their history; `resume` rebuilds a run from a checkpoint.
//! `fill` copies a step's tokens into buffers. [`Stream`] offers that for any step, and [`Loader`] has it
//! done ahead by the threads of a [`pool::Pool`].
//!
//! Saved checkpoints rely on the function, so no change may alter what it returns.

mod batch;
mod corpus;
mod element;
mod error;
mod fill;
mod layout;
mod limits;
mod loader;
mod mixture;
mod order;
mod pace;
pub mod pool;
mod query;
mod resume;
mod run;
mod settings;
mod stream;
mod track;
mod weights;

pub use batch::{Batch, BatchMut};
pub use corpus::{Corpus, verify};
pub use element::Element;
pub use error::{BoxError, Error, Result};
pub use loader::{Loader, Stats};
pub use query::{DocumentSpan, Hit, Plan, PlanSource, PlanStage, Row, SourceSummary, Summary, inspect};
pub use settings::{Extra, Layout, LongDocuments, Order, Phase, Settings, SourceSettings, Tail};
pub use stream::Stream;
