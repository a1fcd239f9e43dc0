//! Answers about a run that need no loader: what it holds, what it will take, and what any step saw.

mod explain;
mod find;
mod inspect;
mod plan;

pub use explain::{DocumentSpan, Row};
pub use find::Hit;
pub use inspect::{SourceSummary, Summary, inspect};
pub use plan::{Plan, PlanSource, PlanStage};
