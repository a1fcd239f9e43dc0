//! Warns of settings that give a well-defined run, but probably not the one that was meant.

use shard_reader::internal::{Documents, Warnings};

use crate::run::Run;
use crate::settings::{Layout, Order, Settings, Split};
use crate::source::{Corpus, SampledSource};

/// For a new run. `workers` is otherwise free to differ between ranks, as it may on unequal machines.
pub(crate) fn check_partitions(settings: &Settings, warnings: &Warnings) {
    if let (Order::Partitioned, None, Some(workers), Some(ranks @ 2..)) =
        (settings.order, settings.partitions, settings.workers, settings.world_size)
        && settings.split == Split::Train
        && !settings.has_one_row_per_step
    {
        let message = format!(
            "partitions is unset, so it follows workers, and ranks with different workers would repeat and skip \
             samples; set partitions = {} on every rank",
            workers.max(1) * ranks
        );
        warnings.add("partitions-follow-workers", message);
    }
}

/// For a new run. Masked documents are mostly chats, whose answers `packed` would cut off from their questions.
pub(crate) fn check_layouts(corpora: &[Corpus]) {
    let is_cut = |corpus: &&Corpus| {
        let has_masked_documents = corpus.source().has_mask() && Documents::of(corpus.source()).is_some();
        has_masked_documents && corpus.has_default_layout && corpus.layout == Layout::Packed
    };
    if let Some(corpus) = corpora.iter().find(is_cut) {
        tracing::info!(
            "source {:?} has a loss mask, and the default layout, packed, can cut an answer off from its prompt; \
             layout = \"best-fit\" keeps each document whole",
            corpus.name()
        );
    }
}

/// Warns if `epochs` ends the run at `end` because of a small source, with most of the other data unused.
pub(crate) fn check_end(run: &Run, end: u64) {
    let Some(epochs) = run.settings.epochs else { return };
    let last = run.origin(end).source;
    let is_in_use = |source: &SampledSource| {
        source.data.is_some() && run.history.mixes.iter().any(|mix| mix.weights.contains_key(source.name()))
    };
    let (mut used, mut available, mut largest) = (0.0, 0.0, 0);
    for (number, source) in run.sources.iter().enumerate().filter(|(_, source)| is_in_use(source)) {
        let allowed = source.record.max_epochs.map_or(epochs as f64, |most| most.min(epochs as f64));
        used += run.mixture.slots_before(number, end) as f64;
        available += source.record.epoch_slots() as f64 * allowed;
        largest = largest.max(source.record.epoch_slots());
    }
    if used < available / 2.0 && last.record.epoch_slots() < largest / 2 {
        let message = format!(
            "source {:?} ends the run after {end} samples, since epochs is {epochs} and it has only {}; that is \
             {:.1}% of what the sources could give, so give it max_epochs, lower its weight, or set max_tokens in \
             place of epochs",
            last.name(),
            last.record.samples,
            100.0 * used / available
        );
        run.store.warnings.add("small-source-ends-run", message);
    }
}
