//! Runs a `tokenizer.json` on the parts of Hugging Face's `tokenizers`.
//!
//! The stages are chained here because the library's own chain cannot yet run a `Split` pattern that
//! it has no built-in grammar for, `ByteLevel`'s `add_prefix_space`, or a byte-level vocabulary that
//! lacks some bytes, as SmolLM's does.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use serde_json::Value;
use tk_encode::pipeline::{
    Model, PipelineModelScratch, PipelinePreTokenizer, PipelineToken, PipelineTokenizer, PreTokenizer,
    PreTokenizerScratch, Segment, Span, SpecialSegmentIterator, normalize_all,
};
use tk_encode::utils::byte_level::BYTES_CHAR_LOOKUP;

use crate::error::Result;

pub(super) struct Engine {
    parts: PipelineTokenizer,
    pre_tokenizer: PipelinePreTokenizer,
    adds_prefix_space: bool,
    /// Whether bytes are turned into the characters of the vocabulary here, and not by the model.
    spells_bytes: bool,
    /// Each holds a cache of words, which is most of the speed, so none is thrown away.
    idle: Mutex<Vec<Scratch>>,
}

struct Scratch {
    model: PipelineModelScratch,
    splitting: PreTokenizerScratch,
    words: Vec<Span>,
    spelt: String,
    tokens: Vec<PipelineToken>,
}

/// An engine with one thread's buffers.
pub(super) struct Session<'a> {
    engine: &'a Engine,
    scratch: Option<Scratch>,
}

impl Engine {
    pub fn new(mut config: Value) -> Result<Self, String> {
        // A file may carry a model's input length and template; documents are stored whole and bare.
        for key in ["truncation", "padding", "post_processor"] {
            config[key] = Value::Null;
        }
        let adds_prefix_space = take_prefix_space(&mut config["pre_tokenizer"]);
        avoid_inexact_grammars(&mut config["pre_tokenizer"]);
        catch_panic(|| tk_convert::canonicalize_value(&mut config))?;
        let spells_bytes = take_partial_alphabet(&mut config["model"]);
        let parts = catch_panic(|| tk_serialize::from_json(&config.to_string()))?;
        // Cloning is what compiles the patterns.
        let pre_tokenizer = catch_panic(|| Ok::<_, String>(parts.get_pre_tokenizer().clone()))?;
        Ok(Self { parts, pre_tokenizer, adds_prefix_space, spells_bytes, idle: Mutex::default() })
    }

    pub fn session(&self) -> Session<'_> {
        Session { engine: self, scratch: self.idle.lock().ok().and_then(|mut idle| idle.pop()) }
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, String> {
        catch_panic(|| self.parts.decode(ids, false))
    }

    /// Added tokens are matched twice: in the text as it is, and in what lies between, normalized.
    fn encode(&self, text: &str, scratch: &mut Scratch) -> tk_encode::Result<()> {
        let added = self.parts.get_added_vocabulary();
        for segment in SpecialSegmentIterator::new(text, added, false, false) {
            let normalized = match segment {
                Segment::SpecialToken(id) => {
                    scratch.tokens.push(id.into());
                    continue;
                }
                Segment::Text { text, input_offset } => {
                    normalize_all(self.parts.get_normalizers(), text, input_offset)?
                }
            };
            for segment in SpecialSegmentIterator::new(&normalized, added, true, false) {
                match segment {
                    Segment::SpecialToken(id) => scratch.tokens.push(id.into()),
                    Segment::Text { text, .. } => self.encode_plain(text, scratch)?,
                }
            }
        }
        Ok(())
    }

    fn encode_plain(&self, text: &str, scratch: &mut Scratch) -> tk_encode::Result<()> {
        let text: Cow<'_, str> = if self.adds_prefix_space && !text.starts_with(' ') {
            format!(" {text}").into()
        } else {
            text.into()
        };
        // The library's spans are 32-bit, and it slices by them unchecked. Spelling may double a text.
        if text.len() >= 1 << 31 {
            return Err("a document is past the limit of 2 GiB".into());
        }
        scratch.words.clear();
        self.pre_tokenizer.pre_tokenize(&text, &mut scratch.splitting, &mut scratch.words)?;
        scratch.tokens.reserve(scratch.words.len());
        let mut text = &*text;
        if self.spells_bytes {
            let (alphabet, spelt) = (&*BYTES_CHAR_LOOKUP, &mut scratch.spelt);
            spelt.clear();
            for word in &mut scratch.words {
                let start = spelt.len() as u32;
                spelt.extend(text.as_bytes()[word.range()].iter().map(|&byte| alphabet[usize::from(byte)]));
                *word = Span { start, end: spelt.len() as u32 };
            }
            text = spelt;
        }
        self.parts.get_model().tokenize_spans(text, &scratch.words, &mut scratch.model, &mut scratch.tokens)
    }
}

impl Session<'_> {
    pub fn encode(&mut self, text: &str) -> Result<&[u32], String> {
        let engine = self.engine;
        let scratch = self.scratch.get_or_insert_with(|| {
            let (splitting, words, spelt, tokens) = Default::default();
            Scratch { model: engine.parts.get_model().init_scratch(), splitting, words, spelt, tokens }
        });
        scratch.tokens.clear();
        catch_panic(|| engine.encode(text, scratch))?;
        Ok(PipelineToken::cast_slice(&scratch.tokens))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Ok(mut idle) = self.engine.idle.lock() {
            idle.extend(self.scratch.take());
        }
    }
}

/// The library trusts its tables, so a file that is valid JSON but makes no sense can panic it.
fn catch_panic<T, E: ToString>(run: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(run)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("the tokenizer engine failed; is the file damaged?".into()),
    }
}

/// Switches off a lone `ByteLevel`'s `add_prefix_space`, and says whether it was on.
fn take_prefix_space(step: &mut Value) -> bool {
    let is_on = step["type"] == "ByteLevel" && step["add_prefix_space"] == true;
    if is_on {
        step["add_prefix_space"] = false.into();
    }
    is_on
}

/// Makes a byte-level model that lacks some bytes a model of characters, and says whether it did.
fn take_partial_alphabet(model: &mut Value) -> bool {
    let lacks = |character: &char| model["vocab"][character.to_string()].is_null();
    let is_partial = model["byte_level"] == true && BYTES_CHAR_LOOKUP.iter().any(lacks);
    if is_partial {
        model["byte_level"] = false.into();
    }
    is_partial
}

/// The library takes Llama 3's pattern with another rule for digits for Llama 3's own. In a group, the
/// pattern goes to the regex engine instead.
fn avoid_inexact_grammars(step: &mut Value) {
    if let Some(Value::String(pattern)) = step.pointer_mut("/pattern/Regex")
        && [r"|\p{N}{1,2}|", r"|\p{N}+|"].iter().any(|digits| pattern.contains(digits))
    {
        *pattern = format!("(?:{pattern})");
    }
    if let Some(Value::Array(steps)) = step.get_mut("pretokenizers") {
        steps.iter_mut().for_each(avoid_inexact_grammars);
    }
}
