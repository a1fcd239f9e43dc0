//! Answers questions that need no loader: what the data holds and whether it is sound, what a run will take
//! from it, and what any step saw.

mod explain;
mod find;
mod inspect;
mod patterns;
mod plan;
mod scan;
mod search;
mod usage;
mod verify;

pub use explain::{DocumentSpan, MaskedSpan, Row};
pub use find::{Found, Hit, SkippedRow};
pub use inspect::{SourceSummary, Summary, inspect};
pub use plan::{Plan, PlanPause, PlanRamp, PlanSkip, PlanSource, PlanStage};
pub use search::Match;
pub use usage::SourceStats;
pub use verify::verify;
