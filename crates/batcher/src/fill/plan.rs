//! Works out where the tokens of each row of a batch lie, without reading any.

use std::ops::Range;

use shard_reader::internal::Place;

use crate::batch::NO_SOURCE;
use crate::error::Result;
use crate::layout::{Sample, Span, find_documents};
use crate::mixture::Pick;
use crate::order::{Epoch, Network};
use crate::run::{Run, parts_of_row};
use crate::source::{Blanks, Hints};

/// One span to copy, with where it comes from and where it goes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub span: Span,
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
    /// One for each sample that a row takes slots from, in order.
    pub picks: Vec<Pick>,
    /// The number of each row's source, or `NO_SOURCE` if all its samples touch an excluded shard.
    pub sources: Vec<u32>,
    /// In order of slot. The slots that none of them fills become padding.
    pub reads: Vec<Read>,
}

/// Rows that each hold some slots of one sample, wherever those lie in the run.
pub(crate) struct PartRows<'a> {
    /// The source's number.
    pub source: u32,
    /// For each row, the number of the sample and its slots.
    pub parts: &'a [(u64, Range<usize>)],
    /// The slots in a row. It is at most `seq_len`.
    pub len: usize,
    pub blanks: Blanks<'a>,
}

/// Which slots of a sample are wanted, and where they go.
#[derive(Debug)]
struct Destination {
    slots: Range<usize>,
    row: usize,
    column: usize,
}

/// Makes plans, and keeps each source's current epoch from one to the next.
#[derive(Debug, Default)]
pub(super) struct Planner {
    /// By source number.
    epochs: Vec<Option<Epoch>>,
    /// One for each row of the plan that is being made.
    rows: Vec<Pick>,
    /// These two have an entry for each of its picks.
    samples: Vec<Sample>,
    destinations: Vec<Destination>,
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
        // The mixture gives each row a source, and the next slots of that source's samples.
        let row_count = (positions.end - positions.start) as usize;
        self.rows.resize(row_count, Pick::default());
        run.mixture.pick(positions.start, &mut self.rows);
        self.destinations.clear();
        if run.rows_are_samples {
            std::mem::swap(&mut plan.picks, &mut self.rows);
            self.destinations.extend((0..row_count).map(|row| Destination {
                slots: 0..run.seq_len(),
                row,
                column: 0,
            }));
        } else {
            plan.picks.clear();
            for (row, (position, &pick)) in positions.clone().zip(&self.rows).enumerate() {
                for part in parts_of_row(position, pick, &run.sources, &run.mixture) {
                    plan.picks.push(part.pick);
                    self.destinations.push(Destination { slots: part.slots, row, column: part.column });
                }
            }
        }
        plan.positions = positions;

        // The source's order says which samples those are.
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

        self.find_reads(run, run.seq_len(), None, plan)
    }

    /// Overwrites `plan` with one that has a row of `rows.len` slots for each of the `rows.parts`.
    pub fn plan_parts(&mut self, run: &Run, rows: &PartRows<'_>, plan: &mut Plan) -> Result<()> {
        self.samples.clear();
        self.destinations.clear();
        for (row, (sample, slots)) in rows.parts.iter().cloned().enumerate() {
            self.samples.push(Sample::new(sample));
            self.destinations.push(Destination { slots, row, column: 0 });
        }
        plan.positions = 0..0;
        plan.picks.clear();
        plan.picks.resize(self.samples.len(), Pick { source: rows.source, position: 0 });
        self.find_reads(run, rows.len, Some(rows.blanks), plan)
    }

    /// Has the layout of each sample's source give it some spans. `blanks` replace those of the current config.
    fn find_reads(
        &mut self,
        run: &Run,
        row_len: usize,
        blanks: Option<Blanks<'_>>,
        plan: &mut Plan,
    ) -> Result<()> {
        let Plan { picks, sources, reads, positions } = plan;
        let source_of = |index: usize| &run.sources[picks[index].source as usize];
        reads.clear();
        sources.clear();
        if let Err(error) = find_documents(|index| source_of(index).live_layout(), &mut self.samples) {
            *positions = 0..0;
            return Err(error);
        }
        if run.has_bans {
            for (index, &sample) in self.samples.iter().enumerate() {
                let (layout, banned) = (source_of(index).live_layout(), &source_of(index).live_data().banned);
                layout.for_each_span_of(sample, |span| banned.prefetch(span.start));
            }
        }
        sources.resize(self.destinations.last().map_or(0, |last| last.row + 1), NO_SOURCE);
        for (index, (&sample, to)) in self.samples.iter().zip(&self.destinations).enumerate() {
            let (source, number) = (source_of(index), picks[index].source);
            let data = source.live_data();
            let is_read = source.for_each_span_in(
                sample,
                to.slots.clone(),
                blanks.unwrap_or(data.blanks()),
                #[inline(always)]
                |offset, span| {
                    let slot = to.row * row_len + to.column + offset;
                    let before =
                        reads.last_mut().filter(|last| to.column > 0 && last.slot + last.span.ids == slot);
                    if !before.is_some_and(|last| source.live_layout().join(&mut last.span, span)) {
                        let (place, hints) = (data.locate(span.start), Hints::default());
                        reads.push(Read { span, slot, source: number, place, hints });
                    }
                },
            );
            if is_read {
                sources[to.row] = number;
            }
        }
        for read in reads {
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
