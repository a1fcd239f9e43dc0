//! The units of work that pass from the reading thread to the workers and on to the writer.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Input that a chunk gathers before it is sent: small enough to stay in a core's cache.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

/// The most of one record that is held in memory: a JSON line, a CSV row, or text that gives no
/// place to cut.
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;

/// Input as it was read.
pub(crate) enum Chunk {
    Texts(Texts),
    /// Whole lines, left for a worker to parse.
    JsonLines {
        bytes: Vec<u8>,
        columns: Arc<JsonColumns>,
    },
    Ids(Batch),
}

/// The keys to take from each JSON line.
pub(crate) struct JsonColumns {
    pub value: String,
    pub holds_ids: bool,
    /// Whether there is `input_ids` beside the text.
    pub has_ids_too: bool,
    pub mask: Option<String>,
}

/// Documents, or pieces of long ones, back to back.
#[derive(Default)]
pub(crate) struct Texts {
    pub text: String,
    pub entries: Vec<Entry>,
    /// Tokens at the start of the first entry that the previous chunk has already given.
    pub overlap: usize,
    /// Whether the first entry continues a document.
    pub continues: bool,
}

/// Tokens, ready to be shaped.
#[derive(Default)]
pub(crate) struct Batch {
    pub tokens: Tokens,
    /// A flag a token, or empty.
    pub mask: Vec<u8>,
    pub entries: Vec<Entry>,
    /// Lines that the entries' numbers count from the start of this batch, if they do.
    pub lines: u64,
}

pub(crate) enum Tokens {
    Narrow(Vec<u32>),
    Wide(Vec<i64>),
}

impl Default for Tokens {
    fn default() -> Self {
        Self::Wide(Vec::new())
    }
}

/// One step through a chunk. Lengths are in bytes of text, or in tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// A document, or its last piece.
    Document(usize),
    /// A piece after which the document goes on.
    Piece(usize),
    /// The source's shard ends here.
    ShardEdge,
    Bad {
        number: u64,
        problem: String,
    },
}

impl Texts {
    pub fn push(&mut self, document: &str) {
        self.text.push_str(document);
        self.entries.push(Entry::Document(document.len()));
    }

    pub fn is_full(&self) -> bool {
        self.text.len() + self.entries.len() * size_of::<Entry>() >= CHUNK_BYTES
    }

    pub fn into_chunk(self) -> Option<Chunk> {
        (!self.entries.is_empty()).then_some(Chunk::Texts(self))
    }
}

impl Chunk {
    /// Roughly the memory that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Texts(texts) => texts.text.len(),
            Self::JsonLines { bytes, .. } => bytes.len(),
            Self::Ids(batch) => match &batch.tokens {
                Tokens::Narrow(ids) => size_of_val(&ids[..]),
                Tokens::Wide(ids) => size_of_val(&ids[..]),
            },
        }
    }

    /// Folds the contents into `digest`, by which a continued build knows its input again.
    pub fn digest(&self, digest: u64) -> u64 {
        let (digest, entries) = match self {
            Self::Texts(texts) => (xxh3_64_with_seed(texts.text.as_bytes(), digest), &texts.entries),
            Self::JsonLines { bytes, .. } => return xxh3_64_with_seed(bytes, digest),
            Self::Ids(batch) => {
                let bytes = match &batch.tokens {
                    Tokens::Narrow(ids) => bytemuck::cast_slice(ids),
                    Tokens::Wide(ids) => bytemuck::cast_slice(ids),
                };
                (xxh3_64_with_seed(&batch.mask, xxh3_64_with_seed(bytes, digest)), &batch.entries)
            }
        };
        entries.iter().fold(digest, |digest, entry| match entry {
            Entry::Document(len) => xxh3_64_with_seed(&len.to_le_bytes(), digest),
            _ => digest,
        })
    }
}
