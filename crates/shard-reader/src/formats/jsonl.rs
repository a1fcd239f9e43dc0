//! JSON Lines, or one JSON array: one object after the other, whose list of ids is one document, unless it is packed.
//! It is decoded once into the cache.

use super::decode::{self, Sink};
use super::{Context, IdLine, IdLines, WantedColumns, packed_rows, stream};
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::text::json_lines;
use crate::types::{Error, Format, Result};

const MAX_LINE: usize = 256 << 20;

pub(super) fn describe(file: &OpenFile, context: &Context<'_>) -> Result<ShardSpec> {
    let wanted = WantedColumns::of(context);
    let (kept, keeps_rows_whole) = (wanted.into_owned(), context.keeps_rows_whole);
    decode::cached(file, Format::Jsonl, (wanted, keeps_rows_whole), context, move |file, sink| {
        parse(file, kept.wanted(), keeps_rows_whole, sink)
    })
}

fn parse(
    file: &OpenFile,
    wanted: WantedColumns<'_>,
    keeps_rows_whole: bool,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let mut input = stream::json_lines(file, Some(&sink.cache.progress))?;
    let (mut parser, mut number) = (None, 0);
    let mut values = IdLine::default();
    loop {
        let block = json_lines::read_block(&mut input, stream::CHUNK, MAX_LINE)
            .map_err(|cause| stream::failure(file, cause))?;
        for line in json_lines::lines(&block.bytes) {
            number += 1;
            let Some(line) = line else { continue };
            let bad_line =
                |problem| Error::line(file, number, format!("{problem}; correct or remove the line"));
            let parser = match &mut parser {
                Some(parser) => parser,
                none => {
                    let keys = json_lines::keys(line).map_err(bad_line)?;
                    none.insert(
                        IdLines::new(&keys, wanted).map_err(|problem| Error::unusable(file, problem))?,
                    )
                }
            };
            parser.parse(line, &mut values).map_err(bad_line)?;
            if parser.has_mask() {
                sink.default_masks = parser.default_masks();
                sink.mask(format_args!("{file}, line {number}"), parser.masks(&values), &values.ids)?;
            }
            if parser.has_lengths() && !keeps_rows_whole {
                let ends = packed_rows::document_ends(&values.lengths, values.ids.len());
                ends.map_err(|problem| bad_line(format!("it {problem}")))?
                    .try_for_each(|end| sink.end_document_after(end))?;
            } else {
                sink.end_document_after(values.ids.len() as u64)?;
            }
            sink.tokens(&values.ids)?;
        }
        if block.is_before_long_line {
            let problem = format!("is longer than the limit of {MAX_LINE} bytes; write one document a line");
            return Err(Error::line(file, number + 1, problem));
        } else if block.bytes.is_empty() {
            return Ok(());
        }
    }
}
