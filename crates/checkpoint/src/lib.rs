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
#[doc(hidden)]
pub mod state;

use std::collections::BTreeMap;
use std::path::Path;

pub use error::Error;
use state::State;
pub use state::{Cursor, Value};

/// How far a loader has come, and in which stream. Any rank's checkpoint resumes every rank.
///
/// Keep it as a file ([`save`](Self::save)), as bytes ([`to_bytes`](Self::to_bytes)), or through serde as a
/// field of the trainer's own checkpoint. All three carry the same checksum.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint(State);

impl Checkpoint {
    /// The first bytes of every checkpoint.
    pub const MAGIC: &[u8; 8] = b"\x89TOKFEED";

    /// Reads a checkpoint file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        encoding::decode(&file::read(path)?, &path.display().to_string()).map(Self)
    }

    /// Replaces the file atomically and durably: after a crash or an error it holds either the old
    /// checkpoint or this one. Several processes may save to one path.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        file::write(path.as_ref(), &self.to_bytes())
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Vec<u8> {
        encoding::encode(&self.0)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        encoding::decode(bytes, "the checkpoint's bytes").map(Self)
    }

    /// The next step to deliver.
    pub fn step(&self) -> u64 {
        self.0.step
    }

    /// The next position to deliver: how many samples all ranks together have had.
    pub fn position(&self) -> u64 {
        self.0.position
    }

    /// The next sample of each worker of the rank that saved the checkpoint.
    pub fn workers(&self) -> &[Cursor] {
        &self.0.workers
    }

    /// The settings that shape the stream, with defaults resolved.
    pub fn settings(&self) -> &BTreeMap<String, Value> {
        &self.0.settings
    }

    /// The progress of each source in order of name, including sources that were removed at a resume.
    pub fn sources(&self) -> impl Iterator<Item = SourceProgress<'_>> {
        self.0.sources.iter().map(|source| SourceProgress {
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
        &self.0
    }

    #[doc(hidden)]
    pub fn from_state(state: State) -> Self {
        Self(state)
    }
}

/// What a [`Checkpoint`] records about one source.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SourceProgress<'a> {
    /// The source's name.
    pub name: &'a str,
    /// How many of its samples have been delivered, over all epochs.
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
