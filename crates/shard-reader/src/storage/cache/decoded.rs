//! Decoded copies of files, which are made again whenever they are needed and gone.

use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::entry::{CacheWriter, Content, Entry};
use super::name::SUMMARY;
use super::summary::Summary;
use super::{Cache, CacheKind, EntryName, lock};
use crate::storage::{DataFile, Location, OpenFile};
use crate::types::{Error, Result};

/// How often an entry that is being read is marked as in use, for the eviction of other processes.
const NOTE_USE_EVERY: Duration = Duration::from_secs(1);
/// Decoding one file this often for the batches of one run gets a warning.
const TOO_MANY_DECODES: u32 = 3;

type Decode = Box<dyn Fn(Arc<OpenFile>, &mut CacheWriter, &Cache) -> Result<()> + Send + Sync>;

/// How to make one entry.
struct Recipe {
    cache: Arc<Cache>,
    name: EntryName,
    original: Arc<DataFile>,
    /// The name in messages, which is the original's.
    shown: Location,
    decode: Decode,
}

/// The decoded copy of a file. Its entry may be in the cache or not.
pub(crate) struct DecodedCopy {
    recipe: Recipe,
    content: Content,
    decodes_for_batches: AtomicU32,
    use_noted_at: Mutex<Instant>,
}

impl Cache {
    /// Opens the copy of `file` that `decode` writes. `settings` are all that shape it besides the file.
    ///
    /// If the cache has its summary, nothing is decoded until a read needs more than that. Otherwise an entry in the
    /// cache is used if it `is_sound`.
    pub fn decoded(
        self: &Arc<Self>,
        kind: CacheKind,
        file: &OpenFile,
        settings: impl Debug,
        is_sound: impl Fn(&OpenFile) -> bool,
        decode: impl Fn(Arc<OpenFile>, &mut CacheWriter, &Self) -> Result<()> + Send + Sync + 'static,
    ) -> Result<OpenFile> {
        let recipe = Recipe {
            cache: self.clone(),
            name: file.entry_name(kind, settings),
            original: DataFile::of(file),
            shown: file.shown().clone(),
            decode: Box::new(decode),
        };
        let (summary, entry) = match Summary::load(&self.path_of(&recipe.name)?, recipe.name.key) {
            Some(summary) => (summary, OnceLock::new()),
            None => {
                let entry = recipe.open(|entry| is_sound(&entry.file), |_| Ok(()))?;
                (Summary::new(entry.content), OnceLock::from(entry.file))
            }
        };
        self.bound.iter().for_each(|bound| bound.add_wanted(summary.content.len));
        let copy = Arc::new(DecodedCopy {
            recipe,
            content: summary.content,
            decodes_for_batches: AtomicU32::new(0),
            use_noted_at: Mutex::new(Instant::now()),
        });
        copy.open_with(Some(summary), entry)
    }
}

impl Recipe {
    /// Opens the entry. If none in the cache `is_usable`, it decodes the file, and keeps the result if `check` passes it.
    fn open(
        &self,
        is_usable: impl Fn(&Entry) -> bool,
        check: impl Fn(Content) -> Result<()>,
    ) -> Result<Entry> {
        let (cache, mut is_new) = (&*self.cache, false);
        let decode = |out: &mut CacheWriter| {
            is_new = true;
            (self.decode)(Arc::new(self.original.open_whole()?), out, cache)?;
            check(out.content())
        };
        let Entry { file, content } =
            cache.entry(&self.name, |entry| Ok(Some(entry).filter(&is_usable)), decode)?;
        if let Some(bound) = cache.bound.as_ref().filter(|_| is_new) {
            bound.make_room_for(cache.folder()?, &self.name, content.len);
        }
        Ok(Entry { file: file.shown_as(&self.shown), content })
    }
}

impl DecodedCopy {
    /// Opens it for the small reads of a start, which its summary serves if it can.
    pub fn open(self: &Arc<Self>) -> Result<OpenFile> {
        self.open_with(None, OnceLock::new())
    }

    fn open_with(self: &Arc<Self>, summary: Option<Summary>, entry: OnceLock<OpenFile>) -> Result<OpenFile> {
        let reads = Mutex::new(Reads { summary, is_saved: true });
        let file = DecodedFile { copy: self.clone(), entry, reads };
        Ok(OpenFile::decoded(&Location::local(&self.path()?), file, self.content.len)
            .shown_as(&self.recipe.shown))
    }

    /// Opens the entry itself, having decoded the file if need be.
    pub fn open_entry(&self) -> Result<OpenFile> {
        self.open_entry_with(|| {})
    }

    /// The same for reading batches, with a warning if the file has to be decoded again and again.
    pub fn open_entry_for_batches(&self) -> Result<OpenFile> {
        self.open_entry_with(|| {
            if self.decodes_for_batches.fetch_add(1, Relaxed) + 1 == TOO_MANY_DECODES {
                let message = format!(
                    "{}: was evicted from the cache and decoded again {TOO_MANY_DECODES} times, so reading is slow; \
                     raise decoded_cache_size, or use the order partitioned, which reads few shards at a time",
                    self.recipe.shown
                );
                self.recipe.cache.warnings.give_once("decoded-cache-too-small", message);
            }
        })
    }

    fn open_entry_with(&self, on_decode: impl Fn()) -> Result<OpenFile> {
        let check = |content| {
            if content != self.content {
                // Its size and modification time are as before, and only this shows the change.
                let _ = fs::remove_file(self.path()?.with_extension(SUMMARY));
                return Err(Error::Changed { path: self.recipe.shown.to_string(), change: "modified" });
            }
            on_decode();
            Ok(())
        };
        Ok(self.recipe.open(|entry| entry.content == self.content, check)?.file)
    }

    pub fn is_in_cache(&self) -> bool {
        self.path().is_ok_and(|path| path.exists())
    }

    /// Whether the loader's decoded copies do not all fit `decoded_cache_size`. They must not be mapped then, because
    /// a map would keep an evicted entry on the disk.
    pub fn will_be_evicted(&self) -> bool {
        self.recipe.cache.bound.as_ref().is_some_and(|bound| !bound.holds_all_wanted())
    }

    /// Keeps an entry that is being read from looking like the one used least recently.
    pub fn note_use(&self) {
        if let Some(mut noted_at) = self.use_noted_at.try_lock()
            && noted_at.elapsed() >= NOTE_USE_EVERY
            && let Ok(folder) = self.recipe.cache.folder()
        {
            *noted_at = Instant::now();
            lock::note_use(folder, &self.recipe.name);
        }
    }

    fn path(&self) -> Result<PathBuf> {
        self.recipe.cache.path_of(&self.recipe.name)
    }
}

impl Drop for DecodedCopy {
    fn drop(&mut self) {
        self.recipe.cache.bound.iter().for_each(|bound| bound.remove_wanted(self.content.len));
    }
}

/// A decoded copy that is open for the small reads of a start. Dropping it adds the new ones to its summary.
pub(crate) struct DecodedFile {
    pub copy: Arc<DecodedCopy>,
    entry: OnceLock<OpenFile>,
    reads: Mutex<Reads>,
}

struct Reads {
    /// Loaded at the first read.
    summary: Option<Summary>,
    is_saved: bool,
}

impl DecodedFile {
    /// Changes whenever the original file or the settings do.
    pub fn content_key(&self) -> u128 {
        self.copy.recipe.name.key
    }

    /// The entry itself, for reads that are not worth recording.
    pub fn entry(&self) -> Result<&OpenFile> {
        match self.entry.get() {
            Some(entry) => Ok(entry),
            None => self.copy.open_entry().map(|entry| self.entry.get_or_init(|| entry)),
        }
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let (Reads { summary, is_saved }, content) = (&mut *self.reads.lock(), self.copy.content);
        let summary = summary.get_or_insert_with(|| {
            let saved = self.copy.path().ok().and_then(|path| Summary::load(&path, self.content_key()));
            saved.filter(|saved| saved.content == content).unwrap_or_else(|| Summary::new(content))
        });
        if let Some(bytes) = summary.get(offset, out.len()) {
            out.copy_from_slice(bytes);
            return Ok(());
        }
        self.entry()?.read_at(offset, out)?;
        *is_saved &= !summary.record(offset, out);
        Ok(())
    }
}

impl Drop for DecodedFile {
    fn drop(&mut self) {
        let key = self.content_key();
        if let (Reads { summary: Some(summary), is_saved: false }, Ok(path)) =
            (self.reads.get_mut(), self.copy.path())
        {
            // Without it, the next start needs the entry.
            let _ = summary.save(&path, key);
        }
    }
}
