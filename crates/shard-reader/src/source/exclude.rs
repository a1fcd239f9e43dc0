//! The `exclude` setting: which shards are left out, and which keep their place as holes.

use std::collections::HashMap;

use super::open::{ListedSource, Pending};
use crate::shard::ShardSpec;
use crate::storage::Location;
use crate::types::{Error, Result, natural_order, path_ends_with};

/// A shard's name and token count, as a checkpoint recorded them.
pub(super) type KnownShard = (String, u64);

/// Refuses a name in `exclude` that matches no shard in any of the sources that list it. A flag gives every
/// source the same `exclude`, so it is enough that one of them has the shard.
pub fn check_excludes(sources: &[ListedSource<'_>]) -> Result<()> {
    let is_matched = |name: &String| {
        sources.iter().any(|source| {
            source.context.options.exclude.contains(name) && !source.unmatched_excludes.contains(name)
        })
    };
    match sources.iter().flat_map(|source| &source.unmatched_excludes).find(|name| !is_matched(name)) {
        None => Ok(()),
        Some(name) => Err(Error::setting(
            "exclude",
            format!("no shard is named {name:?}; correct the name or remove it"),
        )),
    }
}

pub(super) struct Outcome {
    /// Those that remain, each with its mask file if there are any.
    pub shards: Vec<Pending>,
    /// The names in `exclude` that matched nothing.
    pub unmatched_excludes: Vec<String>,
    /// The first shard that was removed, and the number of the shard that took its place.
    pub first_left_out: Option<(String, usize)>,
}

/// Applies `exclude` to the shards that were `listed`.
pub(super) fn apply(
    listed: Vec<Pending>,
    masks: Vec<Location>,
    exclude: &[String],
    known: &[KnownShard],
) -> Result<Outcome> {
    let known_counts: HashMap<&str, u64> = known.iter().map(|(name, count)| (&**name, *count)).collect();
    let listed_count = listed.len();
    let mut unmatched: Vec<&String> = exclude.iter().collect();
    let (mut shards, mut first_left_out) = (Vec::with_capacity(listed_count), None);
    for (number, mut shard) in listed.into_iter().enumerate() {
        shard.mask_file = masks.get(number).cloned();
        let path = if exclude.is_empty() { String::new() } else { shard.info.to_string() };
        unmatched.retain(|suffix| !path_ends_with(&path, suffix));
        if exclude.iter().any(|suffix| path_ends_with(&path, suffix)) {
            let Some(&count) = known_counts.get(&*shard.info.name) else {
                first_left_out.get_or_insert((shard.info.name.into(), shards.len()));
                continue;
            };
            shard.make_hole(count);
        }
        shards.push(shard);
    }
    let deleted_count = insert_deleted(&mut shards, &unmatched, known);
    if shards.is_empty() {
        let setting = if exclude.is_empty() { "mask" } else { "exclude" };
        return Err(Error::setting(setting, "names every shard, so none is left to read"));
    }

    // The mask of a deleted shard may have been deleted with it, as assumed above, or may still be there.
    if !masks.is_empty() && masks.len() != listed_count {
        if masks.len() != shards.len() || shards.len() != listed_count + deleted_count {
            let count = masks.len();
            let problem = format!(
                "names {count} files for {listed_count} shards; give one for each, in the same order"
            );
            return Err(Error::setting("mask", problem));
        }
        shards.iter_mut().zip(masks).for_each(|(shard, mask)| shard.mask_file = Some(mask));
    }

    // At a resume, a name may stand for a shard that was excluded from the start and has since been deleted.
    let unmatched_excludes = unmatched.into_iter().filter(|_| known.is_empty()).cloned().collect();
    Ok(Outcome { shards, unmatched_excludes, first_left_out })
}

/// Inserts a hole for each known shard that is excluded and no longer exists, and says how many there were.
fn insert_deleted(shards: &mut Vec<Pending>, unmatched: &[&String], known: &[KnownShard]) -> usize {
    let count_before = shards.len();
    for (name, count) in known {
        let is_excluded =
            unmatched.iter().any(|suffix| path_ends_with(name, suffix) || path_ends_with(suffix, name));
        if is_excluded && shards.iter().all(|shard| *shard.info.name != **name) {
            let next = shards.iter().position(|shard| natural_order(&shard.info.name, name).is_gt());
            shards.insert(next.unwrap_or(shards.len()), Pending::given(name, ShardSpec::hole(name, *count)));
        }
    }
    shards.len() - count_before
}
