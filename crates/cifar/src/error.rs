//! What can go wrong, each with the file or setting, the cause and the fix.

use std::path::PathBuf;

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure of the CIFAR-10 loader. Its message is complete by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// A file is missing, damaged or not CIFAR-10.
    #[error("{path}: {problem}")]
    File { path: PathBuf, problem: String },
    /// An option is wrong, by itself or for this data.
    #[error("{setting}: {problem}")]
    Setting { setting: &'static str, problem: String },
    /// The checkpoint is damaged, or was made with other data or options.
    #[error("cannot resume from the checkpoint: {problem}")]
    Resume { problem: String },
    /// The workers could not start, or one failed.
    #[error(transparent)]
    Pool(#[from] tokenfeed::Error),
}
