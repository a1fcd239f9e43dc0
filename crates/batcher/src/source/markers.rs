//! Checks that a source's `eos_id` and `bos_id` can be what marks its documents.
//!
//! With a marker that never occurs, all the data is one document. That is easy to miss: nothing fails, and under
//! `long_documents = "truncate"` the run repeats a single row.

use shard_reader::internal::{Boundaries, Documents, Warnings};
use shard_reader::{Format, Source, SourceOptions};

use crate::error::{Error, Result};

/// How many tokens are searched for a marker. The longest books have half as many.
const SEARCHED: u64 = 4 << 20;

/// How a run uses one source's markers.
pub(super) struct MarkerUse {
    /// Whether the layout cuts the source into documents.
    pub cuts_documents: bool,
    /// Whether a setting needs the boundaries inside a sample.
    pub needs_boundaries: bool,
    pub vocab_size: Option<u64>,
    /// Whether the source is in the checkpoint. It has to go on as it began, so it is never refused.
    pub is_resumed: bool,
}

/// Checks the ids that `options` give. Those of a manifest are right.
pub(super) fn check(
    name: &str,
    source: &Source,
    options: &SourceOptions,
    usage: MarkerUse,
    warnings: &Warnings,
) -> Result<()> {
    let documents = Documents::of(source).filter(|_| usage.cuts_documents || usage.needs_boundaries);
    let markers =
        [("eos_id", options.eos_id.map(Boundaries::Eos)), ("bos_id", options.bos_id.map(Boundaries::Bos))];
    for (setting, marker) in markers {
        let Some(marker @ (Boundaries::Eos(id) | Boundaries::Bos(id))) = marker else { continue };
        let marked = documents.filter(|documents| documents.boundaries() == marker);
        // With no `eos_id`, `bos_id` is the last target of each document.
        let is_target = usage.cuts_documents && source.eos_id().is_none();
        let searched = source.token_count().min(SEARCHED);

        let cause = if let Some(limit) = exceeded_limit(id, source, usage.vocab_size) {
            let problem = format!("is {id}, which cannot fit {limit}; give the id of this data's tokenizer");
            if (marked.is_some() || is_target) && !usage.is_resumed {
                return Err(Error::of_source(name, setting, problem));
            }
            problem
        } else if let Some(documents) = marked
            && searched > 0
            && !documents.has_marker(0..searched)?
        {
            let which = if searched < source.token_count() { "first " } else { "" };
            format!(
                "is {id}, which is not among its {which}{searched} tokens, so they are all one document; give the \
                 id that separates the documents of this data"
            )
        } else {
            continue;
        };
        warnings.add("marker-not-found", format!("{setting} of source {name:?} {cause}"));
    }
    Ok(())
}

/// What keeps `id` from being a token of `source`, if anything does.
fn exceeded_limit(id: u64, source: &Source, vocab_size: Option<u64>) -> Option<String> {
    // Numbers in text have no type. They are cached in the narrowest one that holds them.
    let has_type = !matches!(source.format(), Format::Text | Format::Jsonl);
    if has_type && id > *source.dtype().value_range().end() as u64 {
        return Some(format!("{}, the type of its tokens", source.dtype()));
    }
    vocab_size.filter(|&size| id >= size).map(|size| format!("vocab_size {size}"))
}
