//! The cache of fetched bytes: one file of fixed size, shared by every process that names its folder.
//!
//! The file has a header, an index, and a ring buffer of 4 KiB pages. Every page written gets the next sequence
//! number, which decides its place in the ring. So the oldest pages are overwritten first, and the file never
//! outgrows its size. The index is a hash table: it maps a page of one version of an object to that page's
//! sequence number and checksum.
//!
//! Readers take no lock, and use a page only if its checksum holds. The checksum also covers which page of which
//! object it is. So a race, a killed writer or a power cut costs a fetch but never gives a wrong token, and there
//! is nothing to repair.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::lock;
use super::process::PerProcess;
use super::warnings::{Kind, RemoteWarnings};
use crate::os::{self, CacheFolder};

/// The unit of fetching and caching, in bytes.
pub(super) const PAGE: u64 = 4096;
const DEFAULT_SIZE: u64 = 8 << 30;
/// Common file systems allow no file of twice this.
const MAX_SIZE: u64 = 8 << 40;
/// The default size in the folder for temporary files, which may be held in memory.
const DEFAULT_PRIVATE_SIZE: u64 = 1 << 30;

/// The header is three `u64`: this, whether the size was a default, and the count of pages ever written.
const MAGIC: u64 = u64::from_le_bytes(*b"tfring01");
const COUNT_AT: u64 = 16;
/// Consecutive pages of an object have consecutive rows in the index, in groups of this many, so that one
/// read looks them all up.
const GROUP: u64 = 256;
/// Only a stopped process holds the lock for longer, and going on without it risks only a fetch.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// An entry of the index. The first `u64` has the page's sequence number, from 1, in its low 44 bits, and
/// the top of its [`page_hash`] in the rest. The second is the page's checksum, XORed with that hash.
type Entry = [u64; 2];
const SEQUENCE_MASK: u64 = (1 << 44) - 1;
/// The entries whose pages hash to one place. There are as many rows as pages, so a row is rarely full. If it
/// is, its oldest entry is replaced.
type Row = [Entry; 4];
const ROW: u64 = size_of::<Row>() as u64;

thread_local! {
    static BUFFERS: RefCell<(Vec<Row>, Vec<u8>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

pub(super) struct PageCache {
    /// `None` if the size allows no page.
    file: Option<File>,
    pages: u64,
    warnings: Arc<RemoteWarnings>,
}

/// Identifies one page of one version of an object.
fn page_hash(key: u128, page: u64) -> u64 {
    xxh3_64_with_seed(&key.to_le_bytes(), page)
}

fn find(row: &Row, hash: u64) -> Option<Entry> {
    row.iter().copied().find(|entry| entry[0] != 0 && (entry[0] ^ hash) & !SEQUENCE_MASK == 0)
}

fn pages_in(size: u64) -> u64 {
    size.saturating_sub(2 * PAGE) / (PAGE + ROW)
}

/// The length of a cache file that takes at most `size` bytes of the disk that `file` is on, bookkeeping included.
fn length_for(size: u64, file: &File) -> io::Result<u64> {
    let disk = rustix::fs::fstatvfs(file)?;
    let whole = Some(disk.f_blocks.saturating_mul(disk.f_frsize)).filter(|&whole| whole > 0);
    let size = size.min(whole.unwrap_or(MAX_SIZE)).min(MAX_SIZE);
    Ok(size.saturating_sub(size / 512 + PAGE))
}

/// Runs `work` while no other thread or process does. A record lock ends with its process, whatever it forked.
fn exclusively<T>(file: &File, work: impl FnOnce() -> T) -> T {
    static THREADS: PerProcess<Mutex<()>> = PerProcess::new();
    let (_guard, start) = (lock(THREADS.get_or_init(Mutex::default)), Instant::now());
    while matches!(
        fcntl_lock(file, FlockOperation::NonBlockingLockExclusive),
        Err(Errno::AGAIN | Errno::ACCESS)
    ) && start.elapsed() < LOCK_TIMEOUT
    {
        std::thread::sleep(Duration::from_micros(50));
    }
    let result = work();
    let _ = fcntl_lock(file, FlockOperation::NonBlockingUnlock);
    result
}

/// Sizes a new file, which stays sparse until it is used. A default leaves half the disk's free space.
fn format(file: File, size: Option<u64>, default: u64) -> io::Result<File> {
    let disk = rustix::fs::fstatvfs(&file)?;
    let default = default.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 2);
    file.set_len(length_for(size.unwrap_or(default), &file)?)?;
    file.write_all_at(bytemuck::bytes_of(&[MAGIC, size.is_none().into(), 0]), 0)?;
    Ok(file)
}

/// The folder's cache file. One of another size is replaced; processes that have it open go on using it.
fn shared_file(folder: &Path, size: Option<u64>) -> io::Result<File> {
    let open = |path: &Path| {
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
    };
    exclusively(&open(&folder.join("remote.lock"))?, || {
        let (path, mut header) = (folder.join("remote.ring"), [0u64; 2]);
        let file = open(&path)?;
        let is_cache =
            file.read_exact_at(bytemuck::bytes_of_mut(&mut header), 0).is_ok() && header[0] == MAGIC;
        let (found, wanted) = (file.metadata()?.len(), size.map(|size| length_for(size, &file)).transpose()?);
        if is_cache && wanted.map_or(header[1] == 1, |wanted| wanted == found) {
            return Ok(file);
        }
        drop(file);
        match fs::remove_file(&path) {
            // Where locks do not exclude, another process may be doing the same.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            removed => removed?,
        }
        format(open(&path)?, size, DEFAULT_SIZE)
    })
}

impl PageCache {
    pub fn open(cache: &CacheFolder, size: Option<u64>, warnings: Arc<RemoteWarnings>) -> io::Result<Self> {
        if size.is_some_and(|size| pages_in(size) == 0) {
            return Ok(Self { file: None, pages: 0, warnings });
        }
        let shared = cache.path().and_then(|folder| {
            fs::create_dir_all(folder)?;
            // Nodes that shared one file would evict each other's pages, at the speed of the network.
            if cache.is_default() && os::is_remote(&File::open(folder)?) {
                return Err(io::Error::other("it is on a network file system"));
            }
            shared_file(folder, size)
        });
        let file = match shared {
            Err(cause) if cache.is_default() => {
                let message = format!("caching remote data in a temporary file: {}", cache.error(cause));
                warnings.give(Kind::CacheTemporary, message);
                format(tempfile::tempfile()?, size, DEFAULT_PRIVATE_SIZE)?
            }
            other => other?,
        };
        let pages = pages_in(file.metadata()?.len());
        Ok(Self { file: (pages > 0).then_some(file), pages, warnings })
    }

    /// How many bytes of objects fit.
    pub fn capacity(&self) -> u64 {
        self.pages * PAGE
    }

    /// The longest start of `pages` whose rows are consecutive in the index, and the file offset of those rows.
    fn rows_of(&self, key: u128, pages: Range<u64>) -> (Range<u64>, u64) {
        let within = pages.start % GROUP;
        let row = (page_hash(!key, pages.start / GROUP) % self.pages + within) % self.pages;
        let count = (pages.end - pages.start).min(GROUP - within).min(self.pages - row);
        (pages.start..pages.start + count, PAGE + row * ROW)
    }

    /// Calls `f` with the rows of `pages`, a run at a time, with its pages and where it lies.
    fn for_rows(
        &self,
        file: &File,
        key: u128,
        mut pages: Range<u64>,
        rows: &mut Vec<Row>,
        mut f: impl FnMut(Range<u64>, &mut [Row], u64) -> io::Result<()>,
    ) -> io::Result<()> {
        while !pages.is_empty() {
            let (run, offset) = self.rows_of(key, pages.clone());
            rows.resize((run.end - run.start) as usize, Row::default());
            file.read_exact_at(bytemuck::cast_slice_mut(rows), offset)?;
            pages.start = run.end;
            f(run, rows, offset)?;
        }
        Ok(())
    }

    /// The file offset of the page with this sequence number, and how many pages lie between it and the end.
    fn page_offset(&self, sequence: u64) -> (u64, u64) {
        let slot = sequence.wrapping_sub(1) % self.pages;
        ((PAGE + self.pages * ROW).next_multiple_of(PAGE) + slot * PAGE, self.pages - slot)
    }

    /// How many pages have ever been written.
    fn written(file: &File) -> io::Result<u64> {
        let mut count = [0; 8];
        file.read_exact_at(&mut count, COUNT_AT).map(|()| u64::from_le_bytes(count) & SEQUENCE_MASK)
    }

    /// The smallest range that covers all pages of `bytes` which the index does not list. It may be empty.
    pub fn missing(&self, key: u128, bytes: Range<u64>) -> Range<u64> {
        let Some(file) = &self.file else { return bytes };
        let mut missing: Option<Range<u64>> = None;
        let checked = Self::written(file).and_then(|written| {
            let pages = bytes.start / PAGE..bytes.end.div_ceil(PAGE);
            self.for_rows(file, key, pages, &mut Vec::new(), |run, rows, _| {
                for (page, row) in run.zip(rows) {
                    let entry = find(row, page_hash(key, page));
                    if entry.is_none_or(|entry| (entry[0] & SEQUENCE_MASK) + self.pages <= written) {
                        missing.get_or_insert(page..page).end = page + 1;
                    }
                }
                Ok(())
            })
        });
        let pages = missing.unwrap_or_default();
        if checked.is_ok() { pages.start * PAGE..(pages.end * PAGE).min(bytes.end) } else { bytes }
    }

    /// Fills the front of `out` from `offset` of an object of `size` bytes, and says how many bytes were here.
    pub fn read(&self, key: u128, size: u64, offset: u64, out: &mut [u8]) -> usize {
        let Some(file) = &self.file else { return 0 };
        let (end, mut done) = (offset + out.len() as u64, 0);
        let absent = || io::Error::from(io::ErrorKind::NotFound);
        BUFFERS.with_borrow_mut(|(rows, buffer)| {
            // Any failure is a miss.
            let _ = self.for_rows(file, key, offset / PAGE..end.div_ceil(PAGE), rows, |run, rows, _| {
                let entry = |page: u64| find(&rows[(page - run.start) as usize], page_hash(key, page));
                let mut page = run.start;
                while page < run.end {
                    let sequence = entry(page).ok_or_else(absent)?[0] & SEQUENCE_MASK;
                    let (place, room) = self.page_offset(sequence);
                    let follows = |step: &u64| {
                        entry(page + step).is_some_and(|next| next[0] & SEQUENCE_MASK == sequence + step)
                    };
                    let count = 1 + (1..room.min(run.end - page)).take_while(follows).count() as u64;
                    let len = (count * PAGE).min(size - page * PAGE) as usize;
                    buffer.resize(buffer.len().max(len), 0);
                    file.read_exact_at(&mut buffer[..len], place)?;
                    for bytes in buffer[..len].chunks(PAGE as usize) {
                        let checksum = xxh3_64(bytes) ^ page_hash(key, page);
                        entry(page).filter(|entry| entry[1] == checksum).ok_or_else(absent)?;
                        let wanted = &bytes[(offset + done as u64 - page * PAGE) as usize..];
                        let len = wanted.len().min(out.len() - done);
                        out[done..][..len].copy_from_slice(&wanted[..len]);
                        (page, done) = (page + 1, done + len);
                    }
                }
                Ok(())
            });
        });
        done
    }

    /// Keeps `bytes`, which start on a page at `offset`, and end on one or with their object.
    pub fn write(&self, key: u128, offset: u64, bytes: &[u8]) {
        let Some(file) = self.file.as_ref().filter(|_| !bytes.is_empty()) else { return };
        let bytes = &bytes[..bytes.len().min(self.capacity() as usize)];
        if let Err(cause) = self.try_write(file, key, offset / PAGE, bytes) {
            let message = format_args!(
                "cannot write to the cache, so reading will be slow: {cause}; lower cache_size, or move cache_dir"
            );
            self.warnings.give(Kind::CacheUnwritable, message);
        }
    }

    fn try_write(&self, file: &File, key: u128, first: u64, bytes: &[u8]) -> io::Result<()> {
        let checksums: Vec<u64> = bytes.chunks(PAGE as usize).map(xxh3_64).collect();
        let count = checksums.len() as u64;
        let sequence = exclusively(file, || {
            let written = Self::written(file)?;
            file.write_all_at(&(written + count).to_le_bytes(), COUNT_AT).map(|()| written + 1)
        })?;
        let (place, room) = self.page_offset(sequence);
        let (front, wrapped) = bytes.split_at(bytes.len().min((room * PAGE) as usize));
        file.write_all_at(front, place)?;
        file.write_all_at(wrapped, self.page_offset(1).0)?;
        exclusively(file, || {
            self.for_rows(file, key, first..first + count, &mut Vec::new(), |run, rows, offset| {
                for (page, row) in run.zip(rows.iter_mut()) {
                    let (hash, step) = (page_hash(key, page), page - first);
                    let earlier = find(row, hash);
                    let rank = |entry: &&mut Entry| (Some(**entry) != earlier, entry[0] & SEQUENCE_MASK);
                    if let Some(entry) = row.iter_mut().min_by_key(rank) {
                        *entry = [
                            hash & !SEQUENCE_MASK | (sequence + step) & SEQUENCE_MASK,
                            checksums[step as usize] ^ hash,
                        ];
                    }
                }
                file.write_all_at(bytemuck::cast_slice(rows), offset)
            })
        })
    }
}
