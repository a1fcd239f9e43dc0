//! What can stop a build.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use shard_reader::Dtype;
use shard_reader::internal::redact_urls;

use crate::spelling::Spelling;

/// The result of a build.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a build stopped.
///
/// Its message is complete by itself, cause included. An underlying error is also its `source()`.
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum Error {
    /// An option is out of range, or does not go with another. `option` is its name in
    /// [`BuildOptions`](crate::BuildOptions).
    Option { option: &'static str, problem: String },
    /// A tokenizer cannot be found, read or run.
    Tokenizer { name: String, problem: String },
    /// An input cannot be read at all, or not past some point.
    Input { input: String, problem: String },
    /// One line or row is bad.
    BadRecord(BadRecord),
    /// The input gave nothing to store.
    NoTokens { empty: u64, bad: u64 },
    /// A token is outside the output type.
    DoesNotFit { input: String, token: i64, dtype: Dtype, wider: Dtype },
    /// The folder already holds a dataset.
    Exists { out: PathBuf },
    /// New shards would differ from those that they are to join.
    CannotAppend { out: PathBuf, differences: Vec<String> },
    /// Parts of a build are missing or unfinished.
    MissingParts { out: PathBuf, missing: Vec<u32>, count: u32 },
    /// The output folder is in a state that this build must not touch.
    Output { out: PathBuf, problem: String },
    /// Writing failed, as on a full disk.
    Write { path: PathBuf, cause: io::Error },
    /// A source of ids, or an existing manifest, cannot be read.
    Read(shard_reader::Error),
    /// The caller's iterator of documents failed.
    Documents(Box<dyn std::error::Error + Send + Sync>),
    /// The caller's event handler asked to stop.
    Interrupted,
}

impl Error {
    /// The message for the users of a front end. Give it the `spelling` that the build's options had.
    #[doc(hidden)]
    pub fn message(&self, spelling: Spelling) -> String {
        redact_urls(&self.unredacted_message(spelling))
    }

    fn unredacted_message(&self, spelling: Spelling) -> String {
        match self {
            Self::Option { option, problem } => format!("{}: {problem}", spelling.name(option)),
            Self::Tokenizer { name, problem } => format!("tokenizer {name}: {problem}"),
            Self::Input { input, problem } => format!("{input}: {problem}"),
            Self::BadRecord(record) => {
                format!(
                    "{record}; fix it, or pass {} to leave bad records out",
                    spelling.set("skip_bad", "true")
                )
            }
            Self::NoTokens { empty, bad } => {
                format!(
                    "the input gave no tokens ({empty} empty documents, {bad} bad records), so nothing was written"
                )
            }
            Self::DoesNotFit { input, token, dtype, wider } => format!(
                "{input}: token {token} does not fit {dtype}; pass a wider {}, such as {wider}",
                spelling.name("out_dtype")
            ),
            Self::Exists { out } => format!(
                "{} already holds a dataset; pass {} to add to it, or {} to replace it",
                out.display(),
                spelling.set("existing", "append"),
                spelling.set("existing", "overwrite")
            ),
            Self::CannotAppend { out, differences } => format!(
                "cannot append to {}: {}; use the dataset's settings, or build into another folder",
                out.display(),
                differences.join(", ")
            ),
            Self::MissingParts { out, missing, count } => format!(
                "{}: cannot join, because {} of {count} parts are missing or unfinished: {}; build each with {}, \
                 then join again",
                out.display(),
                missing.len(),
                list(missing),
                spelling.set("part", &format!("K/{count}"))
            ),
            Self::Output { out, problem } => format!("{}: {problem}", out.display()),
            Self::Write { path, cause } => format!(
                "cannot write {}: {cause}; finished shards are kept, and the same command goes on from them",
                path.display()
            ),
            Self::Read(error) => error.to_string(),
            Self::Documents(error) => error.to_string(),
            Self::Interrupted => {
                "the build was interrupted; running it again goes on from the last whole shard".into()
            }
        }
    }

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

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message(Spelling::default()))
    }
}

/// Shows the message, because `Debug` is what a user sees when `main` returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Write { cause, .. } => Some(cause),
            Self::Read(error) => error.source(),
            Self::Documents(error) => Some(&**error),
            _ => None,
        }
    }
}

impl From<shard_reader::Error> for Error {
    fn from(error: shard_reader::Error) -> Self {
        Self::Read(error)
    }
}

/// A line or row that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadRecord {
    /// The file.
    pub input: String,
    /// What `number` counts: `line`, `row` or `document`.
    pub unit: &'static str,
    /// Which one it is, from 1.
    pub number: u64,
    /// What is wrong with it.
    pub problem: String,
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_urls(&format!("{}: {} {}: {}", self.input, self.unit, self.number, self.problem)))
    }
}

/// Turns the failure of a write into an [`Error`] that names the file.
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
