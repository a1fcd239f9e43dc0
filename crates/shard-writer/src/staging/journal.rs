//! The record of the shards that a build has finished.
//!
//! Each line of the journal is a checksum and a JSON object: first the [`Header`], then a [`FinishedShard`] for
//! each shard once that is on the disk, and [`Done`] when all are. Only the lines before the first torn or damaged
//! one count.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shard_reader::manifest::ShardEntry;
use xxhash_rust::xxh3::xxh3_64;

use super::{ResumePoint, replace, sync_folder};
use crate::counts::Counts;
use crate::error::{Error, Result, Writing};
use crate::recipe::Recipe;

const FILE_NAME: &str = "journal.log";
/// No real build counts this high. Counts below it can be added up, or turned into bytes, without overflow.
const MAX_COUNT: u64 = 1 << 50;

/// A shard that is on the disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FinishedShard {
    pub entry: ShardEntry,
    /// The start of the chunk in which the shard ended.
    #[serde(rename = "mark")]
    pub resume_point: ResumePoint,
}

/// What is being built.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    #[serde(rename = "plan")]
    pub recipe: Recipe,
    /// For a part, a digest of the names and sizes of all parts' inputs, which decide its share.
    pub listing: u64,
}

/// Says that the whole input is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Done {
    /// The shard that the end of the input closed. It is kept apart from the others because, if the input has
    /// grown by the next run, it must be written again.
    pub last: Option<FinishedShard>,
    pub counts: Counts,
    /// The identity of the input files; `None` for a stream.
    pub inputs: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Header(Header),
    Shard(FinishedShard),
    Done(Done),
}

/// A build's folder and what its journal says, as far as the shards are really there.
pub(crate) struct StagedBuild {
    pub folder: PathBuf,
    pub header: Header,
    /// The finished shards, but for the one in `done`.
    pub records: Vec<FinishedShard>,
    pub done: Option<Done>,
}

impl StagedBuild {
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
        let mut staged = Self { folder: folder.to_owned(), header, records: Vec::new(), done: None };
        loop {
            match next()? {
                Some(Line::Shard(record)) if staged.holds(&record) => staged.records.push(record),
                Some(Line::Done(done))
                    if are_counts(done.counts) && done.last.iter().all(|last| staged.holds(last)) =>
                {
                    staged.done = Some(done)
                }
                _ => return Ok(Some(staged)),
            }
        }
    }

    /// Its shards in order.
    pub fn shards(&self) -> impl Iterator<Item = &FinishedShard> {
        self.records.iter().chain(self.done.iter().flat_map(|done| &done.last))
    }

    /// Whether the record is possible under the recipe, and its files are in the folder.
    fn holds(&self, FinishedShard { entry, resume_point }: &FinishedShard) -> bool {
        let recipe = &self.header.recipe;
        let has = |(file, size): (&str, u64)| {
            !file.contains('/')
                && fs::metadata(self.folder.join(file))
                    .is_ok_and(|found| found.is_file() && found.len() == size)
        };
        are_counts((entry, resume_point.lines, resume_point.shaper, resume_point.shard))
            && resume_point.shaper.counts.tokens <= recipe.token_limit
            && entry.index.is_some() == recipe.indexed
            && (entry.mask.is_some() == recipe.masked || recipe.mask_is_optional)
            && entry.files(recipe.shard_format, recipe.dtype).all(has)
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
    staged: StagedBuild,
    file: File,
}

impl Journal {
    /// Starts from `staged`, whatever the journal said before.
    pub fn start(mut staged: StagedBuild) -> Result<Self> {
        staged.done = None;
        let mut text = line(&Line::Header(staged.header.clone()));
        text.extend(staged.records.iter().flat_map(|record| line(&Line::Shard(record.clone()))));
        let path = staged.folder.join(FILE_NAME);
        replace(&path, &staged.folder, &text)?;
        Ok(Self { staged, file: File::options().append(true).open(&path).writing(&path)? })
    }

    /// The line is not synced. If a power cut loses it, that shard is merely built again.
    pub fn add(&mut self, record: FinishedShard) -> Result<()> {
        self.file
            .write_all(&line(&Line::Shard(record.clone())))
            .writing(&self.staged.folder.join(FILE_NAME))?;
        self.staged.records.push(record);
        Ok(())
    }

    pub fn finish(mut self, done: Done) -> Result<StagedBuild> {
        sync_folder(&self.staged.folder)?;
        let written = self.file.write_all(&line(&Line::Done(done.clone())));
        written.and_then(|()| self.file.sync_data()).writing(&self.staged.folder.join(FILE_NAME))?;
        self.staged.done = Some(done);
        Ok(self.staged)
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
