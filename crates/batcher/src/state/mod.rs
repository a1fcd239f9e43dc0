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
mod compare_weights;
mod named;
mod resume;
mod snapshot;
mod stream_id;
mod validate;
mod wire;

use checkpoint::Checkpoint;
pub(crate) use resume::Resume;
pub(crate) use stream_id::stream_id;

use crate::run::Run;

/// The version of the function from positions to samples. No release has changed that function.
const STREAM_VERSION: u32 = 1;

/// The checkpoint of `run` with `step` as the next step to deliver.
pub(crate) fn checkpoint_before(run: &Run, step: u64) -> Checkpoint {
    wire::write(snapshot::Snapshot::before(run, step))
}
