//! The model of a run that is steered. It plays one row after another, and counts everything as it goes.

use std::rc::Rc;

use tokenfeed::{Config, Layout, Phase, Skip, Tail};

use super::layout::{Sample, Slot, finish};
use super::mixing::{Mixing, lowest_terms};
use super::{Scenario, order};
use crate::support::Row;

/// All that may differ from one resume to the next. Lists by source are in order of name.
#[derive(Clone, Debug)]
pub struct Steering {
    pub seq_len: usize,
    pub batch_size: usize,
    pub world_size: usize,
    pub global_batch_size: Option<usize>,
    pub mask_across: bool,
    pub epochs: usize,
    pub max_tokens: Option<usize>,
    /// The sources' own weights, then the phases.
    pub stages: Vec<Stage>,
    pub skips: Vec<Skip>,
    pub bans: Vec<Vec<u64>>,
    /// In tenths.
    pub max_epochs: Vec<Option<usize>>,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub from_token: usize,
    pub ramp_tokens: usize,
    pub weights: Option<Vec<u64>>,
}

impl Steering {
    pub fn update_size(&self) -> usize {
        self.global_batch_size.unwrap_or(self.batch_size * self.world_size)
    }

    pub fn config(&self, scenario: &Scenario, rank: usize, workers: usize) -> Config {
        let mut config = scenario.config_for(self.batch_size, rank, self.world_size, workers);
        (config.seq_len, config.mask_across_documents) = (Some(self.seq_len), self.mask_across);
        config.global_batch_size = self.global_batch_size.map(|size| size as u64);
        (config.epochs, config.max_tokens) =
            (Some(self.epochs as u64), self.max_tokens.map(|tokens| tokens as u64));
        config.skips = self.skips.clone();
        let phase = |stage: &Stage| {
            let weights = scenario.sources.iter().zip(stage.weights.clone().unwrap());
            Phase::new(stage.from_token as u64, weights.map(|(source, weight)| (&source.name, weight as f64)))
                .ramp_tokens(stage.ramp_tokens as u64)
        };
        config.phases = self.stages[1..].iter().map(phase).collect();
        for (number, source) in config.sources.iter_mut().rev().enumerate() {
            source.weight = self.stages[0].weights.as_ref().map(|weights| weights[number] as f64);
            source.max_epochs = self.max_epochs[number].map(|tenths| tenths as f64 / 10.0);
            source.exclude_documents = Some(self.bans[number].clone().into());
        }
        config
    }
}

/// The row at one position.
#[derive(Clone)]
pub struct Drawn {
    pub position: usize,
    pub source: usize,
    /// Each with its epoch and its sample.
    pub slots: Vec<(Slot, usize, usize)>,
    pub row: Row,
}

pub struct Step {
    pub update: usize,
    pub ends_update: bool,
    pub batch_size: usize,
    pub skipped: Vec<Drawn>,
    /// Without the rows of padding.
    pub rows: Vec<Drawn>,
}

#[derive(Clone)]
pub struct Run<'a> {
    scenario: &'a Scenario,
    samples: Rc<Vec<Vec<Sample>>>,
    pub steering: Steering,
    pub position: usize,
    pub tokens: usize,
    pub update: usize,
    pub rows_in_update: usize,
    /// By source.
    pub slots: Vec<usize>,
    pub paused_at: Vec<Option<usize>>,
    stage: usize,
    mixing: Option<Mixing>,
    has_just_skipped: bool,
}

impl<'a> Run<'a> {
    pub fn new(scenario: &'a Scenario, steering: Steering) -> Self {
        let count = scenario.sources.len();
        let mut run = Self {
            scenario,
            samples: Rc::new((0..count).map(|source| scenario.samples(source)).collect()),
            steering,
            position: 0,
            tokens: 0,
            update: 0,
            rows_in_update: 0,
            slots: vec![0; count],
            paused_at: vec![None; count],
            stage: 0,
            mixing: None,
            has_just_skipped: false,
        };
        run.pause();
        run
    }

    pub fn resume(&mut self, steering: Steering) {
        let before = std::mem::replace(&mut self.steering, steering);
        for source in 0..self.slots.len() {
            if before.max_epochs[source] != self.steering.max_epochs[source] && !self.is_used_up(source) {
                self.paused_at[source] = None;
            }
        }
        self.pause();
    }

    pub fn epoch_slots(&self, source: usize) -> usize {
        self.samples[source].len() * self.scenario.sources[source].sample_len
    }

    fn is_used_up(&self, source: usize) -> bool {
        let slots = self.slots[source] + self.steering.seq_len;
        self.steering.max_epochs[source].is_some_and(|tenths| 10 * slots > tenths * self.epoch_slots(source))
    }

    fn pause(&mut self) {
        for source in 0..self.slots.len() {
            if self.is_used_up(source) {
                self.paused_at[source].get_or_insert(self.position);
            }
        }
    }

    /// `weights`, with 0 for the sources that paused before `position`.
    fn unpaused(&self, weights: Vec<u64>, position: usize) -> Vec<u64> {
        let kept = |(weight, paused_at): (u64, &Option<usize>)| {
            if paused_at.is_some_and(|at| at < position) { 0 } else { weight }
        };
        weights.into_iter().zip(&self.paused_at).map(kept).collect()
    }

    fn stage_weights(&self, position: usize) -> Vec<u64> {
        let sizes = (0..self.slots.len()).map(|source| self.epoch_slots(source) as u64).collect();
        lowest_terms(
            self.unpaused(self.steering.stages[self.stage].weights.clone().unwrap_or(sizes), position),
        )
    }

    /// `None` if no source with a weight is left.
    fn choose_source(&mut self) -> Option<usize> {
        let (position, tokens, seq_len) = (self.position, self.tokens, self.steering.seq_len);
        let (mut shares, mut ramp_end, mut is_new) = (self.stage_weights(position), 0, true);
        if let Some(mixing) = self.mixing.as_ref().filter(|mixing| mixing.weights == shares) {
            let ramp = mixing.ramp.as_ref().filter(|ramp| ramp.tokens.contains(&tokens));
            (shares, ramp_end) = (mixing.shares(tokens), ramp.map_or(0, |ramp| ramp.tokens.end));
            is_new = ramp.is_some_and(|ramp| self.has_just_skipped || ramp.seq_len != seq_len);
        }
        while let Some(next) =
            self.steering.stages.get(self.stage + 1).filter(|next| next.from_token <= tokens)
        {
            (shares, ramp_end, is_new) =
                (self.stage_weights(position), next.from_token + next.ramp_tokens, true);
            self.stage += 1;
        }
        let (from, weights) = (self.unpaused(shares.clone(), position + 1), self.stage_weights(position + 1));
        weights.iter().find(|&&weight| weight > 0)?;
        if is_new || from != shares || self.mixing.as_ref().unwrap().weights != weights {
            let ramp = (ramp_end > tokens && from.iter().any(|&share| share > 0)).then_some((
                from,
                tokens..ramp_end,
                seq_len,
            ));
            self.mixing = Some(Mixing::new(self.scenario.seed, position, weights, ramp));
        }
        self.has_just_skipped = false;
        Some(self.mixing.as_mut().unwrap().next())
    }

    /// `None` at the end, after which the run is no longer of use.
    fn draw(&mut self) -> Option<Drawn> {
        let (scenario, seq_len, number) = (self.scenario, self.steering.seq_len, self.choose_source()?);
        let (source, samples) = (&scenario.sources[number], &self.samples[number]);
        let len =
            seq_len.min((self.steering.epochs * self.epoch_slots(number)).saturating_sub(self.slots[number]));
        if len == 0 || (len < seq_len && (scenario.tail == Tail::Drop || self.slots.len() > 1)) {
            return None;
        }

        let (mut slots, mut of_sample) = (Vec::<(Slot, usize, usize)>::new(), (Vec::new(), 0, 0));
        for at in self.slots[number]..self.slots[number] + len {
            let (count, index) = (at / source.sample_len, at % source.sample_len);
            if index == 0 || slots.is_empty() {
                let epoch = count / samples.len();
                let sample = order::epoch(scenario, &source.name, samples, epoch)[count % samples.len()];
                let Steering { mask_across, bans, .. } = &self.steering;
                of_sample =
                    (samples[sample].slots(scenario, source, *mask_across, &bans[number]), epoch, sample);
            }
            let mut slot = of_sample.0[index];
            if let (Layout::Packed, Some(token), Some((before, ..))) =
                (source.layout, slot.id_token, slots.last())
                && before.target_token == Some(token)
            {
                slot.starts_document = source.starts_document(token);
            }
            slots.push((slot, of_sample.1, of_sample.2));
        }
        let row =
            finish(scenario, Some(&source.name), &Vec::from_iter(slots.iter().map(|slot| slot.0)), seq_len);
        (self.slots[number], self.position) = (self.slots[number] + len, self.position + 1);
        if len == seq_len {
            self.pause();
        }
        Some(Drawn { position: self.position - 1, source: number, slots, row })
    }

    /// The rows that are skipped first, and the next row to deliver. At the end the run stays as it was.
    fn deliver(&mut self) -> Option<(Vec<Drawn>, Drawn)> {
        let mut run = self.clone();
        let skip = self
            .steering
            .skips
            .iter()
            .find(|skip| (skip.at_update, 0) == (self.update as u64, self.rows_in_update));
        let skipped_rows = skip.map_or(0, |skip| skip.updates as usize * self.steering.update_size());
        let skipped = (0..skipped_rows).map(|_| run.draw()).collect::<Option<_>>()?;
        run.has_just_skipped = skip.is_some();
        let row = run.draw()?;
        (run.tokens, run.rows_in_update) = (run.tokens + self.steering.seq_len, run.rows_in_update + 1);
        (run.tokens <= self.steering.max_tokens.unwrap_or(usize::MAX)).then(|| *self = run)?;
        Some((skipped, row))
    }

    pub fn step(&mut self) -> Option<Step> {
        let (Steering { batch_size, world_size, .. }, size) =
            (self.steering.clone(), self.steering.update_size());
        let mut trial = self.clone();
        let needed = if self.scenario.tail == Tail::Drop { size - self.rows_in_update } else { 1 };
        (0..needed).try_for_each(|_| trial.deliver().map(drop))?;

        let (skipped, rows): (Vec<_>, Vec<_>) =
            (0..batch_size * world_size).map_while(|_| self.deliver()).unzip();
        let (update, ends_update) =
            (self.update, self.rows_in_update == size || self.clone().deliver().is_none());
        if ends_update {
            (self.update, self.rows_in_update) = (update + 1, 0);
        }
        Some(Step { update, ends_update, batch_size, skipped: skipped.concat(), rows })
    }

    pub fn padding_row(&self) -> Row {
        finish(self.scenario, None, &[], self.steering.seq_len)
    }
}
