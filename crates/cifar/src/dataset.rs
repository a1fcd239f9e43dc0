//! Reads the standard binary files into memory.
//!
//! A file is a sequence of records. Each is one byte for the label, followed by the red, green and blue
//! planes.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use tokenfeed::ndarray::ArrayView3;
use xxhash_rust::xxh3::xxh3_64;

use crate::image::{PIXELS, SIDE};
use crate::{Error, Result};

const RECORD_BYTES: usize = 1 + PIXELS;
/// The standard files have 30 MB each.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// The folder that the archive unpacks to.
const UNPACKED: &str = "cifar-10-batches-bin";
const CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];

/// Which of the files to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// `data_batch_1.bin` to `data_batch_5.bin`.
    Train,
    /// `test_batch.bin`.
    Test,
}

/// One split's images and labels, in memory. Clones are cheap and share them.
#[derive(Clone)]
pub struct Dataset {
    records: Arc<Vec<u8>>,
    class_names: Arc<[String]>,
    /// A hash of every record.
    pub(crate) fingerprint: u64,
}

impl Dataset {
    /// Reads a split from the folder of the binary files, or from the folder that the archive was
    /// unpacked in.
    pub fn open(folder: impl AsRef<Path>, split: Split) -> Result<Self> {
        let folder = folder.as_ref();
        if !folder.is_dir() {
            return Err(bad_file(
                folder,
                "is not a folder; unpack cifar-10-binary.tar.gz and give its folder",
            ));
        }
        let names = match split {
            Split::Train => (1..=5).map(|number| format!("data_batch_{number}.bin")).collect(),
            Split::Test => vec!["test_batch.bin".to_owned()],
        };
        let inner = folder.join(UNPACKED);
        let folder = if inner.is_dir() && !folder.join(&names[0]).exists() { &inner } else { folder };
        let mut records = Vec::new();
        for name in names {
            records.append(&mut read_records(&folder.join(name))?);
        }
        records.shrink_to_fit();
        Ok(Self {
            fingerprint: xxh3_64(&records),
            records: Arc::new(records),
            class_names: read_class_names(&folder.join("batches.meta.txt"))?.into(),
        })
    }

    /// How many images it has.
    #[expect(clippy::len_without_is_empty, reason = "empty files are refused")]
    pub fn len(&self) -> usize {
        self.records.len() / RECORD_BYTES
    }

    /// The ten names, by label: those of `batches.meta.txt`, or without that file the standard ones.
    pub fn class_names(&self) -> &[String] {
        &self.class_names
    }

    /// An image as stored, `[3, 32, 32]`, and its label; `None` past the end.
    pub fn get(&self, index: usize) -> Option<(ArrayView3<'_, u8>, u8)> {
        let (pixels, label) = (index < self.len()).then(|| self.record(index))?;
        Some((ArrayView3::from_shape((3, SIDE, SIDE), pixels).expect("a record holds one image"), label))
    }

    pub(crate) fn record(&self, index: usize) -> (&[u8], u8) {
        let record = &self.records[index * RECORD_BYTES..][..RECORD_BYTES];
        (&record[1..], record[0])
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").field("len", &self.len()).finish_non_exhaustive()
    }
}

fn bad_file(path: &Path, problem: impl Into<String>) -> Error {
    Error::File { path: path.to_owned(), problem: problem.into() }
}

/// `None` if there is no such file.
fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let unreadable = |cause| Error::Io { path: path.to_owned(), cause };
    match fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(unreadable(cause)),
        Ok(found) if !found.is_file() => {
            Err(bad_file(path, "is not a regular file; unpack the archive again"))
        }
        Ok(found) if found.len() > MAX_FILE_BYTES => Err(bad_file(
            path,
            format!("has {} bytes, past the limit of 1 GiB; check that it is CIFAR-10", found.len()),
        )),
        Ok(_) => fs::read(path).map(Some).map_err(unreadable),
    }
}

fn read_records(path: &Path) -> Result<Vec<u8>> {
    let Some(bytes) = read(path)? else {
        let is_pickled =
            path.with_extension("").exists() || path.with_file_name("cifar-10-batches-py").exists();
        let cause = if is_pickled { ": this is the Python version of CIFAR-10" } else { "" };
        return Err(bad_file(path, format!("is missing{cause}; unpack cifar-10-binary.tar.gz here")));
    };
    let fix = "unpack cifar-10-binary.tar.gz again";
    if bytes.is_empty() || bytes.len() % RECORD_BYTES != 0 {
        let size = bytes.len();
        return Err(bad_file(
            path,
            format!("has {size} bytes, not one or more records of {RECORD_BYTES}; {fix}"),
        ));
    }
    match bytes
        .iter()
        .step_by(RECORD_BYTES)
        .enumerate()
        .find(|&(_, &label)| usize::from(label) >= CLASSES.len())
    {
        Some((record, label)) => Err(bad_file(
            path,
            format!("record {record} has label {label}, but CIFAR-10's are 0 to 9; {fix}"),
        )),
        None => Ok(bytes),
    }
}

fn read_class_names(path: &Path) -> Result<Vec<String>> {
    let Some(bytes) = read(path)? else {
        return Ok(CLASSES.map(String::from).into());
    };
    let fix = "write ten names in UTF-8, one a line, or delete the file to get the standard ones";
    let text = str::from_utf8(&bytes).map_err(|_| bad_file(path, format!("is not UTF-8; {fix}")))?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    let names: Vec<_> = lines.filter(|name| !name.is_empty()).map(String::from).collect();
    if names.len() != CLASSES.len() {
        return Err(bad_file(path, format!("names {} classes; {fix}", names.len())));
    }
    Ok(names)
}
