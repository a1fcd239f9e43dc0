//! A worker's job: one chunk of input to tokens.

use shard_reader::internal::json_lines;

use crate::error::Result;
use crate::input::jsonl;
use crate::record::{Chunk, Encoded, Entry, JsonColumns, Texts, Tokens};
use crate::spelling::Spelling;
use crate::tokenizer::{Encoder, Tokenizer};

pub(crate) fn encode(chunk: Chunk, tokenizer: &Tokenizer, strip: bool) -> Result<Encoded> {
    match chunk {
        Chunk::Texts(texts) => encode_texts(texts, tokenizer.encoder(), strip),
        Chunk::JsonLines { bytes, columns } => match &*columns {
            JsonColumns::Ids(parser) => Ok(jsonl::ids(&bytes, parser)),
            JsonColumns::Text { key, spelling, .. } => {
                encode_lines(&bytes, key, *spelling, tokenizer.encoder(), strip)
            }
        },
        Chunk::Ids(encoded) => Ok(encoded),
    }
}

fn encode_texts(texts: Texts, mut encoder: Encoder<'_>, strip: bool) -> Result<Encoded> {
    let Texts { text, mut entries, mut overlap, mut continues } = texts;
    let mut rest = text.as_str();
    for entry in &mut entries {
        let ends = matches!(entry, Entry::Document(_));
        let (Entry::Document(len) | Entry::Piece(len)) = entry else { continue };
        let mut piece;
        (piece, rest) = rest.split_at(*len);
        if strip && !continues {
            piece = piece.trim_start();
        }
        if strip && ends {
            piece = piece.trim_end();
        }
        *len = encoder.push(piece, std::mem::take(&mut overlap))?;
        continues = !ends;
    }
    Ok(Encoded { tokens: Tokens::Narrow(encoder.finish()), entries, ..Encoded::default() })
}

fn encode_lines(
    bytes: &[u8],
    key: &str,
    spelling: Spelling,
    mut encoder: Encoder<'_>,
    strip: bool,
) -> Result<Encoded> {
    let mut encoded = Encoded::default();
    for line in json_lines::lines(bytes) {
        encoded.lines += 1;
        let Some(line) = line else { continue };
        encoded.entries.push(match jsonl::text(line, key, spelling) {
            Ok(text) => Entry::Document(encoder.push(if strip { text.trim() } else { &text }, 0)?),
            Err(problem) => Entry::Bad { number: encoded.lines, problem },
        });
    }
    encoded.tokens = Tokens::Narrow(encoder.finish());
    Ok(encoded)
}
