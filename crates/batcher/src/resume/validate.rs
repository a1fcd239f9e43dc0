//! Checks that a checkpoint makes sense in itself, so that no later arithmetic has to.

use checkpoint::state::{Change, Mix, SourceState, State};

use crate::limits::{MAX_PARTITIONS, MAX_POSITION, MAX_RUN_LENGTH};
use crate::run::STREAM_VERSION;
use crate::track::number;
use crate::{Error, Result};

pub(crate) fn validate(saved: &State) -> Result<&State> {
    if saved.stream_version != STREAM_VERSION {
        return Err(Error::resume(format!(
            "it follows stream version {}, and this tokenfeed has version {STREAM_VERSION}; upgrade to a newer tokenfeed",
            saved.stream_version
        )));
    }
    let find = |name: &String| {
        saved.sources.binary_search_by(|source| source.name.cmp(name)).ok().map(|i| &saved.sources[i])
    };
    let is_sound_mix = |mix: &Mix| {
        mix.position <= MAX_POSITION
            && !mix.weights.is_empty()
            && mix.weights.iter().all(|(name, weight)| find(name).is_some() && *weight > 0)
            && mix.weights.values().map(|&weight| u128::from(weight)).sum::<u128>() < 1 << 63
    };
    let is_sound_change = |change: &Change| {
        let is_known = |(name, excluded): (&String, &Vec<u64>)| {
            find(name).is_some_and(|source| excluded.iter().all(|&shard| shard < source.shards.len() as u64))
        };
        change
            .batch_size
            .checked_mul(change.world_size)
            .is_some_and(|size| (1..=MAX_POSITION).contains(&size))
            && change.sources.iter().all(is_known)
    };
    // Whole steps, but for a last one that may be padded, must lead from one point to the next.
    let leads_to = |change: &Change, step: u64, position: u64| {
        let taken = position
            .checked_sub(change.position)
            .map(|taken| taken.div_ceil(change.batch_size * change.world_size));
        taken.is_some() && taken == step.checked_sub(change.step)
    };
    let is_within = |name, most| {
        !saved.settings.contains_key(name)
            || number(&saved.settings, name).is_some_and(|n| (1..=most).contains(&n))
    };

    let is_sound = saved.position <= MAX_POSITION
        && saved.sources.is_sorted_by(|a, b| a.name < b.name)
        && saved.sources.iter().all(is_sound_source)
        && saved.workers.iter().all(|cursor| cursor.position <= MAX_POSITION + MAX_POSITION / 2)
        && saved.schedule.first().is_some_and(|stage| stage.position == 0)
        && saved.mixes.first().is_some_and(|mix| mix.position == 0)
        && saved.mixes.is_sorted_by(|a, b| a.position < b.position)
        && saved.mixes.iter().all(is_sound_mix)
        && saved.history.first().is_some_and(|change| (change.step, change.position) == (0, 0))
        && saved.history.iter().all(is_sound_change)
        && saved.history.is_sorted_by(|a, b| leads_to(a, b.step, b.position))
        && saved.history.last().is_some_and(|last| leads_to(last, saved.step, saved.position))
        && draws_only_from_sources_in_use(saved)
        && is_within("partitions", MAX_PARTITIONS)
        && is_within("run_length", MAX_RUN_LENGTH)
        && is_within("block_size", MAX_POSITION)
        && is_within("window_blocks", MAX_POSITION);
    if is_sound {
        Ok(saved)
    } else {
        Err(Error::resume("its parts contradict each other; use an earlier checkpoint"))
    }
}

/// Whether the mixes behind the saved position name only sources that were in use while they applied.
fn draws_only_from_sources_in_use(saved: &State) -> bool {
    let ends = saved.history[1..].iter().map(|next| next.position).chain([saved.position]);
    saved.history.iter().zip(ends).filter(|(change, end)| change.position < *end).all(|(change, end)| {
        let first = saved.mixes.partition_point(|mix| mix.position <= change.position) - 1;
        let mixes = saved.mixes[first..].iter().take_while(|mix| mix.position < end);
        mixes.flat_map(|mix| mix.weights.keys()).all(|name| change.sources.contains_key(name))
    })
}

fn is_sound_source(source: &SourceState) -> bool {
    let shards = || source.shards.iter();
    let is_bounded = |name| number(&source.settings, name).is_none_or(|value| value <= MAX_POSITION);
    (1..=MAX_POSITION).contains(&source.samples)
        && shards().map(|shard| u128::from(shard.samples)).sum::<u128>() == source.samples.into()
        && shards().map(|shard| u128::from(shard.tokens)).sum::<u128>() <= MAX_POSITION.into()
        && shards().all(|shard| shard.used > 0 && shard.offset.saturating_add(shard.used) <= shard.tokens)
        && is_bounded("stride")
        && is_bounded("row_len")
}

#[cfg(test)]
mod tests {
    use checkpoint::Checkpoint;

    use crate::{Settings, SourceSettings, Stream};

    fn settings(names: &[&str]) -> Settings {
        let source = |name: &&str| SourceSettings {
            name: Some(name.to_string()),
            ..SourceSettings::new(name.repeat(50).into_bytes())
        };
        Settings { sources: names.iter().map(source).collect(), seq_len: Some(4), ..Settings::default() }
    }

    #[test]
    fn a_history_that_leaves_out_a_source_which_was_drawn_from_is_refused() {
        let (both, one) = (Stream::open(&settings(&["a", "b"])).unwrap(), settings(&["b"]));
        let changed = Stream::resume_with_change(&one, &both.checkpoint(5).unwrap()).unwrap();
        let saved = changed.checkpoint(7).unwrap();
        assert_eq!(Stream::resume(&one, &saved).unwrap().start_step(), 7);

        let mut state = saved.state().clone();
        state.history[0].sources.remove("a");
        let error = Stream::resume(&one, &Checkpoint::from_state(state)).unwrap_err();
        assert!(error.to_string().contains("contradict"), "{error}");
    }
}
