//! The model's weights and ramps, from one change to the next.

use super::order::Mixer;

#[derive(Clone)]
pub struct Mixing {
    seed: u64,
    position: usize,
    pub weights: Vec<u64>,
    mixer: Mixer,
    pub ramp: Option<Ramp>,
}

#[derive(Clone)]
pub struct Ramp {
    from: Vec<u64>,
    old_mixer: Mixer,
    pub tokens: std::ops::Range<usize>,
    pub seq_len: usize,
    rows: usize,
}

impl Mixing {
    /// A ramp is given as its first shares, its tokens and its `seq_len`.
    pub fn new(
        seed: u64,
        position: usize,
        weights: Vec<u64>,
        ramp: Option<(Vec<u64>, std::ops::Range<usize>, usize)>,
    ) -> Self {
        let ramp = ramp.map(|(from, tokens, seq_len)| Ramp {
            old_mixer: Mixer::new(seed, position, &from, 4),
            from,
            tokens,
            seq_len,
            rows: 0,
        });
        Self { seed, position, mixer: Mixer::new(seed, position, &weights, 3), weights, ramp }
    }

    pub fn next(&mut self) -> usize {
        let Some(ramp) = &mut self.ramp else { return self.mixer.next() };
        let (row, tokens) = (ramp.rows, ramp.tokens.len());
        ramp.rows += 1;
        let whole_rows = tokens / ramp.seq_len;
        if row == whole_rows {
            self.mixer = Mixer::new(self.seed, self.position + row, &self.weights, 3);
        }
        let to_new = |rows: usize| (rows * rows * ramp.seq_len + tokens) / (2 * tokens);
        if row >= whole_rows || to_new(row + 1) > to_new(row) {
            self.mixer.next()
        } else {
            ramp.old_mixer.next()
        }
    }

    pub fn shares(&self, tokens: usize) -> Vec<u64> {
        let Some(ramp) = self.ramp.as_ref().filter(|ramp| ramp.tokens.contains(&tokens)) else {
            return self.weights.clone();
        };
        let term = |weights: &[u64], source: usize, part: usize| {
            let share = (u128::from(weights[source]) << 60) / u128::from(weights.iter().sum::<u64>());
            let term = (share * part as u128 / ramp.tokens.len() as u128) as u64;
            term.max(u64::from(weights[source] > 0 && part > 0))
        };
        let share = |source| {
            term(&ramp.from, source, ramp.tokens.end - tokens)
                + term(&self.weights, source, tokens - ramp.tokens.start)
        };
        (0..self.weights.len()).map(share).collect()
    }
}

pub fn lowest_terms(weights: Vec<u64>) -> Vec<u64> {
    let largest = weights.iter().copied().max().unwrap();
    let divisor =
        (1..=largest).rfind(|divisor| weights.iter().all(|weight| weight % divisor == 0)).unwrap_or(1);
    weights.into_iter().map(|weight| weight / divisor).collect()
}
