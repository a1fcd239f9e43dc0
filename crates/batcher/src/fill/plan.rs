//! Works out where the tokens of each row of a batch lie, without reading any.

use std::ops::Range;

use shard_reader::internal::Place;

use crate::error::Result;
use crate::layout::{Sample, Span, find_documents};
use crate::mixture::Pick;
use crate::order::{Epoch, Network};
use crate::run::Run;
use crate::source::Hints;

/// One span to copy, with where it comes from and which row it goes to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub span: Span,
    pub row: u32,
    /// Where its first id goes, in the flattened batch.
    pub slot: usize,
    /// The source's number.
    pub source: u32,
    /// The shard of its first token, and the offset there.
    pub place: Place,
    pub hints: Hints,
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
    samples: Vec<Sample>,
}

impl Planner {
    /// The epoch that `pick` falls into.
    pub fn epoch_of(&mut self, run: &Run, pick: Pick) -> &mut Epoch {
        let source = pick.source as usize;
        self.epochs.resize_with(run.sources.len(), || None);
        run.sources[source].order.epoch_at(pick.position, &mut self.epochs[source])
    }

    /// Overwrites `plan` with the plan for `positions`. After a failure it is the plan for none.
    ///
    /// Each stage runs over all rows before the next begins. In short loops like these, the CPU overlaps the
    /// work and the cache misses of different rows.
    pub fn plan(&mut self, run: &Run, positions: Range<u64>, plan: &mut Plan) -> Result<()> {
        // The mixture gives each row a source.
        plan.picks.resize((positions.end - positions.start) as usize, Pick::default());
        run.mixture.pick(positions.start, &mut plan.picks);
        plan.positions = positions;

        // The source's order gives it a sample.
        self.samples.clear();
        for picks in plan.picks.chunks(4) {
            if let Some(samples) = self.four_samples(picks) {
                self.samples.extend(samples.map(Sample::new));
                continue;
            }
            for &pick in picks {
                let sample = self.epoch_of(run, pick).sample(pick.position);
                self.samples.push(Sample::new(sample));
            }
        }

        self.find_reads(run, plan)
    }

    /// Overwrites `plan` with one that has a row for each of `samples` of source number `source`.
    pub fn plan_samples(
        &mut self,
        run: &Run,
        source: u32,
        samples: Range<u64>,
        plan: &mut Plan,
    ) -> Result<()> {
        self.samples.clear();
        self.samples.extend(samples.map(Sample::new));
        plan.positions = 0..0;
        plan.picks.clear();
        plan.picks.resize(self.samples.len(), Pick { source, position: 0 });
        self.find_reads(run, plan)
    }

    /// Has the layout of each row's source give its sample some spans.
    fn find_reads(&mut self, run: &Run, plan: &mut Plan) -> Result<()> {
        let source_of = |row: usize| &run.sources[plan.picks[row].source as usize];
        plan.reads.clear();
        if let Err(error) = find_documents(|row| source_of(row).live_layout(), &mut self.samples) {
            plan.positions = 0..0;
            return Err(error);
        }
        for (row, &sample) in self.samples.iter().enumerate() {
            let (source, mut slot) = (source_of(row), row * run.seq_len());
            let (data, number) = (source.live_data(), plan.picks[row].source);
            source.live_layout().for_each_span_of(
                sample,
                #[inline(always)]
                |span| {
                    if !source.overlaps_shards(&data.excluded, &span.tokens()) {
                        let (place, hints) = (data.locate(span.start), Hints::default());
                        plan.reads.push(Read { span, row: row as u32, slot, source: number, place, hints });
                        slot += span.ids;
                    }
                },
            );
        }
        for read in &mut plan.reads {
            read.hints = run.data(read.source).hints(read.place, read.span.token_count());
        }
        Ok(())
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
