//! What can go wrong, each with the file or setting, the cause and the fix.

use std::fmt::{self, Display};
use std::io;

use super::{Dtype, Format, redact_urls};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to list, open or read shards.
///
/// Its message is complete by itself, cause included, and never holds a URL's password or query. An underlying
/// I/O error is also its `source()`.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// The operating system, or a user's [`Shard`](crate::Shard), refused an operation.
    Io {
        path: String,
        #[source]
        cause: io::Error,
    },
    /// An object store or web server refused a request, or kept failing it.
    Remote { path: String, problem: String },
    /// A file or folder does not exist.
    Missing { path: String },
    /// A folder or glob holds no shard.
    NoShards { path: String, hint: String },
    /// A folder holds both training and evaluation data.
    MixedSplits { path: String, choices: Vec<String> },
    /// A file stands in for data that Git LFS has not fetched.
    LfsPointer { path: String },
    /// A file does not state the type of its tokens, and no setting does.
    DtypeNeeded { path: String, looks_like: Option<Dtype> },
    /// The data is plainly not of the type that was given.
    DtypeContradicted { path: String, given: Dtype, looks_like: Dtype, format: Format },
    /// A setting disagrees with what a file states.
    Disagrees { path: String, setting: &'static str, given: String, stated: String },
    /// A file is cut short, or contradicts itself or its index.
    Damaged { path: String, problem: String },
    /// A file is whole, but cannot serve as tokens in this source.
    Unusable { path: String, problem: String },
    /// A line of a text file cannot be read.
    Line { path: String, line: u64, problem: String },
    /// A file needs code that this build leaves out.
    FeatureNeeded { path: String, feature: &'static str },
    /// A file is no longer the one that was opened.
    Changed { path: String, change: &'static str },
    /// A stored token is negative, or too large.
    Token { path: String, offset: u64, token: i64, problem: String },
    /// A read reached an excluded shard.
    Excluded { path: String },
    /// The cache folder cannot be used.
    Cache {
        path: String,
        #[source]
        cause: io::Error,
    },
    /// A setting is wrong by itself.
    Setting { setting: &'static str, problem: String },
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_urls(&self.message()))
    }
}

/// Shows the message, because `Debug` is what a user sees when `main` returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Error {
    /// The message, which may still quote a URL as the user gave it.
    fn message(&self) -> String {
        match self {
            Self::Io { path, cause } => format!("{path}: cannot read it: {cause}"),
            Self::Remote { path, problem } | Self::Unusable { path, problem } => format!("{path}: {problem}"),
            Self::Missing { path } => {
                format!("{path}: no such file or folder; check the path, or copy the file again")
            }
            Self::NoShards { path, hint } => format!("{path}: holds no shards; {hint}"),
            Self::MixedSplits { path, choices } => format!(
                "{path}: holds several splits, which must not be trained on together; pick one: {}",
                choices.join(" or ")
            ),
            Self::LfsPointer { path } => {
                format!("{path}: is a Git LFS pointer, not the data; run `git lfs pull`")
            }
            Self::DtypeNeeded { path, looks_like } => format!(
                "{path}: does not state the type of its tokens; set dtype (such as u16, u32 or i32){}",
                looks_like.map(|dtype| format!(": it looks like {dtype}")).unwrap_or_default()
            ),
            Self::DtypeContradicted { path, given, looks_like, format } => format!(
                "{path}: dtype is {given}, but the data looks like {looks_like}; \
                 set dtype = \"{looks_like}\", or insist with format = \"{format}\""
            ),
            Self::Disagrees { path, setting, given, stated } => format!(
                "{path}: {setting} is {given}, but the file states {stated}; remove {setting} or correct it"
            ),
            Self::Damaged { path, problem } => {
                format!("{path}: {problem}; copy the file again or regenerate it")
            }
            Self::Line { path, line, problem } => format!("{path}, line {line}: {problem}"),
            Self::FeatureNeeded { path, feature } => {
                format!("{path}: reading it needs the cargo feature `{feature}`; build with that feature on")
            }
            Self::Changed { path, change } => {
                format!("{path}: was {change} after it was opened; restore it, then resume from a checkpoint")
            }
            Self::Token { path, offset, token, problem } => {
                format!("{path}: token {token} at offset {offset} {problem}")
            }
            Self::Excluded { path } => {
                format!("{path}: is excluded, so its tokens cannot be read; remove it from exclude")
            }
            Self::Cache { path, cause } => format!(
                "{path}: cannot use the cache: {cause}; set cache_dir to a writable folder with free space"
            ),
            Self::Setting { setting, problem } => format!("{setting}: {problem}"),
        }
    }

    /// The file or folder that the error is about. `None` for a setting that is wrong by itself.
    #[doc(hidden)]
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Io { path, .. }
            | Self::Remote { path, .. }
            | Self::Missing { path, .. }
            | Self::NoShards { path, .. }
            | Self::MixedSplits { path, .. }
            | Self::LfsPointer { path, .. }
            | Self::DtypeNeeded { path, .. }
            | Self::DtypeContradicted { path, .. }
            | Self::Disagrees { path, .. }
            | Self::Damaged { path, .. }
            | Self::Unusable { path, .. }
            | Self::Line { path, .. }
            | Self::FeatureNeeded { path, .. }
            | Self::Changed { path, .. }
            | Self::Token { path, .. }
            | Self::Excluded { path, .. }
            | Self::Cache { path, .. } => Some(path),
            Self::Setting { .. } => None,
        }
    }

    pub(crate) fn io(path: impl Display, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path: path.to_string() },
            // An `Error` that had to pass through `io::Read` comes back wrapped in an `io::Error`.
            _ => cause.downcast().unwrap_or_else(|cause| Self::Io { path: path.to_string(), cause }),
        }
    }

    pub(crate) fn damaged(path: impl Display, problem: impl Display) -> Self {
        Self::Damaged { path: path.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn unusable(path: impl Display, problem: impl Display) -> Self {
        Self::Unusable { path: path.to_string(), problem: problem.to_string() }
    }

    /// For a `u64` token that [`Error::Token`] cannot hold.
    pub(crate) fn too_large(path: impl Display, token: u64, offset: Option<u64>) -> Self {
        let place = offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        Self::unusable(
            path,
            format!(
                "token {token}{place} is too large for any output type; check dtype, or regenerate the file"
            ),
        )
    }

    pub(crate) fn line(path: impl Display, line: u64, problem: impl Display) -> Self {
        Self::Line { path: path.to_string(), line, problem: problem.to_string() }
    }

    /// `problem` may quote the setting's value, even a URL with secrets.
    pub(crate) fn setting(setting: &'static str, problem: impl Display) -> Self {
        Self::Setting { setting, problem: redact_urls(&problem.to_string()) }
    }
}
