//! The warnings about a build as a whole: what it trains on, and how it fits the shards that it joins.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use shard_reader::internal::Warnings;
use shard_reader::manifest::ShardEntry;

use super::Publication;
use crate::error::list;
use crate::spelling::Spelling;
use crate::staging::StagedBuild;

/// Shorter shards may be equal by chance, such as two that hold only an end token.
const TELLING_TOKENS: u64 = 1024;

impl Publication {
    pub(super) fn add_warnings(&self, out: &Path, spelling: Spelling, warnings: &Warnings) {
        let (out, counts) = (out.display(), self.counts);
        // Documents of one token have no target by themselves, but they do once they are packed.
        if counts.targets.is_some_and(|targets| targets.count == 0) && counts.tokens > counts.documents {
            let (mask, row_len) = (spelling.name("mask"), spelling.name("row_len"));
            let message = format!(
                "{out}: no token is trained on, because every target is masked or padding; check {mask}, and that \
                 {row_len} does not cut the answers off"
            );
            warnings.add("nothing-trained", message);
        }

        let (old, new) = self.manifest.shards.split_at(self.earlier_shards());
        let key = |shard: &ShardEntry| (shard.tokens, shard.checksum.0);
        let by_content: HashMap<_, _> = old.iter().rev().map(|shard| (key(shard), &shard.file)).collect();
        let repeats: Vec<_> =
            new.iter().filter_map(|shard| Some((shard, by_content.get(&key(shard))?))).collect();
        if let Some((first, original)) = repeats.first()
            && (repeats.len() == new.len() || repeats.iter().any(|(shard, _)| shard.tokens >= TELLING_TOKENS))
        {
            let message = format!(
                "{out}: this input was already in the dataset, and is now in it twice ({} repeats {original}); unless \
                 that is meant, build it anew, or give the loader's `exclude` {}",
                first.file,
                list(repeats.iter().map(|(shard, _)| &shard.file))
            );
            warnings.add("appended-twice", message);
        }

        let has_masks = |shards: &[ShardEntry]| shards.iter().any(|shard| shard.mask.is_some());
        let all_old_have_masks = old.iter().all(|shard| shard.mask.is_some());
        if !old.is_empty() && if has_masks(new) { !has_masks(old) } else { all_old_have_masks } {
            let (with, without) = if has_masks(new) { ("new", "earlier") } else { ("earlier", "new") };
            let message = format!(
                "{out}: the {with} shards have a loss mask and the {without} ones have none, so all the tokens of the \
                 {without} ones are trained on; if those hold prompts or padding, build them again with a mask"
            );
            warnings.add("mask-differs", message);
        }
    }
}

/// Warns if the shards of one dataset were built with different `added_tokens`, and some text holds such a token.
pub(super) fn check_added_tokens(
    out: &Path,
    each: &[&BTreeMap<String, u32>],
    found: u64,
    warnings: &Warnings,
) {
    let is_shared = |&(text, id): &(&String, &u32)| each.iter().all(|tokens| tokens.get(text) == Some(id));
    let differing: BTreeMap<_, _> =
        each.iter().copied().flatten().filter(|token| !is_shared(token)).collect();
    if found > 0 && !differing.is_empty() {
        let message = format!(
            "{}: some of its shards were built before the added tokens {} were matched as in transformers, so a text \
             that holds one has other ids there than in the new shards; build those shards again",
            out.display(),
            list(differing.keys().map(|text| format!("{text:?}")))
        );
        warnings.add("tokenizer-changed", message);
    }
}

/// Warns if a default mask hides tokens in some parts, while the first release began others without it.
pub(super) fn check_masks_of_parts(out: &Path, parts: &[StagedBuild], warnings: &Warnings) {
    let stores_mask = |part: &StagedBuild| part.shards().any(|shard| shard.entry.mask.is_some());
    let without: Vec<_> =
        (1..).zip(parts).filter(|(_, part)| !part.header.recipe.applies_default_masks).collect();
    if !without.is_empty()
        && parts.iter().any(|part| part.header.recipe.mask_is_optional && stores_mask(part))
    {
        let message = format!(
            "{}: an earlier release began the parts {} without the loss mask that the others apply, so all their \
             tokens are trained on; build the dataset again",
            out.display(),
            list(without.iter().map(|(number, _)| number))
        );
        warnings.add("mask-ignored", message);
    }
}
