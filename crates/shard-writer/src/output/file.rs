//! One file of a shard while it is written.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use crossbeam_channel::Sender;
use shard_reader::Dtype;
use shard_reader::internal::fingerprint_of_bytes;
use shard_reader::manifest::Hash;
use xxhash_rust::xxh3::Xxh3;

use super::Task;
use crate::error::{Error, Result, Writing};

const BUFFER_BYTES: usize = 256 << 10;
/// Bytes after which writing to the disk is started, so that little is left to wait for at the end.
const SYNC_BYTES: usize = 16 << 20;

/// A file whose data is checksummed as it is written. Dropped before `close`, it is deleted, which
/// gives a full disk its space back.
pub(super) struct ChecksummedFile {
    pub file: File,
    pub path: PathBuf,
    pub buffer: Vec<u8>,
    hash: Xxh3,
    unsynced: usize,
    pub syncer: Sender<Task>,
    closed: bool,
}

impl ChecksummedFile {
    pub fn create(path: PathBuf, skip: u64, syncer: &Sender<Task>) -> Result<Self> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path).writing(&path)?;
        file.seek(SeekFrom::Start(skip)).writing(&path)?;
        let syncer = syncer.clone();
        Ok(Self { file, path, buffer: Vec::new(), hash: Xxh3::new(), unsynced: 0, syncer, closed: false })
    }

    /// Writes the buffer out once it is large.
    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush().writing(&self.path)?;
            if self.unsynced >= SYNC_BYTES && self.syncer.is_empty() {
                self.sync()?;
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.unsynced = 0;
        let file = self.file.try_clone().writing(&self.path)?;
        self.syncer.send(Task::Sync(file, self.path.clone())).map_err(|_| Error::Interrupted)
    }

    pub fn fingerprints(&mut self, start: u64, dtype: Option<Dtype>, count: u64) -> Result<[Hash; 2]> {
        let read = |offset: u64, bytes: &mut [u8]| {
            self.file.seek(SeekFrom::Start(start + offset))?;
            self.file.read_exact(bytes)
        };
        fingerprint_of_bytes(dtype, count, read).map(|hashes| hashes.map(Hash)).writing(&self.path)
    }

    /// Returns the file's name and checksum.
    pub fn close(mut self) -> Result<(String, Hash)> {
        self.sync()?;
        self.closed = true;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok((name, Hash(self.hash.digest())))
    }
}

impl Write for ChecksummedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        self.buffer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.hash.update(&self.buffer);
        self.file.write_all(&self.buffer)?;
        self.unsynced += self.buffer.len();
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for ChecksummedFile {
    fn drop(&mut self) {
        if !self.closed {
            // A file that stays is harmless: the next run writes over it.
            let _ = fs::remove_file(&self.path);
        }
    }
}
