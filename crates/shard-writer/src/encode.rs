//! A worker's job: one chunk of input to tokens.

use std::ops::Range;

use shard_reader::internal::{DefaultMasks, IdLine, IdLines, PADDING, json_lines};

use crate::chat::Chat;
use crate::counts::Findings;
use crate::error::Result;
use crate::input::jsonl;
use crate::options::BuildOptions;
use crate::recipe::Recipe;
use crate::record::{Chunk, Encoded, Entry, JsonColumns, RecordOrigin, Texts, Tokens};
use crate::report::TextPart;
use crate::tokenizer::{ESCAPE, Encoder, Tokenizer};

/// All that decides what a chunk is encoded to.
#[derive(Clone, Copy)]
pub(crate) struct Encoding<'a> {
    pub recipe: &'a Recipe,
    pub options: &'a BuildOptions,
    pub tokenizer: &'a Tokenizer,
    pub chat: Option<&'a Chat>,
}

/// A record that is done, or what is wrong with it.
type Outcome = Result<(), String>;

impl Encoding<'_> {
    pub fn encode(self, chunk: Chunk) -> Result<(Encoded, Findings)> {
        let (bytes, columns) = match chunk {
            Chunk::Texts(texts) => return TextEncoder::new(self).texts(texts),
            Chunk::Ids(encoded) => return Ok((encoded, Findings::default())),
            Chunk::JsonLines { bytes, columns } => (bytes, columns),
        };
        if let JsonColumns::Ids(parser) = &*columns {
            let has_ignored_mask =
                !self.recipe.applies_default_masks && masks_more_than_labels(&bytes, parser);
            let mut values = IdLine::default();
            let encoded = self.lines(&bytes, &mut |line, encoded| {
                let parsed = parser.parse(line, &mut values);
                Ok(parsed.and_then(|()| encoded.push_ids(&values.ids, parser.masks(&values))))
            })?;
            return Ok((encoded, Findings { has_ignored_mask, ..Findings::default() }));
        }
        let mut encoder = TextEncoder::new(self);
        let encoded = self.lines(&bytes, &mut |line, encoded| match (&*columns, self.chat) {
            (JsonColumns::Text { key, spelling, .. }, _) => {
                let text = jsonl::text(line, key, *spelling);
                text.map_or_else(|problem| Ok(Err(problem)), |text| encoder.document(&text, encoded).map(Ok))
            }
            (_, Some(chat)) => encoder.chat(chat, line, encoded),
            _ => encoder.completion(line, encoded),
        })?;
        Ok(encoder.finish(encoded))
    }

    /// Has `add` add the document of each line, and notes its origin.
    fn lines(
        self,
        bytes: &[u8],
        add: &mut dyn FnMut(&[u8], &mut Encoded) -> Result<Outcome>,
    ) -> Result<Encoded> {
        let mut encoded = Encoded::default();
        for line in json_lines::lines(bytes) {
            encoded.lines += 1;
            let Some(line) = line else { continue };
            let number = encoded.lines;
            match add(line, &mut encoded)? {
                Ok(()) => {
                    encoded.origins.push(RecordOrigin::new(number, jsonl::kept(line, &self.options.keep)))
                }
                Err(problem) => encoded.entries.push(Entry::Bad { number, problem }),
            }
        }
        Ok(encoded)
    }
}

/// Encodes the texts of one chunk, and notes the special tokens in them.
struct TextEncoder<'a> {
    encoder: Encoder<'a>,
    encoding: Encoding<'a>,
    /// The text of the token that a document should start with.
    start: Option<&'a str>,
    /// The text of the token that the build adds after it.
    end: Option<&'a str>,
    findings: Findings,
}

impl<'a> TextEncoder<'a> {
    fn new(encoding: Encoding<'a>) -> Self {
        let Encoding { recipe, tokenizer, .. } = encoding;
        let start = recipe.before.first().or(tokenizer.start_tokens().first());
        let [start, end] = [start, recipe.after.first()].map(|id| tokenizer.matched_text(*id?));
        Self { encoder: tokenizer.encoder(), encoding, start, end, findings: Findings::default() }
    }

    fn texts(mut self, texts: Texts) -> Result<(Encoded, Findings)> {
        let Texts { text, mut entries, origins, mut overlap, mut continues } = texts;
        let mut rest = text.as_str();
        for entry in &mut entries {
            let ends = matches!(entry, Entry::Document(_));
            let (Entry::Document(len) | Entry::Piece(len)) = entry else { continue };
            let piece;
            (piece, rest) = rest.split_at(*len);
            *len = self.push(piece, !continues, ends, std::mem::take(&mut overlap))?;
            continues = !ends;
        }
        Ok(self.finish(Encoded { entries, origins, ..Encoded::default() }))
    }

    fn document(&mut self, text: &str, encoded: &mut Encoded) -> Result<()> {
        self.push(text, true, true, 0).map(|len| encoded.entries.push(Entry::Document(len)))
    }

    fn chat(&mut self, chat: &Chat, line: &[u8], encoded: &mut Encoded) -> Result<Outcome> {
        match chat.render(line) {
            Ok(rendered) => {
                self.findings = self.findings.plus(rendered.findings);
                self.masked(&rendered.text, &rendered.trained, encoded).map(Ok)
            }
            Err(problem) => Ok(Err(problem)),
        }
    }

    fn completion(&mut self, line: &[u8], encoded: &mut Encoded) -> Result<Outcome> {
        let text = |key| jsonl::text(line, key, self.encoding.options.spelling);
        let (prompt, completion) = match text("prompt").and_then(|prompt| Ok((prompt, text("completion")?))) {
            Ok(texts) => texts,
            Err(problem) => return Ok(Err(problem)),
        };
        let strips = self.encoding.options.strip;
        let (prompt, completion) =
            if strips { (prompt.trim_start(), completion.trim_end()) } else { (&*prompt, &*completion) };
        let text = [prompt, completion].concat();
        self.note_special_tokens(&text, true, true);
        self.masked(&text, std::slice::from_ref(&(prompt.len()..text.len())), encoded).map(Ok)
    }

    /// Adds a document of which only the tokens that overlap `trained` are trained on, unless the build has no mask.
    fn masked(&mut self, text: &str, trained: &[Range<usize>], encoded: &mut Encoded) -> Result<()> {
        let (whole, is_masked) = (0..text.len(), self.encoding.recipe.masked);
        let trained = if is_masked { trained } else { std::slice::from_ref(&whole) };
        let is_chat = self.encoding.chat.is_some();
        let flags = self.encoder.push_with_spans(text, trained, is_chat)?;
        encoded.entries.push(Entry::Document(flags.len()));
        if is_masked {
            encoded.mask.extend(flags);
        }
        if encoded.example.is_empty() {
            let edges = [0]
                .into_iter()
                .chain(trained.iter().flat_map(|span| [span.start, span.end]))
                .chain([text.len()]);
            let edges: Vec<_> = edges.collect();
            let parts = edges
                .array_windows()
                .zip([false, true].into_iter().cycle())
                .filter(|([start, end], _)| start < end);
            let part = |(&[start, end], trained): (&[usize; 2], _)| TextPart {
                text: text[start..end].replace(ESCAPE, ""),
                trained,
            };
            encoded.example = parts.map(part).collect();
        }
        Ok(())
    }

    /// Encodes a piece that `starts` or `ends` a document, or both or neither. See [`Encoder::push`].
    fn push(&mut self, piece: &str, starts: bool, ends: bool, skip: usize) -> Result<usize> {
        let trimmed = self.note_special_tokens(piece, starts, ends);
        self.encoder.push(if self.encoding.options.strip { trimmed } else { piece }, skip)
    }

    /// Notes whether a piece spells out the start or the end token, and returns it without white space at a document's ends.
    fn note_special_tokens<'t>(&mut self, piece: &'t str, starts: bool, ends: bool) -> &'t str {
        let trimmed = if starts { piece.trim_start() } else { piece };
        let trimmed = if ends { trimmed.trim_end() } else { trimmed };
        if starts && !trimmed.is_empty() {
            let has_start = self.start.is_some_and(|start| trimmed.starts_with(start));
            self.findings.has_start |= has_start;
            self.findings.lacks_start |= !has_start;
        }
        self.findings.has_end |= ends && self.end.is_some_and(|end| trimmed.ends_with(end));
        trimmed
    }

    fn finish(self, encoded: Encoded) -> (Encoded, Findings) {
        let Encoder { special_tokens, corrected_tokens, .. } = self.encoder;
        // Most of the special tokens in a chat are its template's.
        let special_tokens =
            if self.encoding.chat.is_some() { self.findings.special_tokens } else { special_tokens };
        let findings = Findings { special_tokens, corrected_tokens, ..self.findings };
        (Encoded { tokens: Tokens::Narrow(self.encoder.finish()), ..encoded }, findings)
    }
}

/// Whether the lines have `labels`, and another mask that hides a token which those do not.
fn masks_more_than_labels(bytes: &[u8], parser: &IdLines) -> bool {
    let (masks, mut line) = (parser.default_masks(), IdLine::default());
    let has_both = !masks.are_optional() && !masks.without(DefaultMasks::LABELS).is_empty();
    has_both
        && json_lines::lines(bytes).flatten().any(|text| {
            let is_sound = parser.parse(text, &mut line).is_ok();
            let mut masks = parser.masks(&line).map(|(_, values)| values);
            let labels = masks.next().unwrap_or_default();
            is_sound
                && masks.any(|flags| {
                    flags.iter().zip(labels).any(|(&flag, &label)| flag <= 0 && label != PADDING)
                })
        })
}
