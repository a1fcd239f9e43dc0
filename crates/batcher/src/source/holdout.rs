//! Finds where a source's training data ends and its holdout begins.

use std::ops::Range;

use shard_reader::internal::{Boundaries, Documents, Scratch};
use shard_reader::{Holdout, ShardInfo, Source};

use crate::error::{Error, Result};
use crate::settings::Layout;
use crate::source::SourceRecord;

/// How many tokens are searched for the start of a document at a time.
const WINDOW: u64 = 64 << 10;

/// The first token of the holdout of the source called `name`. `saved` is its record, if this resumes its training.
pub(super) fn start(
    name: &str,
    source: &Source,
    holdout: Holdout,
    layout: Layout,
    saved: Option<&SourceRecord>,
) -> Result<u64> {
    let range = source.range();
    let wanted = range.start + holdout.tokens_before(range.end - range.start);
    let start = match (Documents::of(source).filter(|_| layout != Layout::Rows), source.row_len()) {
        (Some(documents), _) => match saved.and_then(|saved| unreadable_start(source, saved, wanted)) {
            Some(start) => start,
            None if wanted == range.end => wanted,
            None => last_document_start(source, documents, range.start..wanted + 1)?,
        },
        (None, Some(row_len)) => wanted - wanted % row_len,
        (None, None) => wanted,
    };
    if start > range.start || range.is_empty() {
        return Ok(start.max(range.start));
    }
    let moved =
        if wanted > range.start { " once it is moved back to the start of a document or row" } else { "" };
    let problem = format!(
        "is {holdout}, which{moved} leaves none of its {} tokens for training; lower it, or set it to 0 for this source",
        range.end - range.start
    );
    Err(Error::of_source(name, "holdout", problem))
}

/// The last token among `tokens` that starts a document, or else their first.
fn last_document_start(source: &Source, documents: Documents<'_>, mut tokens: Range<u64>) -> Result<u64> {
    let (mut starts, mut values) = (Vec::new(), Vec::new());
    while tokens.end > tokens.start + 1 {
        let window = tokens.end.saturating_sub(WINDOW).max(tokens.start + 1)..tokens.end;
        match documents.boundaries() {
            Boundaries::Index => {
                documents.indexed_starts(window.clone(), &mut starts, &mut Scratch::default())?
            }
            boundaries => {
                values.resize((window.end - window.start + 1) as usize, 0);
                source.read(window.start - 1, &mut values)?;
                let pairs = window.clone().zip(values.array_windows());
                let found =
                    pairs.filter(|&(_, &[previous, token])| boundaries.starts_document(previous, token));
                starts.extend(found.map(|(start, _)| start));
            }
        }
        if let Some(&start) = starts.last() {
            return Ok(start);
        }
        tokens.end = window.start;
    }
    Ok(tokens.start)
}

/// Where the holdout started in the checkpoint, if an excluded shard keeps us from finding that again.
fn unreadable_start(source: &Source, saved: &SourceRecord, wanted: u64) -> Option<u64> {
    let last = saved.shards.last()?;
    let start = source.shards().iter().find(|shard| shard.name() == last.name)?.start()
        + last.offset
        + last.used_tokens;
    let is_in_the_way = |shard: &ShardInfo| {
        shard.is_excluded() && shard.start() <= wanted && start <= shard.start() + shard.token_count()
    };
    (start <= wanted && source.shards().iter().any(is_in_the_way)).then_some(start)
}
