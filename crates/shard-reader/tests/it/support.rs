//! What the tests share: a folder to work in, seeded data, child processes and a counting allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use shard_reader::internal::{Documents, Scratch, TokenAccess};
use shard_reader::{Dtype, Result, Source, SourceOptions, Store, StoreOptions};

/// A folder of data with a cache beside it. Its options name the whole folder, with `u16` as the default.
pub struct Site {
    root: tempfile::TempDir,
    pub data: PathBuf,
    pub options: SourceOptions,
    pub store: StoreOptions,
}

impl Site {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let (options, store) = options_in(root.path());
        fs::create_dir(root.path().join("data")).unwrap();
        Self { data: root.path().join("data"), root, options, store }
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.data.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Makes the source this path or glob inside the data folder.
    pub fn pick(&mut self, path: &str) -> &mut Self {
        self.options.path = vec![path.into()];
        self
    }

    pub fn store(&self) -> Store {
        Store::new(&self.store).unwrap()
    }

    pub fn try_open(&self) -> Result<Source> {
        Source::open(&self.options, &self.store())
    }

    #[track_caller]
    pub fn open(&self) -> Source {
        self.try_open().map_err(|error| error.to_string()).unwrap()
    }

    #[track_caller]
    pub fn tokens(&self) -> Vec<i64> {
        tokens(&self.open()).unwrap()
    }

    /// Checks that opening fails with all these words.
    #[track_caller]
    pub fn refuses(&self, words: &[&str]) {
        says(self.try_open(), words);
    }

    /// The warnings that opening gives, each as its kind and its message.
    #[track_caller]
    pub fn warnings(&self) -> Vec<String> {
        let store = self.store();
        Source::open(&self.options, &store).map_err(|error| error.to_string()).unwrap();
        warnings_of(&store)
    }

    /// Checks that opening gives one warning, with all these words.
    #[track_caller]
    pub fn warns(&self, words: &[&str]) {
        let warnings = self.warnings();
        let has_words = |warning: &String| words.iter().all(|word| warning.contains(word));
        assert!(matches!(&warnings[..], [only] if has_words(only)), "{warnings:?} should have {words:?}");
    }

    /// The finished entries of the cache.
    pub fn cached(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root().join("cache")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_none()).collect()
    }

    /// This test program again, to run one test as a child that finds the site with [`as_child`].
    pub fn child(&self, test: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test, "--nocapture"]).env(SITE, self.root()).stdout(Stdio::null());
        command
    }
}

const SITE: &str = "SHARD_READER_TEST_SITE";

fn options_in(root: &Path) -> (SourceOptions, StoreOptions) {
    let (mut options, mut store) = (SourceOptions::default(), StoreOptions::default());
    (options.path, options.base_dir) = (vec![".".into()], Some(root.join("data")));
    options.default_dtype = Some(Dtype::U16);
    store.cache_dir = Some(root.join("cache"));
    (options, store)
}

/// In a child process, the parent's folder and options.
pub fn as_child() -> Option<(PathBuf, SourceOptions, StoreOptions)> {
    let root = PathBuf::from(std::env::var_os(SITE)?);
    let (options, store) = options_in(&root);
    Some((root, options, store))
}

pub fn warnings_of(store: &Store) -> Vec<String> {
    store.warnings.flush();
    store.warnings.given(0).iter().map(|warning| format!("{}: {warning}", warning.kind())).collect()
}

#[track_caller]
pub fn says<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

pub fn tokens(source: &Source) -> Result<Vec<i64>> {
    let mut tokens = vec![0; source.token_count() as usize];
    source.read(0, &mut tokens).map(|()| tokens)
}

pub fn mask(source: &Source) -> Result<Vec<u8>> {
    let mut flags = vec![9; source.token_count() as usize];
    TokenAccess::of(source).read_mask(0, &mut flags, &mut Scratch::default()).map(|()| flags)
}

pub fn ends(source: &Source) -> Option<Vec<u64>> {
    Documents::of(source).map(Documents::ends).transpose().unwrap().map(|ends| ends.to_vec())
}

/// `u16` tokens through the path that workers use.
pub fn visit(source: &Source, start: u64, len: usize, scratch: &mut Scratch) -> Result<Vec<u16>> {
    let mut tokens = Vec::new();
    TokenAccess::of(source).visit(TokenAccess::of(source).place(start), len, scratch, |piece| {
        assert_eq!(piece.dtype, Dtype::U16);
        tokens.extend(piece.bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair)));
    })?;
    Ok(tokens)
}

pub fn wide(tokens: &[u16]) -> Vec<i64> {
    tokens.iter().copied().map(i64::from).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    pub fn tokens(&mut self, len: usize) -> Vec<u16> {
        (0..len).map(|_| self.below(50_257) as u16).collect()
    }

    /// Documents that are mostly short, sometimes empty and now and then long.
    pub fn documents(&mut self, count: usize) -> Vec<Vec<u16>> {
        let document = |_| {
            let longest = [1, 3, 12, 12, 12, 40, 40, 400][self.below(8)];
            let len = self.below(longest);
            self.tokens(len)
        };
        (0..count).map(document).collect()
    }
}

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The size of the largest allocation that `work` makes on this thread.
pub fn largest_allocation(work: impl FnOnce()) -> usize {
    LARGEST.set(0);
    work();
    LARGEST.get()
}
