use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use shard_reader::internal::{Documents, Scratch, TokenAccess};
use shard_reader::{Source, SourceOptions, Store, StoreOptions};
use shard_writer::{BuildOptions, Builder, Result, Summary};

pub type Change = fn(&mut BuildOptions);

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    pub fn maybe(&mut self, most: usize) -> Option<u64> {
        (self.below(2) == 0).then(|| 1 + self.below(most) as u64)
    }

    pub fn text(&mut self, words: usize) -> String {
        const WORDS: [&str; 12] =
            ["the", " the", " then", " other", " ", "  ", "\n", ", ", " café", " 日本", " 🦀", " \"1234\""];
        (0..words).map(|_| WORDS[self.below(WORDS.len())]).collect()
    }
}

pub fn options(change: impl FnOnce(&mut BuildOptions)) -> BuildOptions {
    let mut options = BuildOptions::default();
    change(&mut options);
    options
}

pub fn jsonl(documents: &[impl AsRef<str>]) -> String {
    documents.iter().map(|text| format!("{}\n", serde_json::json!({"text": text.as_ref()}))).collect()
}

/// A temporary folder.
pub struct Place(tempfile::TempDir);

impl Place {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.at(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn build(&self, input: &str, out: &str, options: &BuildOptions) -> Result<Summary> {
        Builder::new(self.at(out), options).files(&[self.at(input)])
    }

    pub fn open(
        &self,
        path: impl AsRef<Path>,
        change: impl FnOnce(&mut SourceOptions),
    ) -> shard_reader::Result<Source> {
        let (mut options, store) = self.source(path);
        change(&mut options);
        Source::open(&options, &store)
    }

    pub fn source(&self, path: impl AsRef<Path>) -> (SourceOptions, Store) {
        let (mut options, mut store) = (SourceOptions::default(), StoreOptions::default());
        options.path = vec![self.0.path().join(path).into()];
        store.cache_dir = Some(self.at("cache"));
        (options, Store::new(&store).unwrap())
    }

    /// Reads a dataset, having verified it.
    pub fn read(&self, out: &str) -> Stored {
        let (options, store) = self.source(out);
        let problems = shard_reader::verify(&options, &store, None).unwrap().problems;
        assert!(problems.is_empty(), "{problems:?}");
        Stored::of(&self.open(out, |_| ()).unwrap())
    }

    /// Every file under `folder`.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.at(folder)).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if entry.path().is_dir() {
                let below = self.files(&format!("{folder}/{name}"));
                files.extend(below.into_iter().map(|(file, bytes)| (format!("{name}/{file}"), bytes)));
            } else {
                files.insert(name, fs::read(entry.path()).unwrap());
            }
        }
        files
    }
}

#[derive(Debug, PartialEq)]
pub struct Stored {
    pub tokens: Vec<i64>,
    pub ends: Option<Vec<u64>>,
    pub mask: Option<Vec<u8>>,
    pub row_len: Option<u64>,
    pub shards: Vec<u64>,
}

impl Stored {
    pub fn of(source: &Source) -> Self {
        let (mut tokens, mut mask) =
            (vec![0; source.token_count() as usize], vec![0; source.token_count() as usize]);
        source.read(0, &mut tokens).unwrap();
        TokenAccess::of(source).read_mask(0, &mut mask, &mut Scratch::default()).unwrap();
        let ends = Documents::of(source)
            .map(Documents::ends)
            .transpose()
            .unwrap()
            .filter(|_| source.row_len().is_none());
        Self {
            tokens,
            ends: ends.map(|ends| ends.to_vec()),
            mask: source.has_mask().then_some(mask),
            row_len: source.row_len(),
            shards: source.shards().iter().map(|shard| shard.token_count()).collect(),
        }
    }

    pub fn documents(&self) -> Vec<&[i64]> {
        let ends = self.ends.as_ref().unwrap();
        [0].iter()
            .chain(ends)
            .zip(ends)
            .map(|(&start, &end)| &self.tokens[start as usize..end as usize])
            .collect()
    }

    /// The documents of the `bytes` tokenizer.
    pub fn texts(&self) -> Vec<String> {
        let text = |ids: &[i64]| ids.strip_suffix(&[256]).unwrap().iter().map(|&id| id as u8).collect();
        self.documents().into_iter().map(|ids| String::from_utf8(text(ids)).unwrap()).collect()
    }
}

/// Builds one file, and returns its documents.
pub fn texts_of(name: &str, bytes: impl AsRef<[u8]>, options: &BuildOptions) -> Result<Vec<String>> {
    let place = Place::new();
    place.write(name, bytes);
    place.build(name, "out", options).map(|_| place.read("out").texts())
}

#[track_caller]
pub fn assert_names<T, E: ToString>(result: Result<T, E>, words: &[&str]) {
    let message = result.err().unwrap_or_else(|| panic!("no error with {words:?}")).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
