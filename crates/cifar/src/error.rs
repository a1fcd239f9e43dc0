//! The errors of the CIFAR-10 loader. Each message names the file or setting, the cause and the fix.

use std::path::PathBuf;
use std::{fmt, io};

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure of the CIFAR-10 loader.
///
/// The message is complete by itself and includes the cause. `Debug` shows the same message, so the error
/// reads well when `main` returns it.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// A file is missing, damaged or not CIFAR-10.
    #[error("{path}: {problem}")]
    File { path: PathBuf, problem: String },
    /// The operating system refused to read a file.
    #[error("{path}: cannot be read: {cause}")]
    Io {
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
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

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
