//! Saves a run as a checkpoint, and decides whether a checkpoint can be resumed.
//!
//! ```text
//! Run ---snapshot.rs---> Snapshot <---wire.rs---> Checkpoint
//! ```
//!
//! A [`Snapshot`](snapshot::Snapshot) is a checkpoint's content in this crate's own types. Only `wire.rs`
//! knows the stored structs, so a new checkpoint format changes nothing else. `validate.rs` checks that a
//! snapshot makes sense in itself, and `resume.rs` compares it with the current settings and data.

mod compare_data;
mod compare_progress;
mod compare_weights;
mod events;
mod named;
mod resume;
mod snapshot;
mod stream_id;
mod validate;
mod wire;

use checkpoint::Checkpoint;
pub use events::{Event, history};
pub(crate) use resume::Resume;
pub(crate) use stream_id::stream_id;

use crate::error::Result;
use crate::run::{Doubt, Run};

/// The version of the function from positions to samples. No release has changed that function.
const STREAM_VERSION: u32 = 1;

/// The checkpoint of `run` with `step` as the next step to deliver. It fails if a changed file may have made one of
/// the steps before it wrong.
pub(crate) fn checkpoint_before(run: &Run, step: u64) -> Result<Checkpoint> {
    run.check_files_before(step).map_err(Doubt::into_error)?;
    Ok(write(run, step))
}

/// Like [`checkpoint_before`], for callers that cannot fail. In place of an error they get the last checkpoint that is
/// sure to be right, which refuses to be saved.
pub(crate) fn checkpoint_or_earlier(run: &Run, step: u64) -> Checkpoint {
    let Err(doubt) = run.check_files_before(step) else { return write(run, step) };
    let earlier = doubt.step;
    let problem = doubt.into_error().to_string();
    let message =
        format!("no checkpoint lies past step {earlier}, since later steps may be wrong: {problem}");
    run.store.warnings.give_once("file-changed", message);
    write(run, earlier).with_data_change(&problem)
}

fn write(run: &Run, step: u64) -> Checkpoint {
    let unchanged = run.older_checkpoint.clone().filter(|_| step == run.start_step());
    unchanged.unwrap_or_else(|| wire::write(snapshot::Snapshot::before(run, step)))
}
