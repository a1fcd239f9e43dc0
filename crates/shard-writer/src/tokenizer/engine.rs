//! Runs a `tokenizer.json` on the parts of Hugging Face's `tokenizers`.
//!
//! The stages are chained here because the library's own chain cannot yet run a `Split` pattern that
//! it has no built-in grammar for, `ByteLevel`'s `add_prefix_space`, steps after `ByteLevel`, as
//! Falcon has, or a byte-level vocabulary that lacks some bytes, as SmolLM's does. It also runs
//! `Metaspace` too early.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use serde_json::{Value, json};
use tk_encode::pipeline::{
    Model, PipelineModelScratch, PipelineNormalizer, PipelinePreTokenizer, PipelineTokenizer, PreTokenizer,
    PreTokenizerScratch, Segment, Span, normalize_all,
};
use tk_encode::utils::byte_level::BYTES_CHAR_LOOKUP;

use super::encoder::{Anchor, ESCAPE, Matching};
use super::single_words::SingleWords;
use super::word_cache::{self, WordCache};
use crate::error::Result;

pub(super) struct Engine {
    parts: PipelineTokenizer,
    single_words: SingleWords,
    pre_tokenizer: PipelinePreTokenizer,
    /// The steps after `ByteLevel`, which split the words further once their bytes are spelt as characters.
    later_steps: Option<PipelinePreTokenizer>,
    /// How many of the normalizers run before the normalized added tokens are matched. The library makes a
    /// normalizer of `Metaspace`, but that is a pre-tokenizer, and belongs after them.
    early_normalizers: usize,
    adds_prefix_space: bool,
    /// Whether bytes are turned into the characters of the vocabulary here, and not by the model.
    spells_bytes: bool,
    /// The library leaves a BPE model's `end_of_word_suffix` off each word of one character.
    has_word_suffix: bool,
    /// Each holds a cache of words, so none is thrown away.
    idle: Mutex<Vec<Scratch>>,
}

struct Scratch {
    model: PipelineModelScratch,
    splitting: PreTokenizerScratch,
    words: Vec<Span>,
    cache: WordCache,
    spelt: String,
    tokens: Vec<u32>,
    /// Where in `tokens` an added token was matched.
    matched: Vec<usize>,
    anchors: Vec<Anchor>,
}

impl Scratch {
    fn new(engine: &Engine) -> Result<Self, String> {
        let cache = WordCache::new(word_cache::SLOTS).map_err(|error| {
            format!("there is no memory for a thread's cache of words ({error}); use fewer threads")
        })?;
        let (splitting, words, spelt, tokens, matched, anchors) = Default::default();
        Ok(Self {
            model: engine.parts.get_model().init_scratch(),
            splitting,
            words,
            cache,
            spelt,
            tokens,
            matched,
            anchors,
        })
    }

    fn push_matched(&mut self, id: u32) {
        self.matched.push(self.tokens.len());
        self.tokens.push(id);
    }

    /// Notes that the tokens so far are exactly those of the text before `offset`.
    fn anchor(&mut self, offset: usize) {
        self.anchors.push(Anchor { offset, token: self.tokens.len() });
    }
}

/// What a text was encoded to.
pub(super) struct Encoding<'a> {
    pub ids: &'a [u32],
    /// The places among them of the added tokens that it spells out.
    pub matched: &'a [usize],
    /// In rising order, from the text's start.
    pub anchors: &'a [Anchor],
}

/// An engine with one thread's buffers.
pub(super) struct Session<'a> {
    engine: &'a Engine,
    scratch: Option<Scratch>,
}

impl Engine {
    pub fn new(mut config: Value, as_first_release: bool) -> Result<Self, String> {
        // A file may carry a model's input length and template; documents are stored whole and bare.
        for key in ["truncation", "padding", "post_processor"] {
            config[key] = Value::Null;
        }
        let single_words = if as_first_release {
            SingleWords::default()
        } else {
            SingleWords::take(&mut config["added_tokens"])
        };
        let adds_prefix_space = take_prefix_space(&mut config["pre_tokenizer"]);
        avoid_inexact_grammars(&mut config["pre_tokenizer"]);
        let later_steps = take_later_steps(&mut config["pre_tokenizer"]).map(compile_steps).transpose()?;
        catch_panic(|| tk_convert::canonicalize_value(&mut config))?;
        let spells_bytes = later_steps.is_some() || has_partial_alphabet(&config["model"]);
        if spells_bytes {
            config["model"]["byte_level"] = false.into();
        }
        let (parts, pre_tokenizer) = compile(&config)?;
        let mut engine = Self {
            early_normalizers: parts.get_normalizers().len(),
            parts,
            single_words,
            pre_tokenizer,
            later_steps,
            adds_prefix_space,
            spells_bytes,
            has_word_suffix: config["model"]["end_of_word_suffix"]
                .as_str()
                .is_some_and(|suffix| !suffix.is_empty()),
            idle: Mutex::default(),
        };
        engine.early_normalizers -= usize::from(engine.has_metaspace() && !as_first_release);
        Ok(engine)
    }

    pub fn has_metaspace(&self) -> bool {
        matches!(self.parts.get_normalizers().last(), Some(PipelineNormalizer::Metaspace(_)))
    }

    pub fn session(&self) -> Session<'_> {
        Session { engine: self, scratch: self.idle.lock().ok().and_then(|mut idle| idle.pop()) }
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, String> {
        catch_panic(|| self.parts.decode(ids, false))
    }

    /// Added tokens are matched twice: in the text as it is, and in what lies between, normalized.
    fn encode(
        &self,
        text: &str,
        offset: usize,
        matching: Matching,
        scratch: &mut Scratch,
    ) -> tk_encode::Result<()> {
        if self.has_word_suffix {
            return Err(
                "its model has an end_of_word_suffix, for which tokenfeed cannot give the right ids; \
                        tokenize the text with transformers, and build from the ids"
                    .into(),
            );
        }
        let added = self.parts.get_added_vocabulary();
        let (early, late) = self.parts.get_normalizers().split_at(self.early_normalizers);
        let special_as_text = matching == Matching::NoSpecialTokens;
        for segment in self.single_words.matcher(added, text).segments(false, special_as_text) {
            let (plain, start) = match segment {
                Segment::SpecialToken(id) => {
                    scratch.push_matched(id);
                    continue;
                }
                Segment::Text { text, input_offset } => (text, offset + input_offset),
            };
            scratch.anchor(start);
            let normalized = normalize_all(early, plain, start)?;
            let mut keeps_offsets = None;
            for segment in self.single_words.matcher(added, &normalized).segments(true, special_as_text) {
                match segment {
                    Segment::SpecialToken(id) => scratch.push_matched(id),
                    Segment::Text { text, input_offset } => {
                        if input_offset > 0 && *keeps_offsets.get_or_insert_with(|| *normalized == *plain) {
                            scratch.anchor(start + input_offset);
                        }
                        let mut text = normalize_all(late, text, start + input_offset)?;
                        if matching == Matching::Unescaped && text.contains(ESCAPE) {
                            text = text.replace(ESCAPE, "").into();
                        }
                        self.encode_plain(&text, scratch)?;
                    }
                }
            }
            scratch.anchor(start + plain.len());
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
        if let Some(steps) = &self.later_steps {
            let mut pieces = Vec::new();
            for word in std::mem::take(&mut scratch.words) {
                steps.pre_tokenize(&text[word.range()], &mut scratch.splitting, &mut pieces)?;
                let in_text =
                    |piece: Span| Span { start: word.start + piece.start, end: word.start + piece.end };
                scratch.words.extend(pieces.drain(..).map(in_text));
            }
        }
        scratch.cache.encode(text, &scratch.words, &mut scratch.tokens, |word, ids| {
            self.parts.get_model().tokenize_pipeline(word, &mut scratch.model, ids)
        })
    }
}

impl Session<'_> {
    /// Encodes `text`, which begins at the byte `offset` of its document.
    pub fn encode(&mut self, text: &str, offset: usize, matching: Matching) -> Result<Encoding<'_>, String> {
        let engine = self.engine;
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            unset => unset.insert(Scratch::new(engine)?),
        };
        scratch.tokens.clear();
        scratch.matched.clear();
        scratch.anchors.clear();
        scratch.anchor(offset);
        catch_panic(|| engine.encode(text, offset, matching, scratch))?;
        Ok(Encoding { ids: &scratch.tokens, matched: &scratch.matched, anchors: &scratch.anchors })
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

/// Loads a file in the library's own format, and gives its pre-tokenizer ready to run.
fn compile(config: &Value) -> Result<(PipelineTokenizer, PipelinePreTokenizer), String> {
    let parts = catch_panic(|| tk_serialize::from_json(&config.to_string()))?;
    // Cloning is what compiles the patterns.
    let pre_tokenizer = catch_panic(|| Ok::<_, String>(parts.get_pre_tokenizer().clone()))?;
    Ok((parts, pre_tokenizer))
}

/// The library reads pre-tokenizers only as part of a whole file.
fn compile_steps(steps: Vec<Value>) -> Result<PipelinePreTokenizer, String> {
    let model = json!({"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"});
    let pre_tokenizer = json!({"type": "Sequence", "pretokenizers": steps});
    Ok(compile(&json!({"version": "2.0", "pre_tokenizer": pre_tokenizer, "model": model}))?.1)
}

/// Switches off the `add_prefix_space` of a `ByteLevel` that is the first step, and says whether it was on.
fn take_prefix_space(step: &mut Value) -> bool {
    if let Some(first) = step.pointer_mut("/pretokenizers/0") {
        return take_prefix_space(first);
    }
    let is_on = step["type"] == "ByteLevel" && step["add_prefix_space"] == true;
    if is_on {
        step["add_prefix_space"] = false.into();
    }
    is_on
}

/// Takes the steps that follow `ByteLevel` out of a sequence, if there are any.
fn take_later_steps(sequence: &mut Value) -> Option<Vec<Value>> {
    let steps = sequence.get_mut("pretokenizers")?.as_array_mut()?;
    let byte_level = steps.iter().position(|step| step["type"] == "ByteLevel")?;
    Some(steps.split_off(byte_level + 1)).filter(|later| !later.is_empty())
}

/// Whether a byte-level model lacks some bytes.
fn has_partial_alphabet(model: &Value) -> bool {
    let lacks = |character: &char| model["vocab"][character.to_string()].is_null();
    model["byte_level"] == true && BYTES_CHAR_LOOKUP.iter().any(lacks)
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
