//! The errors of the loader. Each message names the file or setting, the cause and the fix.

use std::fmt::{self, Display};

use shard_reader::internal::redact_urls;

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that the user's own code may return on a worker thread.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Any failure of the loader.
///
/// The message is complete by itself and includes the cause. `Debug` shows the same message, so the error
/// reads well when `main` returns it. Neither shows the password or the query of a URL.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// A shard is missing, damaged or holds a token that cannot be delivered.
    #[error(transparent)]
    Data(#[from] shard_reader::Error),
    /// A checkpoint could not be read or written.
    #[error(transparent)]
    Checkpoint(#[from] checkpoint::Error),
    /// A config file could not be read.
    #[error("{}: {}", redact_urls(path), redact_urls(problem))]
    Config { path: String, problem: String },
    /// A setting is wrong, by itself or for this data.
    #[error("{}: {}", redact_urls(setting), redact_urls(problem))]
    Setting { setting: String, problem: String },
    /// The settings or the data would not continue the checkpoint's stream.
    #[error("cannot resume from the checkpoint: {}", redact_urls(problem))]
    Resume { problem: String },
    /// A step or sample was asked for that the stream does not have.
    #[error("{problem}")]
    OutOfRange { problem: String },
    /// The user's own code on a worker returned an error.
    #[error("step {step} failed: {cause}")]
    Worker {
        step: u64,
        #[source]
        cause: BoxError,
    },
    /// A worker panicked.
    #[error("step {step} failed: a worker panicked: {message}")]
    Panic { step: u64, message: String },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn setting(setting: impl Display, problem: impl Display) -> Self {
        Self::Setting { setting: setting.to_string(), problem: problem.to_string() }
    }

    /// An error in `setting` of the source called `name`.
    pub(crate) fn of_source(name: &str, setting: &str, problem: impl Display) -> Self {
        Self::setting(format_args!("{setting} of source {name:?}"), problem)
    }

    pub(crate) fn resume(problem: impl Display) -> Self {
        Self::Resume { problem: problem.to_string() }
    }

    pub(crate) fn out_of_range(problem: impl Display) -> Self {
        Self::OutOfRange { problem: problem.to_string() }
    }
}
