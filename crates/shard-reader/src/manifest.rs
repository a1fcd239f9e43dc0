//! The schema of `tokenfeed.json`, and the names and headers of a built dataset. `shard_writer` writes with
//! these same types.
//!
//! Datasets outlive programs. A field may be added if an older reader can do without it. Any other change needs
//! a new [`VERSION`].

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::storage::{Location, OpenFile};
use crate::text::without_bom;
use crate::types::{Dtype, Error, Result, TokenizerId, is_inside_folder, parse_choice};

/// The folder beside the manifest in which builds work.
pub const STAGING: &str = "tokenfeed.tmp";
/// A file in [`STAGING`] that exists while shards are moved into place.
pub const PUBLISHING: &str = "publishing.tmp";
/// The folder beside the manifest for all that is not tokens.
pub const INDEX_FOLDER: &str = "index";
/// How the name of the folder with the copy of the tokenizer begins. See [`tokenizer_folder`].
pub const TOKENIZER_PREFIX: &str = "tokenizer-";
/// The files of that copy. Only the first is always there.
pub const TOKENIZER_FILES: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"];
/// The largest of them that is read. Those of 250,000 tokens are about 35 MB.
pub const MAX_TOKENIZER_BYTES: u64 = 256 << 20;
/// The newest version of the format.
pub const VERSION: u32 = 1;

/// Room for about three million shards.
const MAX_BYTES: u64 = 1 << 30;
/// Small enough that a file's size in bytes cannot overflow.
const MAX_COUNT: u64 = 1 << 60;

/// A dataset. `docs/dataset-format.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct Manifest {
    version: u32,
    pub shard_format: ShardFormat,
    pub dtype: Dtype,
    pub row_len: Option<u64>,
    pub tokens: u64,
    pub documents: Option<u64>,
    pub tokenizer: Option<TokenizerId>,
    pub eos_id: Option<u64>,
    pub bos_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatEntry>,
    pub shards: Vec<ShardEntry>,
}

/// One shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct ShardEntry {
    pub file: String,
    pub tokens: u64,
    pub checksum: Hash,
    pub fingerprint: Hash,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wide_fingerprint: Option<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<IndexEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<Box<MaskEntry>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub megatron_index: Option<Box<FileEntry>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origins: Option<Box<OriginsEntry>>,
}

/// All that decided how chats were rendered, besides the tokenizer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct ChatEntry {
    pub template: Hash,
    pub date: Option<String>,
    pub variables: BTreeMap<String, String>,
}

/// The origins of the documents that end in a shard, and of one that goes on in the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct OriginsEntry {
    pub file: String,
    pub documents: u64,
    pub bytes: u64,
    pub checksum: Hash,
}

/// One line of a file of origins. After the last line comes the offset where each ends, as a `u64`.
#[derive(Default, Serialize, Deserialize)]
pub struct OriginBlock {
    /// Each input file, with the number of documents in a row that came from it.
    pub files: Vec<(Option<String>, usize)>,
    /// One for each document.
    pub records: Vec<Option<u64>>,
    /// One for each document, or none if no column was kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Option<Box<RawValue>>>,
}

impl OriginBlock {
    /// The documents in every block but the last.
    pub const DOCUMENTS: usize = 256;
}

/// Where a dataset keeps the copy of its tokenizer. The digest in the name keeps a copy from outliving its shards.
pub fn tokenizer_folder(tokenizer: &TokenizerId) -> String {
    format!("{INDEX_FOLDER}/{TOKENIZER_PREFIX}{}", tokenizer.digest)
}

/// The ends of the documents that end in a shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct IndexEntry {
    pub file: String,
    pub documents: u64,
    pub checksum: Hash,
}

/// A shard's loss mask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct MaskEntry {
    pub file: String,
    pub checksum: Hash,
    pub fingerprint: Hash,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wide_fingerprint: Option<Hash>,
}

/// A file that only another tool reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the format's own page describes them")]
pub struct FileEntry {
    pub file: String,
    pub bytes: u64,
    pub checksum: Hash,
}

/// An XXH3-64, written as 16 hexadecimal digits since JSON numbers lose bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hash(pub u64);

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = String::deserialize(deserializer)?;
        let hash = u64::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 16);
        hash.map(Self).ok_or_else(|| D::Error::custom("a hash is not 16 hexadecimal digits"))
    }
}

/// The kind of file that holds a built dataset's tokens.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ShardFormat {
    /// NumPy's `.npy`.
    #[default]
    Npy,
    /// Megatron's `.bin` with its `.idx`.
    Megatron,
    /// llm.c's `.bin`.
    Llmc,
}

impl ShardFormat {
    /// Bytes before the first token.
    #[doc(hidden)]
    pub fn header_bytes(self) -> u64 {
        match self {
            Self::Npy => 128,
            Self::Megatron => 0,
            Self::Llmc => 1024,
        }
    }
}

impl FromStr for ShardFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_choice(name).map_err(|problem| Error::setting("out_format", problem))
    }
}

impl Manifest {
    /// A dataset of no shards.
    pub fn new(shard_format: ShardFormat, dtype: Dtype) -> Self {
        Self {
            version: VERSION,
            shard_format,
            dtype,
            row_len: None,
            tokens: 0,
            documents: None,
            tokenizer: None,
            eos_id: None,
            bos_id: None,
            chat: None,
            shards: Vec::new(),
        }
    }

    /// Reads and checks a local manifest.
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(&Location::local(path).open()?)
    }

    pub(crate) fn read(file: &OpenFile) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if file.size() > MAX_BYTES {
            return Err(Error::unusable(
                file,
                format!("has {} bytes, past the limit of {MAX_BYTES}", file.size()),
            ));
        }
        // Streamed, so that the text of 100,000 entries is never in memory beside them.
        let text =
            || BufReader::with_capacity(file.size().min(4 << 20) as usize, without_bom(file.reader(0)));
        let parsed = serde_json::from_reader::<_, Self>(text());
        let version = match &parsed {
            Ok(manifest) => Some(manifest.version),
            Err(_) => serde_json::from_reader(text()).ok().map(|only: Versioned| only.version),
        };
        if let Some(version) = version.filter(|&version| version > VERSION) {
            let problem = format!(
                "has format version {version}, and this tokenfeed reads up to {VERSION}; upgrade tokenfeed"
            );
            return Err(Error::unusable(file, problem));
        }
        let manifest = parsed.map_err(|cause| match cause.is_io() {
            true => Error::io(file, cause.into()),
            false => Error::damaged(file, format!("is not a whole manifest ({cause})")),
        })?;
        manifest.check().map_err(|problem| Error::damaged(file, problem))?;
        Ok(manifest)
    }

    fn check(&self) -> Result<(), String> {
        let (mut tokens, mut documents) = (0u64, 0u64);
        for shard in &self.shards {
            let ends = shard.index.as_ref().map(|index| index.documents);
            if shard.tokens > MAX_COUNT
                || ends > Some(MAX_COUNT)
                || ends.is_some() != self.documents.is_some()
            {
                return Err(format!("its counts for {} cannot be right", shard.file));
            }
            if let Some((file, _)) = self.files(shard).find(|(file, _)| !is_inside_folder(file)) {
                return Err(format!("it lists {file:?}, which is not inside its folder"));
            }
            tokens = tokens.saturating_add(shard.tokens);
            documents = documents.saturating_add(ends.unwrap_or(0));
        }
        let stated = (self.tokens, self.documents.unwrap_or(0));
        if (tokens, documents) != stated {
            return Err(format!(
                "it states {} tokens and {} documents, but its shards add up to {tokens} and {documents}",
                stated.0, stated.1
            ));
        }
        if self.version == 0 { Err("its version is 0".into()) } else { Ok(()) }
    }

    /// Each file of one of its shards, with its size in bytes. The tokens come first.
    pub fn files<'a>(&self, shard: &'a ShardEntry) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        shard.files(self.shard_format, self.dtype)
    }

    /// The file's contents, with a line for each shard.
    pub fn to_bytes(&self) -> Vec<u8> {
        const ONLY_STRING_KEYS: &str = "a manifest has only strings as keys";
        let top =
            Self { shards: Vec::new(), tokenizer: self.tokenizer.clone(), chat: self.chat.clone(), ..*self };
        let mut bytes = serde_json::to_vec_pretty(&top).expect(ONLY_STRING_KEYS);
        bytes.truncate(bytes.len() - "]\n}".len());
        for (number, shard) in self.shards.iter().enumerate() {
            bytes.extend(if number == 0 { &b"\n    "[..] } else { b",\n    " });
            serde_json::to_writer(&mut bytes, shard).expect(ONLY_STRING_KEYS);
        }
        bytes.extend(b"\n  ]\n}\n");
        bytes
    }
}

impl ShardEntry {
    /// Each of its files, with its size in bytes. The tokens come first.
    pub fn files(&self, format: ShardFormat, dtype: Dtype) -> impl Iterator<Item = (&str, u64)> {
        let files = [
            Some((&*self.file, format.header_bytes() + self.tokens * dtype.width())),
            self.index.as_ref().map(|index| (&*index.file, index.documents * 8)),
            self.mask.as_ref().map(|mask| (&*mask.file, self.tokens)),
            self.megatron_index.as_ref().map(|index| (&*index.file, index.bytes)),
            self.origins.as_ref().map(|origins| (&*origins.file, origins.bytes)),
        ];
        files.into_iter().flatten()
    }

    /// The name of each of its files, in the order of [`files`](Self::files).
    pub fn names_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let names = [
            Some(&mut self.file),
            self.index.as_mut().map(|index| &mut index.file),
            self.mask.as_mut().map(|mask| &mut mask.file),
            self.megatron_index.as_mut().map(|index| &mut index.file),
            self.origins.as_mut().map(|origins| &mut origins.file),
        ];
        names.into_iter().flatten()
    }
}

/// The magic number, version and token count with which an llm.c shard begins.
pub fn llmc_header(dtype: Dtype, count: u64) -> [i32; 3] {
    if dtype == Dtype::U16 { [20240520, 1, count as i32] } else { [20240801, 7, count as i32] }
}
