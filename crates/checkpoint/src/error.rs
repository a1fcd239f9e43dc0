//! Why a checkpoint could not be read or written.

use std::io;

/// Why a checkpoint could not be read or written. `origin` is its path, where it has one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    #[error("{origin}: cannot read the checkpoint: {cause}; check the path")]
    Read { origin: String, cause: io::Error },
    #[error("{origin}: cannot save the checkpoint: {cause}; save into a writable folder with free space")]
    Write { origin: String, cause: io::Error },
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
}
