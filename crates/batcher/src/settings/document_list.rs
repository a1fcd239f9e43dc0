//! The value of `exclude_documents`, and the reading of its file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use checkpoint::paths;
use shard_reader::internal::without_bom;

/// The largest file of numbers. It has room for about twenty million.
const MAX_BYTES: u64 = 256 << 20;
/// How much of a wrong line an error shows.
const SHOWN_CHARS: usize = 40;

/// The numbers of some documents, as `explain` gives them. Their order does not matter, and nor do repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DocumentList {
    /// The numbers themselves.
    Numbers(Vec<u64>),
    /// A text file with one number on each line.
    File(PathBuf),
}

impl From<Vec<u64>> for DocumentList {
    fn from(numbers: Vec<u64>) -> Self {
        Self::Numbers(numbers)
    }
}

impl From<PathBuf> for DocumentList {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl DocumentList {
    /// The numbers in rising order, each once. A relative path starts from `folder`. An error says what is wrong with
    /// the file.
    pub(super) fn load(&self, folder: Option<&Path>) -> Result<Vec<u64>, String> {
        let mut numbers = match self {
            Self::Numbers(numbers) => numbers.clone(),
            Self::File(path) => {
                let text = read_text(path, folder).map_err(|cause| format!("cannot be read: {cause}"));
                text.and_then(|text| parse(&text))
                    .map_err(|problem| format!("{} {problem}", paths::show(path)))?
            }
        };
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }
}

fn read_text(path: &Path, folder: Option<&Path>) -> io::Result<String> {
    let file = File::open(folder.unwrap_or(Path::new("")).join(paths::local(path)?))?;
    let mut limited = file.take(MAX_BYTES + 1);
    let text = io::read_to_string(without_bom(&mut limited))?;
    if limited.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(text)
}

fn parse(text: &str) -> Result<Vec<u64>, String> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    let parse_line = |(number, line): (u64, &str)| {
        line.parse().map_err(|_| {
            let shown: String = line.chars().take(SHOWN_CHARS).collect();
            format!("has {shown:?} in line {number}; give one document's number on each line")
        })
    };
    (1..).zip(lines).filter(|(_, line)| !line.is_empty()).map(parse_line).collect()
}
