//! Works out where each row of a batch lies, without reading any.

use std::ops::Range;

use shard_reader::Place;

use crate::layout::Span;
use crate::mixture::Pick;
use crate::order::Epoch;
use crate::order::permutation::Network;
use crate::run::Run;

/// A span with its place in a batch and in its source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub span: Span,
    pub row: u32,
    pub source: u32,
    pub place: Place,
    /// For cache prefetch; 0 if it is not mapped.
    pub address: usize,
    /// How far its tokens reach from there, if they are contiguous.
    pub bytes: usize,
}

/// The reads that make up some consecutive positions.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub positions: Range<u64>,
    /// One for each row.
    pub picks: Vec<Pick>,
    /// By row. A row that touches an excluded shard has none.
    pub reads: Vec<Read>,
}

/// Keeps each source's current epoch between plans.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    epochs: Vec<Option<Epoch>>,
    samples: Vec<u64>,
}

impl Planner {
    pub fn epoch_at(&mut self, run: &Run, pick: Pick) -> &mut Epoch {
        self.epochs.resize_with(run.tracks.len(), || None);
        run.tracks[pick.source as usize]
            .sequence
            .epoch_at(pick.position, &mut self.epochs[pick.source as usize])
    }

    pub fn plan(&mut self, run: &Run, positions: Range<u64>, plan: &mut Plan) {
        plan.picks.resize((positions.end - positions.start) as usize, Pick::default());
        run.mixture.pick(positions.start, &mut plan.picks);
        plan.positions = positions;

        self.samples.clear();
        for picks in plan.picks.chunks(4) {
            if let Some(samples) = self.shuffle_four(picks) {
                self.samples.extend(samples);
                continue;
            }
            for &pick in picks {
                let sample = self.epoch_at(run, pick).sample(pick.position);
                self.samples.push(sample);
            }
        }

        plan.reads.clear();
        for (row, (pick, &sample)) in (0..).zip(plan.picks.iter().zip(&self.samples)) {
            let track = &run.tracks[pick.source as usize];
            let (cutter, data) = track.live();
            cutter.spans(sample, |span| {
                if !track.touches(&data.excluded, &span.tokens()) {
                    let place = data.source.place(data.base + span.start);
                    plan.reads.push(Read {
                        span,
                        row,
                        source: pick.source,
                        place,
                        address: 0,
                        bytes: span.len() * data.source.dtype().size(),
                    });
                }
            });
        }
        // In a short loop of their own, the cache misses of looking up records overlap.
        for read in &mut plan.reads {
            read.address = run.tracks[read.source as usize].live().1.source.address(read.place);
        }
    }

    /// The common case of the `global` order, which is quicker four at a time.
    #[inline]
    fn shuffle_four(&self, picks: &[Pick]) -> Option<[u64; 4]> {
        let lane = |i: usize| {
            let pick = picks.get(i)?;
            self.epochs.get(pick.source as usize)?.as_ref()?.network(pick.position)
        };
        let lanes = [lane(0)?, lane(1)?, lane(2)?, lane(3)?];
        Some(Network::get_four(lanes.map(|lane| lane.0), lanes.map(|lane| lane.1)))
    }
}
