//! What the threads of a build pass to each other.
//!
//! The reading thread cuts the input into [`Chunk`]s, a worker turns each into [`Encoded`] tokens, and the writing
//! thread stores those. A chunk holds many documents back to back, and its [`Entry`] list says where each ends.

use std::sync::Arc;

use shard_reader::Dtype;
use shard_reader::internal::{DefaultMasks, IdLines, MaskKind, PADDING, TokenizerId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::spelling::Spelling;

/// Input that a chunk gathers before it is sent: small enough to stay in a core's cache.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

/// The most of one record that is held in memory: a JSON line, a CSV row, or text that gives no
/// place to cut.
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;

/// What the inputs hold. The default is text.
#[derive(Default)]
pub(crate) struct Content {
    pub holds_ids: bool,
    pub is_masked: bool,
    /// The masks that apply without having been named. See [`DefaultMasks::are_optional`].
    pub default_masks: DefaultMasks,
    /// Whether it is ids with no document boundaries.
    pub is_flat: bool,
    /// Whether it comes in shards whose boundaries the output keeps.
    pub has_shards: bool,
    pub dtype: Option<Dtype>,
    pub row_len: Option<u64>,
    pub tokenizer: Option<TokenizerId>,
    pub eos_id: Option<u64>,
    pub bos_id: Option<u64>,
}

impl Content {
    pub fn of(kind: RecordKind) -> Self {
        Self {
            holds_ids: kind != RecordKind::Text,
            is_masked: kind == RecordKind::MaskedIds,
            ..Self::default()
        }
    }
}

/// What one record holds. All the records of a build are of one kind.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub(crate) enum RecordKind {
    #[strum(to_string = "text")]
    Text,
    #[strum(to_string = "ids")]
    Ids,
    #[strum(to_string = "ids with a mask")]
    MaskedIds,
}

/// Input as it was read.
pub(crate) enum Chunk {
    Texts(Texts),
    /// Whole lines, left for a worker to parse.
    JsonLines {
        bytes: Vec<u8>,
        columns: Arc<JsonColumns>,
    },
    Ids(Encoded),
}

/// What to take from each line of a JSON Lines file.
pub(crate) enum JsonColumns {
    Text {
        key: String,
        /// Whether there is `input_ids` beside the text.
        has_ids_too: bool,
        spelling: Spelling,
    },
    Ids(IdLines),
}

impl JsonColumns {
    pub fn kind(&self) -> RecordKind {
        match self {
            Self::Text { .. } => RecordKind::Text,
            Self::Ids(lines) if lines.has_mask() => RecordKind::MaskedIds,
            Self::Ids(_) => RecordKind::Ids,
        }
    }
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

/// The tokens of a chunk, before special tokens and padding are added.
#[derive(Default)]
pub(crate) struct Encoded {
    pub tokens: Tokens,
    /// A flag a token, or empty.
    pub mask: Vec<u8>,
    pub entries: Vec<Entry>,
    /// For JSON Lines, how many lines the chunk had. The numbers of its bad records then count from the start
    /// of the chunk, and the writing thread adds the lines before it. 0 for other input.
    pub lines: u64,
}

pub(crate) enum Tokens {
    /// From a tokenizer.
    Narrow(Vec<u32>),
    /// From an input of ids, which may hold padding.
    Wide(Vec<i64>),
}

impl Tokens {
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Narrow(ids) => size_of_val(&ids[..]),
            Self::Wide(ids) => size_of_val(&ids[..]),
        }
    }
}

impl Default for Tokens {
    fn default() -> Self {
        Self::Wide(Vec::new())
    }
}

/// One item of a chunk. Lengths are in bytes of text, or in tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// A document, or its last piece.
    Document(usize),
    /// A piece after which the document goes on.
    Piece(usize),
    /// The source's shard ends here.
    ShardEnd,
    /// A record that cannot be read, with its line or row number.
    Bad { number: u64, problem: String },
}

const _: () =
    assert!(size_of::<Entry>() == 32, "chunks would end elsewhere, and stopped builds could not resume");

impl Encoded {
    /// Adds a document of ids. Each of its masks has one value for each id, and the error says which is wrong.
    pub fn push_ids<'a>(
        &mut self,
        ids: &[i64],
        masks: impl IntoIterator<Item = (MaskKind, &'a [i64])>,
    ) -> Result<(), String> {
        check_ids(ids)?;
        let mut flags = Vec::new();
        for (kind, values) in masks {
            flags.resize(ids.len(), 1);
            kind.apply(values, ids, 0, &mut flags)?;
        }
        self.mask.extend(flags);
        let Tokens::Wide(tokens) = &mut self.tokens else {
            unreachable!("ids and a tokenizer's output never mix")
        };
        tokens.extend_from_slice(ids);
        self.entries.push(Entry::Document(ids.len()));
        Ok(())
    }
}

/// Refuses the negative ids that the loader refuses. Returns whether there is padding, the one that it allows.
pub(crate) fn check_ids<T: Copy + Into<i64>>(ids: &[T]) -> Result<bool, String> {
    let ids = || ids.iter().map(|&id| id.into());
    // Most ids have no sign bit, and this pass vectorises.
    if ids().fold(0, |bits, id| bits | id) >= 0 {
        return Ok(false);
    }
    match ids().find(|&id| id < 0 && id != PADDING) {
        Some(id) => Err(format!("it holds the id {id}, but only -100, for padding, may be negative")),
        None => Ok(true),
    }
}

impl Texts {
    pub fn push(&mut self, document: &str) {
        self.text.push_str(document);
        self.entries.push(Entry::Document(document.len()));
    }

    /// Where chunks end is part of the stored format of a stopped build, and so is the size of an `Entry`.
    pub fn is_full(&self) -> bool {
        self.text.len() + self.entries.len() * size_of::<Entry>() >= CHUNK_BYTES
    }

    pub fn into_chunk(self) -> Option<Chunk> {
        (!self.entries.is_empty()).then_some(Chunk::Texts(self))
    }
}

impl Chunk {
    /// Roughly how many bytes it holds.
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Texts(texts) => texts.text.len(),
            Self::JsonLines { bytes, .. } => bytes.len(),
            Self::Ids(encoded) => encoded.tokens.memory_size(),
        }
    }

    /// Folds the contents into `digest`, by which a resumed build checks that its input is the same. The
    /// journal stores the result, so this must never change.
    pub fn digest(&self, digest: u64) -> u64 {
        let (digest, entries) = match self {
            Self::Texts(texts) => (xxh3_64_with_seed(texts.text.as_bytes(), digest), &texts.entries),
            Self::JsonLines { bytes, .. } => return xxh3_64_with_seed(bytes, digest),
            Self::Ids(encoded) => {
                let bytes = match &encoded.tokens {
                    Tokens::Narrow(ids) => bytemuck::cast_slice(ids),
                    Tokens::Wide(ids) => bytemuck::cast_slice(ids),
                };
                (xxh3_64_with_seed(&encoded.mask, xxh3_64_with_seed(bytes, digest)), &encoded.entries)
            }
        };
        entries.iter().fold(digest, |digest, entry| match entry {
            Entry::Document(len) => xxh3_64_with_seed(&len.to_le_bytes(), digest),
            _ => digest,
        })
    }
}
