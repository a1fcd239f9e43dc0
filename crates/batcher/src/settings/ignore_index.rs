//! `ignore_index`, the one setting whose default cannot be resolved when a run is opened.
//!
//! Its default depends on the element type, which is chosen later and is free to change at a resume. So a
//! checkpoint and the `stream_id` hold the setting as it was written, and unset is one of its values.

use crate::element::Element;
use crate::element::sealed::Sealed;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct IgnoreIndex {
    /// The setting in the current config.
    given: Option<i64>,
    /// The setting in checkpoints and in the `stream_id`. It differs from `given` if the default has been
    /// written out or left out since the run began. The run then keeps its `stream_id`.
    pub recorded: Option<i64>,
}

impl IgnoreIndex {
    /// `saved` comes from the checkpoint, if this is a resume.
    pub fn new(given: Option<i64>, saved: Option<Self>) -> Self {
        // `u32` is the type with the most ways to write the default. `check` deals with the other types.
        let saved = saved.filter(|saved| is_default::<u32>(saved.recorded) && is_default::<u32>(given));
        Self { given, recorded: saved.map_or(given, |saved| saved.recorded) }
    }

    pub fn value<T: Element>(self) -> i64 {
        self.given.unwrap_or(T::DEFAULT_IGNORE_INDEX)
    }

    /// Refuses to deliver batches of `T` after a resume that added or removed `ignore_index = 4294967295`,
    /// unless that is the default of `T`.
    pub fn check<T: Element>(self) -> Result<()> {
        if self.given == self.recorded || (is_default::<T>(self.given) && is_default::<T>(self.recorded)) {
            return Ok(());
        }
        let show = |value: Option<i64>| value.map_or("unset".to_owned(), |value| value.to_string());
        Err(Error::resume(format!(
            "ignore_index was {} and is now {}, which would change the stream for the output type {}; set it \
             back, or start a new run",
            show(self.recorded),
            show(self.given),
            T::NAME
        )))
    }
}

/// -100 counts for every type: a run that writes it out is the same as one that does not, and that run is
/// free to change its type.
fn is_default<T: Element>(setting: Option<i64>) -> bool {
    setting.is_none_or(|value| value == i64::DEFAULT_IGNORE_INDEX || value == T::DEFAULT_IGNORE_INDEX)
}
