//! Warns of settings that give a well-defined run, but probably not the one that was meant.

use shard_reader::internal::Warnings;

use crate::mixture::{Mix, Mixture};
use crate::run::Origin;
use crate::settings::{Order, ResolvedSettings, Settings};
use crate::source::SampledSource;

/// For a new run. `workers` is otherwise free to differ between ranks, as it may on unequal machines.
pub(crate) fn check_partitions(settings: &Settings, warnings: &Warnings) {
    if let (Order::Partitioned, None, Some(workers), Some(ranks @ 2..)) =
        (settings.order, settings.partitions, settings.workers, settings.world_size)
    {
        let message = format!(
            "partitions is unset, so it follows workers, and ranks with different workers would repeat and skip \
             samples; set partitions = {} on every rank",
            workers.max(1) * ranks
        );
        warnings.add("partitions-follow-workers", message);
    }
}

/// Warns if `epochs` ends the run at `end` because of a small source, with most of the other data unused.
pub(crate) fn check_end(
    settings: &ResolvedSettings,
    sources: &[SampledSource],
    mixes: &[Mix],
    mixture: &Mixture,
    end: u64,
    warnings: &Warnings,
) {
    let Some(epochs) = settings.epochs else { return };
    let Origin { source: last, epoch, .. } = Origin::at(end, sources, mixture);
    let is_in_use = |source: &SampledSource| {
        source.data.is_some() && mixes.iter().any(|mix| mix.weights.contains_key(source.name()))
    };
    let (mut used, mut available, mut largest) = (0.0, 0.0, 0);
    for (source, count) in sources.iter().zip(mixture.counts(end)).filter(|(source, _)| is_in_use(source)) {
        used += count as f64;
        available += source.record.samples as f64 * epochs as f64;
        largest = largest.max(source.record.samples);
    }
    if epoch >= epochs && used < available / 2.0 && last.record.samples < largest / 2 {
        let message = format!(
            "source {:?} ends the run after {end} samples, since epochs is {epochs} and it has only {}; that is \
             {:.1}% of what the sources could give, so lower its weight, or set max_tokens in place of epochs",
            last.name(),
            last.record.samples,
            100.0 * used / available
        );
        warnings.add("small-source-ends-run", message);
    }
}
