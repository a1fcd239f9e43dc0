//! Checks that the sources are the ones that the checkpoint was taken on.

use checkpoint::state::{ShardState, SourceState};

use super::{Resume, check_settings};
use crate::track::Track;
use crate::{Error, Result};

impl Resume<'_> {
    /// Also gives excluded shards their saved hashes, which cannot be read again.
    pub(super) fn check_sources(self, tracks: &mut [Track]) -> Result<()> {
        let saved = self.saved;
        let in_use = &saved.history[saved.history.len() - 1].sources;
        let is_open = |name: &String| tracks.binary_search_by(|track| track.state.name.cmp(name)).is_ok();
        let gone: Vec<_> = saved.sources.iter().filter(|source| !is_open(&source.name)).collect();

        let mut changes = Vec::new();
        for track in tracks {
            let name = track.state.name.clone();
            let excluded = track.live().1.excluded.clone();
            if let Ok(known) = saved.sources.binary_search_by(|source| source.name.cmp(&name)) {
                let known = &saved.sources[known];
                restore_hashes(known, &mut track.state, &excluded);
                check_source(known, &track.state)?;
            } else if let Some(old) = gone.iter().find(|old| same_shards(&old.shards, &track.state.shards)) {
                return Err(Error::resume(format!(
                    "source {name:?} holds the same data as {0:?} did, and under a new name it would replay it; \
                     name it {0:?} again",
                    old.name
                )));
            }
            match in_use.get(&name) {
                None => changes.push(format!("source {name:?} was added")),
                Some(before) if *before != excluded => {
                    let names = |shards: &[u64]| -> Vec<_> {
                        shards.iter().map(|&i| &track.state.shards[i as usize].name).collect()
                    };
                    changes.push(format!(
                        "exclude of source {name:?} was {:?} and is now {:?}",
                        names(before),
                        names(&excluded)
                    ));
                }
                Some(_) => {}
            }
        }
        let removed = gone.iter().filter(|source| in_use.contains_key(&source.name));
        changes.extend(removed.map(|source| format!("source {:?} was removed", source.name)));
        if changes.is_empty() { Ok(()) } else { self.permit(changes.join(", and ")) }
    }
}

fn restore_hashes(known: &SourceState, now: &mut SourceState, excluded: &[u64]) {
    for index in excluded.iter().map(|&index| index as usize) {
        let shard = &mut std::sync::Arc::make_mut(&mut now.shards)[index];
        if let Some(was) = known.shards.get(index).filter(|was| was.name == shard.name) {
            (shard.hash, shard.mask_hash) = (was.hash, was.mask_hash);
        }
    }
}

fn same_shard(a: &ShardState, b: &ShardState) -> bool {
    (a.used, a.hash) == (b.used, b.hash)
}

fn same_shards(a: &[ShardState], b: &[ShardState]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_shard(a, b))
}

fn check_source(was: &SourceState, now: &SourceState) -> Result<()> {
    let name = &now.name;
    check_settings(Some(name), &was.settings, &now.settings)?;
    let refuse = |problem: String| {
        Err(Error::resume(format!(
            "source {name:?} is not the data that it was taken on: {problem}; restore the data and its range \
             (new data can join as a new source, while range holds a grown one to its old length)"
        )))
    };
    if !same_shards(&was.shards, &now.shards) {
        return refuse(first_difference(&was.shards, &now.shards));
    }
    if let Some((_, shard)) =
        was.shards.iter().zip(now.shards.iter()).find(|(a, b)| a.mask_hash != b.mask_hash)
    {
        return refuse(format!("the mask of {} has changed", shard.name));
    }
    match (was.documents, now.documents) {
        (Some(a), Some(b)) if a.count != b.count => {
            refuse(format!("it had {} documents and now has {}", a.count, b.count))
        }
        (a, b) if a != b => refuse("its documents end at other places".into()),
        _ if was.samples != now.samples => {
            refuse(format!("it had {} samples and now has {}", was.samples, now.samples))
        }
        _ => Ok(()),
    }
}

/// The lists differ.
fn first_difference(was: &[ShardState], now: &[ShardState]) -> String {
    let at = was.iter().zip(now).take_while(|(a, b)| same_shard(a, b)).count();
    let is_in =
        |shard: &ShardState, list: &[ShardState]| list[at..].iter().any(|other| same_shard(shard, other));
    let missing = |old: &ShardState| format!("shard {} is missing, or outside the range", old.name);
    let added = |new: &ShardState| format!("shard {} was added, or has come inside the range", new.name);
    let (old, new) = match (was.get(at), now.get(at)) {
        (Some(old), Some(new)) => (old, new),
        (old, new) => return old.map(missing).or(new.map(added)).unwrap_or_default(),
    };
    match (is_in(old, now), is_in(new, was)) {
        (false, true) if was.len() > now.len() => missing(old),
        (true, false) if was.len() < now.len() => added(new),
        (true, true) => format!("shard {} has swapped places or contents with another", new.name),
        _ => {
            let formerly =
                if old.name == new.name { String::new() } else { format!(" (in the place of {})", old.name) };
            if old.used == new.used {
                format!("shard {}{formerly} holds other tokens", new.name)
            } else {
                format!(
                    "shard {}{formerly} had {} tokens inside the range and now has {}",
                    new.name, old.used, new.used
                )
            }
        }
    }
}
