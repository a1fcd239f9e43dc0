//! Draws text from a model, a token at a time.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy)]
pub struct Sampling {
    /// 0 always takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    /// New tokens before the end token may come.
    pub min_length: usize,
    pub max_length: usize,
}

impl Sampling {
    /// The tokens that follow `prompt`, up to but without `end`.
    pub fn generate<E>(
        &self,
        prompt: Vec<u32>,
        end: u32,
        seed: u64,
        next_logits: impl Fn(&[u32]) -> Result<Vec<f32>, E>,
    ) -> Result<Vec<u32>, E> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (start, mut tokens) = (prompt.len(), prompt);
        for length in 0..self.max_length {
            let logits = (0..).zip(next_logits(&tokens)?);
            let allowed = logits.filter(|&(token, _)| token != end || length >= self.min_length);
            match self.draw(allowed.collect(), random.random()) {
                token if token == end => break,
                token => tokens.push(token),
            }
        }
        Ok(tokens.split_off(start))
    }

    /// Picks one of `(token, logit)`, given a uniform `chance` below 1.
    fn draw(&self, mut logits: Vec<(u32, f32)>, chance: f32) -> u32 {
        logits.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (likeliest, highest) = logits[0];
        if self.temperature == 0.0 {
            return likeliest;
        }
        if self.top_k > 0 {
            logits.truncate(self.top_k);
        }
        let mut total = 0.0;
        let add = |&(_, logit): &(u32, f32)| {
            total += ((logit - highest) / self.temperature).exp();
            total
        };
        let running: Vec<f32> = logits.iter().map(add).collect();
        let last = running.partition_point(|&sum| sum < self.top_p * total);
        logits[running[..last].partition_point(|&sum| sum <= chance * running[last])].0
    }
}
