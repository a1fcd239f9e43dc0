//! Tokenizers: bytes, a `tokenizer.json`, or one from the Hugging Face hub.

mod cut;
#[cfg(feature = "tokenizers")]
mod engine;
#[cfg(feature = "tokenizers")]
mod file;
#[cfg(feature = "hub")]
mod hub;

use std::fmt;
use std::sync::Arc;

use shard_reader::internal::TokenizerId;

use crate::error::{Error, Result};

/// The `bytes` tokenizer's end of text.
const BYTES_EOS: u32 = 256;

/// Turns text into ids and back. Clones share the vocabulary.
#[derive(Clone)]
pub struct Tokenizer(Arc<Loaded>);

struct Loaded {
    identity: TokenizerId,
    vocab_size: u64,
    eos_id: Option<u32>,
    /// `None` for bytes.
    #[cfg(feature = "tokenizers")]
    engine: Option<engine::Engine>,
}

impl Tokenizer {
    /// Each byte of UTF-8 is its own id, and 256 ends a text.
    pub fn bytes() -> Self {
        let identity = TokenizerId { name: "bytes".into(), digest: "bytes".into() };
        Self(Arc::new(Loaded {
            identity,
            vocab_size: u64::from(BYTES_EOS) + 1,
            eos_id: Some(BYTES_EOS),
            #[cfg(feature = "tokenizers")]
            engine: None,
        }))
    }

    /// Loads `bytes`, a `tokenizer.json`, a folder that holds one, or a Hugging Face model by its
    /// name (`owner/model`, or `owner/model@revision`).
    pub fn load(spec: &str) -> Result<Self> {
        if spec == "bytes" {
            return Ok(Self::bytes());
        }
        #[cfg(feature = "tokenizers")]
        let loaded = file::load(spec);
        #[cfg(not(feature = "tokenizers"))]
        let loaded = Err("this program was built with no tokenizer but `bytes`".to_owned());
        match loaded {
            Ok(loaded) => Ok(Self(Arc::new(loaded))),
            Err(problem) => Err(Error::Tokenizer { name: spec.to_owned(), problem }),
        }
    }

    /// What it was loaded as.
    pub fn name(&self) -> &str {
        &self.0.identity.name
    }

    /// A digest of all that decides its ids, the same wherever it was loaded from.
    pub fn digest(&self) -> &str {
        &self.0.identity.digest
    }

    /// Its largest id, plus one.
    pub fn vocab_size(&self) -> u64 {
        self.0.vocab_size
    }

    /// Its end-of-text token, if its files tell.
    pub fn eos_id(&self) -> Option<u32> {
        self.0.eos_id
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
        if let Some(engine) = &self.0.engine {
            return engine.decode(ids).map_err(|problem| self.error(problem));
        }
        let texts = ids.split(|&id| id == BYTES_EOS).map(|run| {
            let bytes: Vec<u8> = run.iter().map(|&id| id as u8).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ok(texts.collect::<Vec<_>>().join("<|endoftext|>"))
    }

    pub(crate) fn identity(&self) -> &TokenizerId {
        &self.0.identity
    }

    pub(crate) fn encoder(&self) -> Encoder<'_> {
        Encoder {
            tokenizer: self,
            ids: Vec::new(),
            #[cfg(feature = "tokenizers")]
            session: self.0.engine.as_ref().map(engine::Engine::session),
        }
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

/// Gathers the ids of several texts in one buffer.
pub(crate) struct Encoder<'a> {
    #[cfg_attr(not(feature = "tokenizers"), allow(dead_code))]
    tokenizer: &'a Tokenizer,
    ids: Vec<u32>,
    #[cfg(feature = "tokenizers")]
    session: Option<engine::Session<'a>>,
}

impl Encoder<'_> {
    /// Adds the ids of `text` but for the first `skip`, and returns how many that is.
    pub fn push(&mut self, text: &str, skip: usize) -> Result<usize> {
        let before = self.ids.len();
        #[cfg(feature = "tokenizers")]
        if let Some(session) = &mut self.session {
            let ids = session.encode(text).map_err(|problem| self.tokenizer.error(problem))?;
            self.ids.extend_from_slice(ids.get(skip..).unwrap_or_default());
            return Ok(self.ids.len() - before);
        }
        self.ids.extend(text.bytes().skip(skip).map(u32::from));
        Ok(self.ids.len() - before)
    }

    pub fn finish(self) -> Vec<u32> {
        self.ids
    }
}
