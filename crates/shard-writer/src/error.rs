//! What can stop a build.

use std::io;
use std::path::{Path, PathBuf};

use shard_reader::Dtype;

use crate::BadRecord;

/// The result of a build.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a build stopped. Each message is complete by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum Error {
    /// An option is out of range, or does not go with another.
    #[error("{option}: {problem}")]
    Option { option: &'static str, problem: String },

    /// A tokenizer cannot be found, read or run.
    #[error("tokenizer {name}: {problem}")]
    Tokenizer { name: String, problem: String },

    /// An input cannot be read at all, or not past some point.
    #[error("{input}: {problem}")]
    Input { input: String, problem: String },

    /// One line or row is bad.
    #[error("{0}; fix it, or pass --skip-bad to leave bad records out")]
    BadRecord(BadRecord),

    /// The input gave nothing to store.
    #[error("the input gave no tokens ({empty} empty documents, {bad} bad records), so nothing was written")]
    NoTokens { empty: u64, bad: u64 },

    /// A token is outside the output type.
    #[error("{input}: token {token} does not fit {dtype}; pass a wider --out-dtype, such as {wider}")]
    DoesNotFit { input: String, token: i64, dtype: Dtype, wider: Dtype },

    /// The folder already holds a dataset.
    #[error("{} already holds a dataset; pass --append to add to it, or --overwrite to replace it", out.display())]
    Exists { out: PathBuf },

    /// New shards would differ from those that they are to join.
    #[error(
        "cannot append to {}: {}; use the dataset's settings, or build into another folder",
        out.display(), differences.join(", ")
    )]
    CannotAppend { out: PathBuf, differences: Vec<String> },

    /// Parts of a build are missing or unfinished.
    #[error(
        "{}: cannot join, because {} of {count} parts are missing or unfinished: {}; \
         build each with --part K/{count}, then join again",
        out.display(), missing.len(), list(missing)
    )]
    MissingParts { out: PathBuf, missing: Vec<u32>, count: u32 },

    /// The output folder is in a state that this build must not touch.
    #[error("{}: {problem}", out.display())]
    Output { out: PathBuf, problem: String },

    /// Writing failed, as on a full disk.
    #[error(
        "cannot write {}: {cause}; finished shards are kept, and the same command goes on from them",
        path.display()
    )]
    Write { path: PathBuf, cause: io::Error },

    /// A source of ids, or an existing manifest, cannot be read.
    #[error(transparent)]
    Read(#[from] shard_reader::Error),

    /// The caller's iterator of documents failed.
    #[error(transparent)]
    Documents(Box<dyn std::error::Error + Send + Sync>),

    /// The caller's event handler asked to stop.
    #[error("the build was interrupted; running it again goes on from the last whole shard")]
    Interrupted,
}

impl Error {
    pub(crate) fn option(option: &'static str, problem: impl ToString) -> Self {
        Self::Option { option, problem: problem.to_string() }
    }

    pub(crate) fn input(input: impl ToString, problem: impl ToString) -> Self {
        Self::Input { input: input.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn output(out: &Path, problem: impl ToString) -> Self {
        Self::Output { out: out.to_owned(), problem: problem.to_string() }
    }
}

/// Names the file that an I/O result is about.
pub(crate) trait Writing<T> {
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> Writing<T> for io::Result<T> {
    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Write { path: path.to_owned(), cause })
    }
}

/// Joins the first items of what may be a long list.
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 20;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
