//! A worker's job: one chunk of input to tokens.

use shard_reader::internal::{DefaultMasks, IdLine, IdLines, PADDING, json_lines};

use crate::counts::Findings;
use crate::error::Result;
use crate::input::jsonl;
use crate::recipe::Recipe;
use crate::record::{Chunk, Encoded, Entry, JsonColumns, Texts, Tokens};
use crate::spelling::Spelling;
use crate::tokenizer::{Encoder, Tokenizer};

pub(crate) fn encode(
    chunk: Chunk,
    recipe: &Recipe,
    tokenizer: &Tokenizer,
    strip: bool,
) -> Result<(Encoded, Findings)> {
    let text_encoder = || TextEncoder::new(recipe, tokenizer, strip);
    match chunk {
        Chunk::Texts(texts) => text_encoder().texts(texts),
        Chunk::JsonLines { bytes, columns } => match &*columns {
            JsonColumns::Ids(parser) => {
                let has_ignored_mask =
                    !recipe.applies_default_masks && masks_more_than_labels(&bytes, parser);
                Ok((jsonl::ids(&bytes, parser), Findings { has_ignored_mask, ..Findings::default() }))
            }
            JsonColumns::Text { key, spelling, .. } => text_encoder().lines(&bytes, key, *spelling),
        },
        Chunk::Ids(encoded) => Ok((encoded, Findings::default())),
    }
}

/// Encodes the texts of one chunk, and notes the special tokens in them.
struct TextEncoder<'a> {
    encoder: Encoder<'a>,
    strip: bool,
    /// The text of the token that a document should start with.
    start: Option<&'a str>,
    /// The text of the token that the build adds after it.
    end: Option<&'a str>,
    findings: Findings,
}

impl<'a> TextEncoder<'a> {
    fn new(recipe: &Recipe, tokenizer: &'a Tokenizer, strip: bool) -> Self {
        let start = recipe.before.first().or(tokenizer.start_tokens().first());
        let [start, end] = [start, recipe.after.first()].map(|id| tokenizer.matched_text(*id?));
        Self { encoder: tokenizer.encoder(), strip, start, end, findings: Findings::default() }
    }

    fn texts(mut self, texts: Texts) -> Result<(Encoded, Findings)> {
        let Texts { text, mut entries, mut overlap, mut continues } = texts;
        let mut rest = text.as_str();
        for entry in &mut entries {
            let ends = matches!(entry, Entry::Document(_));
            let (Entry::Document(len) | Entry::Piece(len)) = entry else { continue };
            let piece;
            (piece, rest) = rest.split_at(*len);
            *len = self.push(piece, !continues, ends, std::mem::take(&mut overlap))?;
            continues = !ends;
        }
        Ok(self.finish(Encoded { entries, ..Encoded::default() }))
    }

    fn lines(mut self, bytes: &[u8], key: &str, spelling: Spelling) -> Result<(Encoded, Findings)> {
        let mut encoded = Encoded::default();
        for line in json_lines::lines(bytes) {
            encoded.lines += 1;
            let Some(line) = line else { continue };
            encoded.entries.push(match jsonl::text(line, key, spelling) {
                Ok(text) => Entry::Document(self.push(&text, true, true, 0)?),
                Err(problem) => Entry::Bad { number: encoded.lines, problem },
            });
        }
        Ok(self.finish(encoded))
    }

    /// Encodes a piece that `starts` or `ends` a document, or both or neither. See [`Encoder::push`].
    fn push(&mut self, piece: &str, starts: bool, ends: bool, skip: usize) -> Result<usize> {
        let trimmed = if starts { piece.trim_start() } else { piece };
        let trimmed = if ends { trimmed.trim_end() } else { trimmed };
        if starts && !trimmed.is_empty() {
            let has_start = self.start.is_some_and(|start| trimmed.starts_with(start));
            self.findings.has_start |= has_start;
            self.findings.lacks_start |= !has_start;
        }
        self.findings.has_end |= ends && self.end.is_some_and(|end| trimmed.ends_with(end));
        self.encoder.push(if self.strip { trimmed } else { piece }, skip)
    }

    fn finish(self, encoded: Encoded) -> (Encoded, Findings) {
        let Encoder { special_tokens, corrected_tokens, .. } = self.encoder;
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
