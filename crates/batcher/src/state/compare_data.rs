//! Compares the open sources with those that a checkpoint was taken on.

use std::sync::Arc;

use shard_reader::internal::fingerprint_of_ones;

use crate::error::{Error, Result};
use crate::source::{SampledSource, ShardRecord, SourceRecord};
use crate::timeline::Period;

/// An excluded shard is never opened, so its fingerprints are copied from the checkpoint.
pub(super) fn restore_excluded_fingerprints(saved: &SourceRecord, source: &mut SampledSource) {
    for number in source.live_data().excluded.clone() {
        let shard = &mut Arc::make_mut(&mut source.record.shards)[number as usize];
        if let Some(saved) = saved.shards.get(number as usize).filter(|saved| saved.name == shard.name) {
            shard.fingerprint = saved.fingerprint;
            shard.mask_fingerprint = saved.mask_fingerprint;
            shard.evidence = saved.evidence;
            source.record.settings.has_mask |= saved.mask_fingerprint.is_some();
        }
    }
}

/// Refuses a source whose tokens, mask or documents are not the saved ones.
pub(super) fn check_same_data(was: &SourceRecord, now: &SourceRecord) -> Result<()> {
    let Some(difference) = data_difference(was, now) else { return Ok(()) };
    Err(Error::resume(format!(
        "source {:?} is not the data that it was taken on: {difference}; restore the data, its range and its holdout (to \
         use data that was appended, limit this source to its old length with range, and add the new data as \
         another source)",
        now.name
    )))
}

/// Refuses a `new` source that has the data of a `removed` one. It would start again from its first epoch.
pub(super) fn check_not_renamed(new: &SourceRecord, removed: &[&SourceRecord]) -> Result<()> {
    let Some(old) = removed.iter().find(|old| have_same_tokens(&old.shards, &new.shards)) else {
        return Ok(());
    };
    Err(Error::resume(format!(
        "source {:?} holds the same data as {1:?} did, and under a new name it would replay it; name it {1:?} again",
        new.name, old.name
    )))
}

/// Describes the change of `exclude_documents`, if there is one. Refuses the same numbers for other tokens.
pub(super) fn changed_bans(was: &SourceRecord, now: &SourceRecord) -> Result<Vec<String>> {
    let name = &now.name;
    if was.bans != now.bans {
        let [was, now] = [was, now].map(|record| record.bans.at(u64::MAX));
        let kept = now.iter().filter(|document| was.binary_search(document).is_ok()).count();
        let (added, removed) = (now.len() - kept, was.len() - kept);
        return Ok(vec![format!(
            "exclude_documents of source {name:?} has gained {added} and lost {removed} documents"
        )]);
    }
    if was.banned_tokens_hash == now.banned_tokens_hash {
        return Ok(Vec::new());
    }
    Err(Error::resume(format!(
        "the numbers in exclude_documents of source {name:?} now stand for other tokens, so its eos_id, its bos_id or \
         the data before its range has changed; set that back"
    )))
}

/// Describes each source that was added or removed since the `saved` period, and each change of `exclude`.
pub(super) fn changed_sources(
    saved: &Period,
    open: &[SampledSource],
    removed: &[&SourceRecord],
) -> Vec<String> {
    let mut changes = Vec::new();
    for source in open {
        let (name, excluded) = (source.name(), &source.live_data().excluded);
        let shard_names = |numbers: &[u64]| -> Vec<_> {
            numbers.iter().map(|&number| &source.record.shards[number as usize].name).collect()
        };
        match saved.sources.get(name) {
            None => changes.push(format!("source {name:?} was added")),
            Some(was) if was != excluded => changes.push(format!(
                "exclude of source {name:?} was {:?} and is now {:?}",
                shard_names(was),
                shard_names(excluded)
            )),
            Some(_) => {}
        }
    }
    let newly_removed = removed.iter().filter(|source| saved.sources.contains_key(&source.name));
    changes.extend(newly_removed.map(|source| format!("source {:?} was removed", source.name)));
    changes
}

fn is_same_shard(a: &ShardRecord, b: &ShardRecord) -> bool {
    a.used_tokens == b.used_tokens
        && a.fingerprint == b.fingerprint
        && !a.evidence.tokens.contradict(b.evidence.tokens)
}

/// A shard with no mask is like one whose mask is all ones. Converting a source may give it either.
fn has_same_mask(a: &ShardRecord, b: &ShardRecord) -> bool {
    let fingerprint = |shard: &ShardRecord| {
        shard.mask_fingerprint.unwrap_or_else(|| fingerprint_of_ones(shard.used_tokens))
    };
    fingerprint(a) == fingerprint(b) && !a.evidence.mask.contradict(b.evidence.mask)
}

fn have_same_tokens(a: &[ShardRecord], b: &[ShardRecord]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_shard(a, b))
}

/// Describes the first difference, if there is one.
fn data_difference(was: &SourceRecord, now: &SourceRecord) -> Option<String> {
    if let Some(difference) = shard_difference(&was.shards, &now.shards) {
        return Some(difference);
    }
    let shards = || was.shards.iter().zip(now.shards.iter());
    if let Some((_, shard)) = shards().find(|(old, new)| !has_same_mask(old, new)) {
        return Some(format!("the mask of {} has changed", shard.name));
    }
    if let Some((_, shard)) =
        shards().find(|(old, new)| old.evidence.boundaries.contradict(new.evidence.boundaries))
    {
        return Some(format!(
            "the documents of {} start at other offsets, so its index, eos_id or bos_id has changed",
            shard.name
        ));
    }
    if let Some((old, new)) = was.documents.zip(now.documents)
        && old.count != new.count
    {
        return Some(format!("it had {} documents and now has {}", old.count, new.count));
    }
    if was.documents != now.documents {
        return Some("its documents end at other offsets".into());
    }
    (was.samples != now.samples)
        .then(|| format!("it had {} samples and now has {}", was.samples, now.samples))
}

/// Describes the first shard whose tokens differ, with the most likely reason.
fn shard_difference(was: &[ShardRecord], now: &[ShardRecord]) -> Option<String> {
    let common = was.iter().zip(now).take_while(|(old, new)| is_same_shard(old, new)).count();
    let (was, now) = (&was[common..], &now[common..]);
    let missing = |old: &ShardRecord| format!("shard {} is missing, or outside the range", old.name);
    let added = |new: &ShardRecord| format!("shard {} was added, or has come inside the range", new.name);
    let (Some(old), Some(new)) = (was.first(), now.first()) else {
        return was.first().map(missing).or(now.first().map(added));
    };

    let old_comes_later = now.iter().any(|shard| is_same_shard(shard, old));
    let new_came_later = was.iter().any(|shard| is_same_shard(shard, new));
    let formerly =
        if old.name == new.name { String::new() } else { format!(" (in the place of {})", old.name) };
    Some(match (old_comes_later, new_came_later) {
        (false, true) if was.len() > now.len() => missing(old),
        (true, false) if was.len() < now.len() => added(new),
        (true, true) => format!("shard {} has swapped places or contents with another", new.name),
        _ if old.used_tokens == new.used_tokens => format!("shard {}{formerly} holds other tokens", new.name),
        _ => format!(
            "shard {}{formerly} had {} tokens inside the range and now has {}",
            new.name, old.used_tokens, new.used_tokens
        ),
    })
}
