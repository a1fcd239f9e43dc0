//! Why a checkpoint could not be read or written.

use std::{fmt, io};

/// Why a checkpoint could not be read or written. `origin` is its path, if it has one.
///
/// The message is complete by itself and includes the cause. `Debug` shows the same message, so the error
/// reads well when `main` returns it.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    #[error("{origin}: cannot read the checkpoint: {cause}; check the path")]
    Read {
        origin: String,
        #[source]
        cause: io::Error,
    },
    #[error("{origin}: cannot save the checkpoint: {cause}; save into a writable folder with free space")]
    Write {
        origin: String,
        #[source]
        cause: io::Error,
    },
    #[error(
        "{origin}: not a tokenfeed checkpoint, or its start is damaged; check the path, or use an earlier copy"
    )]
    NotACheckpoint { origin: String },
    #[error("{origin}: the checkpoint is damaged: {problem}; restore it, or use an earlier copy")]
    Damaged { origin: String, problem: String },
    #[error(
        "{origin}: the checkpoint has format version {found}, and this tokenfeed reads up to version \
         {supported}; upgrade to a newer tokenfeed"
    )]
    Newer { origin: String, found: u32, supported: u32 },
    #[error("{origin}: not saved, since the steps before it may have had wrong tokens: {problem}")]
    DataChanged { origin: String, problem: String },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
