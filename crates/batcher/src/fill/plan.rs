//! Works out where the tokens of each row of a batch lie, without reading any.

use std::ops::Range;

use shard_reader::internal::Place;

use crate::layout::Span;
use crate::mixture::Pick;
use crate::order::{Epoch, Network};
use crate::run::Run;

/// One span to copy, with where it comes from and which row it goes to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub span: Span,
    pub row: u32,
    /// The source's number.
    pub source: u32,
    /// The shard of its first token, and the offset there.
    pub place: Place,
    /// The memory address of its first token, for prefetching. It is 0 if that is not mapped.
    pub address: usize,
    /// The size of its stored tokens, for prefetching.
    pub bytes: usize,
}

/// The reads that make up the rows at some consecutive positions.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub positions: Range<u64>,
    /// One for each row.
    pub picks: Vec<Pick>,
    /// In order of row. A row that touches an excluded shard has none, and so becomes padding.
    pub reads: Vec<Read>,
}

/// Makes plans, and keeps each source's current epoch from one to the next.
#[derive(Debug, Default)]
pub(super) struct Planner {
    /// By source number.
    epochs: Vec<Option<Epoch>>,
    /// The sample of each row of the plan that is being made.
    samples: Vec<u64>,
}

impl Planner {
    /// The epoch that `pick` falls into.
    pub fn epoch_of(&mut self, run: &Run, pick: Pick) -> &mut Epoch {
        let source = pick.source as usize;
        self.epochs.resize_with(run.sources.len(), || None);
        run.sources[source].order.epoch_at(pick.position, &mut self.epochs[source])
    }

    /// Overwrites `plan` with the plan for `positions`.
    ///
    /// Each stage runs over all rows before the next begins. In short loops like these, the CPU overlaps the
    /// work and the cache misses of different rows.
    pub fn plan(&mut self, run: &Run, positions: Range<u64>, plan: &mut Plan) {
        // The mixture gives each row a source.
        plan.picks.resize((positions.end - positions.start) as usize, Pick::default());
        run.mixture.pick(positions.start, &mut plan.picks);
        plan.positions = positions;

        // The source's order gives it a sample.
        self.samples.clear();
        for picks in plan.picks.chunks(4) {
            if let Some(samples) = self.four_samples(picks) {
                self.samples.extend(samples);
                continue;
            }
            for &pick in picks {
                let sample = self.epoch_of(run, pick).sample(pick.position);
                self.samples.push(sample);
            }
        }

        // The source's layout gives the sample its spans.
        let sources = plan.picks.iter().map(|pick| pick.source);
        find_reads(run, sources.zip(self.samples.iter().copied()), &mut plan.reads);
    }

    /// The samples of four picks at once, which is quicker. This works in the usual case of the `global`
    /// order, where the epochs of all four are already cached.
    #[inline]
    fn four_samples(&self, picks: &[Pick]) -> Option<[u64; 4]> {
        let lookup = |i: usize| {
            let pick = picks.get(i)?;
            self.epochs.get(pick.source as usize)?.as_ref()?.network_lookup(pick.position)
        };
        let lookups = [lookup(0)?, lookup(1)?, lookup(2)?, lookup(3)?];
        Some(Network::get_four(lookups.map(|(network, _)| network), lookups.map(|(_, index)| index)))
    }
}

/// Overwrites `reads` with those of `rows`, each of which is a source's number and one of its samples.
#[inline]
pub(super) fn find_reads(run: &Run, rows: impl Iterator<Item = (u32, u64)>, reads: &mut Vec<Read>) {
    reads.clear();
    for (row, (number, sample)) in (0..).zip(rows) {
        let source = &run.sources[number as usize];
        let data = source.live_data();
        source.live_layout().for_each_span(sample, |span| {
            if !source.overlaps_shards(&data.excluded, &span.tokens()) {
                let place = data.locate(span.start);
                let bytes = span.token_count() * data.dtype().size();
                reads.push(Read { span, row, source: number, place, address: 0, bytes });
            }
        });
    }
    for read in reads {
        read.address = run.data(read.source).address(read.place);
    }
}
