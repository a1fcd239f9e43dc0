//! A build's own folder in the staging area, with the record of the shards that it has finished.
//!
//! The journal has a checksum and a JSON object a line: the plan, a record for each shard once that
//! is on the disk, and a last line when all are. It counts up to the first torn or damaged line.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shard_reader::manifest::ShardEntry;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Writing;
use crate::input::Position;
use crate::output::Filling;
use crate::plan::Plan;
use crate::shape::{Counts, Shaping};
use crate::{Error, Result};

const FILE_NAME: &str = "journal.log";
/// Past any build, and small enough that a count can be added to, or turned into bytes.
const MAX_COUNT: u64 = 1 << 50;

/// The start of a chunk, with all that is needed to go on from there.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub position: Position,
    /// Lines of this input before the chunk, where workers count them.
    pub lines: u64,
    pub shaping: Shaping,
    pub filling: Filling,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub entry: ShardEntry,
    /// The chunk in which the shard ended.
    pub mark: Mark,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub plan: Plan,
    /// For a part, a digest of the names and sizes of all parts' inputs, which decide its share.
    pub listing: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Done {
    /// The shard that the input's end closed. With more input it would have gone on.
    pub last: Option<Record>,
    pub counts: Counts,
    /// The identity of the input files; `None` for a stream.
    pub inputs: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Header(Header),
    Shard(Record),
    Done(Done),
}

/// What a journal says, as far as its shards are really there.
pub(crate) struct Work {
    pub folder: PathBuf,
    pub header: Header,
    pub records: Vec<Record>,
    pub done: Option<Done>,
}

impl Work {
    /// Reads the journal in `folder`, if there is one.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let unreadable = |error| Error::output(&path, format!("cannot read it: {error}"));
        let mut lines = match File::open(&path) {
            Ok(file) => BufReader::new(file).split(b'\n'),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(error)),
        };
        let mut next =
            || Ok::<_, Error>(lines.next().transpose().map_err(unreadable)?.and_then(|line| parse(&line)));
        let Some(Line::Header(header)) = next()? else { return Ok(None) };
        let mut work = Self { folder: folder.to_owned(), header, records: Vec::new(), done: None };
        loop {
            match next()? {
                Some(Line::Shard(record)) if work.holds(&record) => work.records.push(record),
                Some(Line::Done(done))
                    if are_counts(done.counts) && done.last.iter().all(|last| work.holds(last)) =>
                {
                    work.done = Some(done)
                }
                _ => return Ok(Some(work)),
            }
        }
    }

    /// Its shards in order.
    pub fn shards(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().chain(self.done.iter().flat_map(|done| &done.last))
    }

    /// Whether the record is possible under the plan, and its files are in the folder.
    fn holds(&self, Record { entry, mark }: &Record) -> bool {
        let plan = &self.header.plan;
        let has = |(file, size): (&str, u64)| {
            !file.contains('/')
                && fs::metadata(self.folder.join(file))
                    .is_ok_and(|found| found.is_file() && found.len() == size)
        };
        are_counts((entry, mark.lines, mark.shaping, mark.filling))
            && mark.shaping.counts.tokens <= plan.token_limit
            && (entry.index.is_some(), entry.mask.is_some()) == (plan.indexed, plan.masked)
            && entry.files(plan.shard_format, plan.dtype).all(has)
    }
}

/// Whether no number in `fields` is past [`MAX_COUNT`].
fn are_counts(fields: impl Serialize) -> bool {
    fn check(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().all(check),
            Value::Object(fields) => fields.values().all(check),
            other => other.as_u64() <= Some(MAX_COUNT),
        }
    }
    serde_json::to_value(fields).is_ok_and(|value| check(&value))
}

/// A journal that is being added to.
pub(crate) struct Journal {
    work: Work,
    file: File,
}

impl Journal {
    /// Starts from `work`, whatever the journal said before.
    pub fn start(mut work: Work) -> Result<Self> {
        work.done = None;
        let mut text = line(&Line::Header(work.header.clone()));
        text.extend(work.records.iter().flat_map(|record| line(&Line::Shard(record.clone()))));
        let path = work.folder.join(FILE_NAME);
        replace(&path, &work.folder, &text)?;
        Ok(Self { work, file: File::options().append(true).open(&path).writing(&path)? })
    }

    /// Not synced: a record that a power cut takes only costs its shard's time.
    pub fn add(&mut self, record: Record) -> Result<()> {
        self.file
            .write_all(&line(&Line::Shard(record.clone())))
            .writing(&self.work.folder.join(FILE_NAME))?;
        self.work.records.push(record);
        Ok(())
    }

    pub fn finish(mut self, done: Done) -> Result<Work> {
        sync_folder(&self.work.folder)?;
        let written = self.file.write_all(&line(&Line::Done(done.clone())));
        written.and_then(|()| self.file.sync_data()).writing(&self.work.folder.join(FILE_NAME))?;
        self.work.done = Some(done);
        Ok(self.work)
    }
}

fn line(line: &Line) -> Vec<u8> {
    let json = serde_json::to_string(line).expect("a journal line has only strings as keys");
    format!("{:016x} {json}\n", xxh3_64(json.as_bytes())).into_bytes()
}

fn parse(line: &[u8]) -> Option<Line> {
    let (checksum, json) = str::from_utf8(line).ok()?.split_once(' ')?;
    serde_json::from_str(json)
        .ok()
        .filter(|_| u64::from_str_radix(checksum, 16) == Ok(xxh3_64(json.as_bytes())))
}

/// Gives `path` its new contents all at once, by way of a file in `scratch`.
pub(crate) fn replace(path: &Path, scratch: &Path, bytes: &[u8]) -> Result<()> {
    let temporary = scratch.join("next.tmp");
    let mut file = File::create(&temporary).writing(path)?;
    file.write_all(bytes).and_then(|()| file.sync_data()).writing(path)?;
    fs::rename(&temporary, path).writing(path)?;
    sync_folder(path.parent().unwrap_or(scratch))
}

/// Makes a folder's names last, where the system can.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        result => result.writing(folder),
    }
}

/// Keeps other builds out of a folder until it is dropped or its process dies.
pub(crate) struct Lock {
    _file: File,
    folder: PathBuf,
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self> {
        let path = folder.join("build.lock");
        fs::create_dir_all(folder)
            .map_err(|error| Error::output(folder, format!("cannot create it: {error}")))?;
        let file = File::options().create(true).append(true).open(&path).writing(&path)?;
        // Some cluster file systems have no locks, and their schedulers run a task once.
        let is_held = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        // A build that ended just now has deleted the file that was opened.
        if is_held || !path.exists() {
            return Err(Error::output(folder, "another build is running here; wait for it, or stop it"));
        }
        Ok(Self { _file: file, folder: folder.to_owned() })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join("next.tmp"));
        let _ = fs::remove_file(self.folder.join("build.lock"));
    }
}
