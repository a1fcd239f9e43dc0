//! The saved state of a loader: what it holds, its bytes, and its file.
//!
//! A [`Checkpoint`] is a position in a stream. It also holds enough about the settings and the data to
//! prove, at a resume, that the stream is still the same one. This crate only stores checkpoints. The
//! `batcher` crate makes them and checks them.
//!
//! Items hidden from these docs serve tokenfeed's other crates, and may change in any release.

#[doc(hidden)]
pub mod durable;
mod embedding;
mod encoding;
mod error;
mod file;
mod format_1;
mod packed;
#[doc(hidden)]
pub mod paths;
#[doc(hidden)]
pub mod state;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use error::Error;
use state::State;
pub use state::{Cursor, Value};

/// How far a loader has come, and in which stream. Any rank's checkpoint resumes every rank.
///
/// Keep it as a file ([`save`](Self::save)), as bytes ([`to_bytes`](Self::to_bytes)), or through serde as a
/// field of the trainer's own checkpoint. All three carry the same checksum.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    state: State,
    /// The bytes that it was read from, if they have an older format. Saving it again does not change them.
    older_bytes: Option<Arc<[u8]>>,
    /// The error about a changed file, if that made it lie before the step that was asked for.
    data_change: Option<Arc<str>>,
}

impl Checkpoint {
    /// The first bytes of every checkpoint.
    pub const MAGIC: &[u8; 8] = b"\x89TOKFEED";

    /// Reads a checkpoint file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        encoding::decode(&file::read(path)?, &paths::show(path))
    }

    /// Replaces the file atomically and durably: after a crash or an error it holds either the old
    /// checkpoint or this one. Several processes may save to one path.
    ///
    /// It fails if a data file was overwritten before the checkpoint was taken, so that a step may have been wrong.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        if let Some(problem) = self.data_change() {
            return Err(Error::DataChanged { origin: paths::show(path), problem: problem.to_owned() });
        }
        file::write(path, &self.to_bytes())
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.older_bytes.as_deref().map_or_else(|| encoding::encode(&self.state), <[u8]>::to_vec)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        encoding::decode(bytes, "the checkpoint's bytes")
    }

    /// The next step to deliver.
    pub fn step(&self) -> u64 {
        self.state.step
    }

    /// The update that the next step belongs to.
    pub fn update(&self) -> u64 {
        self.state.update
    }

    /// The next position: how many rows all ranks together have had or skipped.
    pub fn position(&self) -> u64 {
        self.state.position
    }

    /// The next sample of each worker of the rank that saved the checkpoint.
    pub fn workers(&self) -> &[Cursor] {
        &self.state.workers
    }

    /// The settings that shape the stream, with defaults resolved.
    pub fn settings(&self) -> &BTreeMap<String, Value> {
        &self.state.settings
    }

    /// The progress of each source in order of name, including sources that were removed at a resume.
    pub fn sources(&self) -> impl Iterator<Item = SourceProgress<'_>> {
        self.state.sources.iter().map(|source| SourceProgress {
            name: &source.name,
            position: source.position,
            samples: source.samples,
            shards: source.shards.len(),
            tokens: source.shards.iter().fold(0, |sum, shard| sum.saturating_add(shard.used)),
            removed: source.removed,
            settings: &source.settings,
        })
    }

    #[doc(hidden)]
    pub fn state(&self) -> &State {
        &self.state
    }

    #[doc(hidden)]
    pub fn from_state(state: State) -> Self {
        Self { state, older_bytes: None, data_change: None }
    }

    /// Whether it was read from a format before the one that is written.
    #[doc(hidden)]
    pub fn has_older_format(&self) -> bool {
        self.older_bytes.is_some()
    }

    /// Marks it as standing in for a later checkpoint, which a changed file has put in doubt. Wherever an error is
    /// possible, it then refuses to be stored.
    #[doc(hidden)]
    #[must_use]
    pub fn with_data_change(self, problem: &str) -> Self {
        Self { data_change: Some(problem.into()), ..self }
    }

    #[doc(hidden)]
    pub fn data_change(&self) -> Option<&str> {
        self.data_change.as_deref()
    }

    /// Fails as [`save`](Self::save) would for want of a writable folder or of space, but leaves `path` as it is.
    #[doc(hidden)]
    pub fn check_can_save(&self, path: &Path) -> Result<(), Error> {
        file::try_write(path, &self.to_bytes())
    }
}

/// What a [`Checkpoint`] records about one source.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SourceProgress<'a> {
    /// The source's name.
    pub name: &'a str,
    /// How many of its samples have been delivered or skipped, over all epochs.
    pub position: u64,
    /// How many samples one of its epochs has.
    pub samples: u64,
    /// How many of its shards have tokens inside its `range`.
    pub shards: usize,
    /// How many of its tokens are inside its `range`.
    pub tokens: u64,
    /// Whether it was removed at a resume.
    pub removed: bool,
    /// Its settings that shape the stream.
    pub settings: &'a BTreeMap<String, Value>,
}
