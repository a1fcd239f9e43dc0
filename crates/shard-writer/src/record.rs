//! What the threads of a build pass to each other.
//!
//! The reading thread cuts the input into [`Chunk`]s, a worker turns each into [`Encoded`] tokens, and the writing
//! thread stores those. A chunk holds many documents back to back, and its [`Entry`] list says where each ends.

use std::sync::Arc;

use serde_json::value::RawValue;
use shard_reader::Dtype;
use shard_reader::internal::{DefaultMasks, IdLines, MaskKind, PADDING, TokenizerFiles, TokenizerId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::report::TextPart;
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
    /// Whether it is token files that say nothing of where their documents came from.
    pub lacks_origins: bool,
    pub tokenizer: Option<TokenizerId>,
    /// The copy of that tokenizer, if the input is a dataset that has one.
    pub tokenizer_files: Option<TokenizerFiles>,
    pub eos_id: Option<u64>,
    pub bos_id: Option<u64>,
}

impl Content {
    pub fn of(kind: RecordKind) -> Self {
        Self {
            holds_ids: kind.holds_ids(),
            is_masked: !matches!(kind, RecordKind::Text | RecordKind::Ids),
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
    #[strum(to_string = "chats")]
    Chat,
    #[strum(to_string = "prompts and completions")]
    Completion,
}

impl RecordKind {
    pub fn holds_ids(self) -> bool {
        matches!(self, Self::Ids | Self::MaskedIds)
    }
}

/// Where a document came from.
#[derive(Clone, Default)]
pub(crate) struct RecordOrigin {
    /// The writing thread fills in the input's own name.
    pub file: Option<Arc<str>>,
    /// Its line or row. In JSON Lines it first counts from the start of the chunk, as the number of a bad record does.
    pub record: Option<u64>,
    /// The kept columns, as a JSON object.
    pub fields: Option<Box<RawValue>>,
}

impl RecordOrigin {
    pub fn new(record: u64, fields: Option<Box<RawValue>>) -> Self {
        Self { file: None, record: Some(record), fields }
    }
}

/// The `kept` columns as a JSON object, or `None` if there are none. `value` gives a column as JSON text, if the record
/// has it.
pub(crate) fn kept_fields(kept: &[String], value: impl Fn(usize) -> Option<String>) -> Option<Box<RawValue>> {
    let field =
        |(index, name)| format!("{}:{}", serde_json::json!(name), value(index).as_deref().unwrap_or("null"));
    let fields: Vec<_> = kept.iter().enumerate().map(field).collect();
    (!kept.is_empty()).then(|| RawValue::from_string(format!("{{{}}}", fields.join(","))).ok()).flatten()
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
    Chat,
    /// The texts under `prompt` and `completion`.
    Completion,
}

impl JsonColumns {
    pub fn default_masks(&self) -> DefaultMasks {
        if let Self::Ids(lines) = self { lines.default_masks() } else { DefaultMasks::default() }
    }

    pub fn kind(&self) -> RecordKind {
        match self {
            Self::Text { .. } => RecordKind::Text,
            Self::Ids(lines) if lines.has_mask() => RecordKind::MaskedIds,
            Self::Ids(_) => RecordKind::Ids,
            Self::Chat => RecordKind::Chat,
            Self::Completion => RecordKind::Completion,
        }
    }
}

/// Documents, or pieces of long ones, back to back.
#[derive(Default)]
pub(crate) struct Texts {
    pub text: String,
    pub entries: Vec<Entry>,
    /// One for each document or piece.
    pub origins: Vec<RecordOrigin>,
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
    /// One for each document or piece, or empty.
    pub origins: Vec<RecordOrigin>,
    /// The text of its first document, if that has a mask.
    pub example: Vec<TextPart>,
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
    pub fn push(&mut self, document: &str, origin: RecordOrigin) {
        self.origins.push(origin);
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
    /// Stands for one line of JSON Lines that cannot be read.
    pub fn bad_line(problem: String) -> Self {
        Self::Ids(Encoded {
            entries: vec![Entry::Bad { number: 1, problem }],
            lines: 1,
            ..Encoded::default()
        })
    }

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
