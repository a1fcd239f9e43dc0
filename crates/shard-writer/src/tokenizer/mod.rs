//! Tokenizers: bytes, a `tokenizer.json`, or one from the Hugging Face hub.

mod chat_settings;
mod cut;
#[cfg(feature = "tokenizers")]
mod doubts;
mod encoder;
#[cfg(feature = "tokenizers")]
mod engine;
#[cfg(feature = "tokenizers")]
mod file;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "tokenizers")]
mod roles;
#[cfg(feature = "tokenizers")]
mod settings;
#[cfg(feature = "tokenizers")]
mod single_words;
#[cfg(feature = "tokenizers")]
mod vocabulary;
#[cfg(feature = "tokenizers")]
mod word_cache;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use shard_reader::internal::{self, TokenizerFiles, TokenizerId};
use shard_reader::{Source, Warning};

pub(crate) use self::chat_settings::ChatTemplates;
pub(crate) use self::encoder::{ESCAPE, Encoder};
use crate::error::{Error, Result};

/// The `bytes` tokenizer's end of text.
const BYTES_EOS: u32 = 256;
const BYTES_EOS_TEXT: &str = "<|endoftext|>";
#[cfg(not(feature = "tokenizers"))]
const ONLY_BYTES: &str = "this program was built with no tokenizer but `bytes`";

/// Turns text into ids and back. Clones share the vocabulary.
#[derive(Clone)]
pub struct Tokenizer {
    loaded: Arc<Loaded>,
    /// Whether a special token that is spelt out in a text is encoded like any other characters.
    special_tokens_as_text: bool,
}

struct Loaded {
    identity: TokenizerId,
    vocab_size: u64,
    ids: HashMap<String, u32>,
    added: BTreeMap<u32, Added>,
    /// The tokens that it puts before a text, when it is asked to add special tokens.
    start: Vec<u32>,
    eos_id: Option<u32>,
    doubt_about_end: Option<String>,
    doubts: Vec<String>,
    download_warnings: Vec<Warning>,
    wants_special_tokens_as_text: bool,
    token_variables: BTreeMap<String, String>,
    /// The one in its settings.
    chat_template: serde_json::Value,
    files: Option<TokenizerFiles>,
    /// Where its `tokenizer.json` was read, unless it is a dataset's copy.
    local_path: Option<PathBuf>,
    /// `None` for bytes.
    #[cfg(feature = "tokenizers")]
    engine: Option<engine::Engine>,
}

/// A token that is matched whole in a text, before the rest is split into words.
struct Added {
    text: String,
    is_special: bool,
    /// Whether the first release gave other ids for a text that holds it. That release read added tokens from the
    /// `tokenizer.json` alone, ran `Metaspace` before it matched the normalized ones, and matched `single_word` tokens
    /// at the end of a word. The digest shows none of this.
    is_corrected: bool,
}

impl Tokenizer {
    /// Each byte of UTF-8 is its own id, and 256 ends a text.
    pub fn bytes() -> Self {
        let characters = (0..128).map(|byte| (char::from(byte).to_string(), u32::from(byte)));
        Self::new(Loaded {
            identity: TokenizerId { name: "bytes".into(), digest: "bytes".into() },
            vocab_size: u64::from(BYTES_EOS) + 1,
            ids: characters.chain([(BYTES_EOS_TEXT.into(), BYTES_EOS)]).collect(),
            added: BTreeMap::new(),
            start: Vec::new(),
            eos_id: Some(BYTES_EOS),
            doubt_about_end: None,
            doubts: Vec::new(),
            download_warnings: Vec::new(),
            wants_special_tokens_as_text: false,
            token_variables: BTreeMap::new(),
            chat_template: serde_json::Value::Null,
            files: None,
            local_path: None,
            #[cfg(feature = "tokenizers")]
            engine: None,
        })
    }

    /// Loads `bytes`, a `tokenizer.json`, a folder that holds one, or a Hugging Face model by its
    /// name (`owner/model`, or `owner/model@revision`).
    pub fn load(spec: &str) -> Result<Self> {
        if spec == "bytes" { Ok(Self::bytes()) } else { Self::load_file(spec, false) }
    }

    /// The tokenizer that built `source`, if its dataset keeps a copy of it.
    pub fn stored_in(source: &Source) -> Result<Option<Self>> {
        let Some(TokenizerId { name, digest }) = internal::tokenizer(source) else { return Ok(None) };
        if digest == "bytes" {
            return Ok(Some(Self::bytes()));
        }
        let Some(files) = internal::stored_tokenizer(source)? else { return Ok(None) };
        let changed =
            format!("the dataset's copy, {}, has been changed; restore it, or delete its folder", files.path);
        #[cfg(feature = "tokenizers")]
        let loaded = file::parse(name, files, false);
        #[cfg(not(feature = "tokenizers"))]
        let loaded = Err::<Loaded, _>(ONLY_BYTES.to_owned());
        let loaded = loaded
            .and_then(|loaded| if loaded.identity.digest == *digest { Ok(loaded) } else { Err(changed) });
        loaded
            .map(|loaded| Some(Self::new(loaded)))
            .map_err(|problem| Error::Tokenizer { name: name.clone(), problem })
    }

    #[cfg_attr(not(feature = "tokenizers"), allow(unused_variables))]
    fn load_file(spec: &str, as_first_release: bool) -> Result<Self> {
        #[cfg(feature = "tokenizers")]
        let loaded = file::load(spec, as_first_release);
        #[cfg(not(feature = "tokenizers"))]
        let loaded = Err(ONLY_BYTES.to_owned());
        loaded.map(Self::new).map_err(|problem| Error::Tokenizer { name: spec.to_owned(), problem })
    }

    fn new(loaded: Loaded) -> Self {
        Self { loaded: Arc::new(loaded), special_tokens_as_text: false }
    }

    /// What it was loaded as.
    pub fn name(&self) -> &str {
        &self.loaded.identity.name
    }

    /// A digest of all that decides its ids, the same wherever it was loaded from.
    pub fn digest(&self) -> &str {
        &self.loaded.identity.digest
    }

    /// Its largest id, plus one.
    pub fn vocab_size(&self) -> u64 {
        self.loaded.vocab_size
    }

    /// Its end-of-text token, if its files tell.
    pub fn eos_id(&self) -> Option<u32> {
        self.loaded.eos_id
    }

    /// The id of the token with this text, such as `<s>`, as the vocabulary spells it.
    pub fn token_id(&self, text: &str) -> Option<u32> {
        self.loaded.ids.get(text).copied()
    }

    /// The ids of `text`, with no special token added and no truncation or padding.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut encoder = self.encoder();
        encoder.push(text, 0)?;
        Ok(encoder.finish())
    }

    /// The text of `ids`, with special tokens shown. Bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        if let Some(id) = ids.iter().find(|&&id| u64::from(id) >= self.vocab_size()) {
            let size = self.vocab_size();
            return Err(
                self.error(format!("id {id} is outside its {size} tokens; is this the data's tokenizer?"))
            );
        }
        #[cfg(feature = "tokenizers")]
        if let Some(engine) = &self.loaded.engine {
            return engine.decode(ids).map_err(|problem| self.error(problem));
        }
        let texts = ids.split(|&id| id == BYTES_EOS).map(|run| {
            let bytes: Vec<u8> = run.iter().map(|&id| id as u8).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ok(texts.collect::<Vec<_>>().join(BYTES_EOS_TEXT))
    }

    pub(crate) fn identity(&self) -> &TokenizerId {
        &self.loaded.identity
    }

    pub(crate) fn start_tokens(&self) -> &[u32] {
        &self.loaded.start
    }

    /// Why [`eos_id`](Self::eos_id) may not be the token that is meant.
    pub(crate) fn doubt_about_end(&self) -> Option<&str> {
        self.loaded.doubt_about_end.as_deref()
    }

    /// Why its ids may not be those that the model expects.
    pub(crate) fn doubts(&self) -> &[String] {
        &self.loaded.doubts
    }

    /// The warnings that were given while it was fetched from the hub.
    pub(crate) fn download_warnings(&self) -> &[Warning] {
        &self.loaded.download_warnings
    }

    /// Whether its settings have `split_special_tokens`.
    pub(crate) fn wants_special_tokens_as_text(&self) -> bool {
        self.loaded.wants_special_tokens_as_text
    }

    /// The same tokenizer, which encodes a special token that a text spells out like any other characters, or not.
    #[doc(hidden)]
    pub fn with_special_tokens_as_text(self, special_tokens_as_text: bool) -> Self {
        Self { special_tokens_as_text, ..self }
    }

    /// The text that is matched whole and becomes `id`, if there is one.
    pub(crate) fn matched_text(&self, id: u32) -> Option<&str> {
        let added = self.loaded.added.get(&id)?;
        (!(added.is_special && self.special_tokens_as_text)).then_some(&added.text)
    }

    /// A token for a message, such as `"<s>" (1)`.
    pub(crate) fn describe(&self, id: u32) -> String {
        let texts = self.loaded.ids.iter().filter(|&(_, &other)| other == id).map(|(text, _)| text);
        texts.min().map_or(id.to_string(), |text| format!("{text:?} ({id})"))
    }

    /// The added tokens that the digest does not account for, with their ids. See [`Added::is_corrected`].
    pub(crate) fn corrected_tokens(&self) -> BTreeMap<String, u32> {
        let corrected = self.loaded.added.iter().filter(|(_, added)| added.is_corrected);
        corrected.map(|(&id, added)| (added.text.clone(), id)).collect()
    }

    /// The same files, read so that they give the ids that the first release gave.
    pub(crate) fn as_first_release(&self) -> Result<Self> {
        Ok(Self::load_file(self.name(), true)?.with_special_tokens_as_text(self.special_tokens_as_text))
    }

    /// The files that define it. `bytes` has none.
    pub(crate) fn files(&self) -> Option<&TokenizerFiles> {
        self.loaded.files.as_ref()
    }

    /// The text of each of its special tokens.
    pub(crate) fn special_texts(&self) -> impl Iterator<Item = &str> {
        self.loaded.added.values().filter(|added| added.is_special).map(|added| &*added.text)
    }

    fn is_bytes(&self) -> bool {
        self.digest() == "bytes"
    }

    fn error(&self, problem: String) -> Error {
        Error::Tokenizer { name: self.name().to_owned(), problem }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tokenizer").field(&self.name()).finish()
    }
}
