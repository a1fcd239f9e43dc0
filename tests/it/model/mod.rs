//! A plain, slow model of the stream. It follows `docs/stream.md`, builds every list in full, and shares no
//! code with the loader.

mod layout;
mod mixing;
pub mod order;
pub mod run;
mod scenario;

use std::collections::HashMap;

use layout::Sample;
pub use scenario::{ORDERS, Scenario, Shape};
use tokenfeed::Tail;

use crate::support::Row;

/// One position of the run.
#[derive(Clone)]
pub struct Drawn {
    pub source: usize,
    pub epoch: usize,
    pub index: usize,
    pub sample: Sample,
}

impl Scenario {
    pub fn samples(&self, source: usize) -> Vec<Sample> {
        layout::samples(self, &self.sources[source])
    }

    /// Every position up to the stream's end.
    pub fn stream(&self) -> Vec<Drawn> {
        let samples: Vec<_> = (0..self.sources.len()).map(|source| self.samples(source)).collect();
        let sizes = samples.iter().map(|samples| samples.len() as u64).collect();
        let mut stages = vec![(0, self.weights.clone().unwrap_or(sizes))];
        stages.extend(
            self.phases.iter().map(|(token, weights)| (token.div_ceil(self.seq_len), weights.clone())),
        );

        let (mut stream, mut given, mut orders) = (Vec::new(), vec![0; samples.len()], HashMap::new());
        let mut mixer = None;
        for position in 0..self.max_tokens.map_or(usize::MAX, |tokens| tokens / self.seq_len) {
            if let Some((_, weights)) = stages.iter().rfind(|(start, _)| *start == position) {
                mixer = Some(order::Mixer::new(self.seed, position, weights, 3));
            }
            let source = mixer.as_mut().unwrap().next();
            let (epoch, nth) = (given[source] / samples[source].len(), given[source] % samples[source].len());
            if epoch == self.epochs {
                break;
            }
            given[source] += 1;
            let order = || order::epoch(self, &self.sources[source].name, &samples[source], epoch);
            let index = orders.entry((source, epoch)).or_insert_with(order)[nth];
            stream.push(Drawn { source, epoch, index, sample: samples[source][index].clone() });
        }
        stream
    }

    /// `rows` cut into steps of `size`, the last dropped or padded.
    pub fn steps(&self, rows: &[Drawn], size: usize) -> Vec<Vec<Row>> {
        let whole = rows.chunks(size).filter(|step| step.len() == size || self.tail == Tail::Pad);
        let padding = layout::finish(self, None, &[], self.seq_len);
        let pad = |step: &[Drawn]| {
            (0..size).map(|i| step.get(i).map_or(&padding, |drawn| &drawn.sample.row).clone()).collect()
        };
        whole.map(pad).collect()
    }
}
