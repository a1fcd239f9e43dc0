//! Turns the weights of a config into the integers that the mixture uses.
//!
//! Only the ratios as they are written in decimal matter: 0.7 to 0.3 is exactly 7 to 3, although neither
//! number is exact in binary.

use std::collections::BTreeMap;

/// The number of decimal digits that the largest weight is scaled to.
const DIGITS: usize = 30;
/// Weights are scaled down until their sum has at most this many bits.
const MAX_TOTAL_BITS: u32 = 62;
/// The shares inside a ramp are counted in units of 2^-60.
const SHARE_BITS: u32 = 60;

/// The number of slots in one epoch of each source, by name.
pub(crate) type SourceSizes<'a> = BTreeMap<&'a str, u128>;

/// By source name. A source whose weight is 0 is left out.
pub(crate) type Weights = BTreeMap<String, u64>;

/// The weights of the config or of one of its phases, and the position from which they apply.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub position: u64,
    /// By source name. `None` mixes the sources in proportion to their sizes.
    pub weights: Option<BTreeMap<String, f64>>,
    /// The number of tokens at which its ramp ends, if it has one.
    pub ramp_end: Option<u64>,
}

/// Integer weights, and the position from which they apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mix {
    pub position: u64,
    /// In lowest terms. With a ramp, these are the weights that it leads to.
    pub weights: Weights,
    pub ramp: Option<Ramp>,
}

/// Moves the shares from those of `from` to a [`Mix`]'s own, over `tokens` tokens in rows of `seq_len`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ramp {
    pub from: Weights,
    pub tokens: u64,
    pub seq_len: u64,
}

impl Ramp {
    /// The rows that lie wholly inside it.
    pub fn rows(&self) -> u64 {
        self.tokens / self.seq_len
    }
}

impl Mix {
    /// The sources that it draws from. A name may come twice.
    pub fn sources(&self) -> impl Iterator<Item = &String> {
        self.weights.keys().chain(self.ramp.iter().flat_map(|ramp| ramp.from.keys()))
    }

    /// The first position after its ramp.
    pub fn fixed_from(&self) -> u64 {
        self.position + self.ramp.as_ref().map_or(0, Ramp::rows)
    }

    /// The weights once `tokens` tokens have been delivered since its start.
    pub fn weights_after(&self, tokens: u128) -> Weights {
        let Some(ramp) = self.ramp.as_ref().filter(|ramp| tokens < ramp.tokens.into()) else {
            return self.weights.clone();
        };
        let mut shares = Weights::new();
        for (weights, part) in [(&ramp.from, u128::from(ramp.tokens) - tokens), (&self.weights, tokens)] {
            let total: u128 = weights.values().map(|&weight| u128::from(weight)).sum();
            for (name, &weight) in weights.iter().filter(|_| part > 0) {
                let share = (u128::from(weight) << SHARE_BITS) / total * part / u128::from(ramp.tokens);
                *shares.entry(name.clone()).or_default() += (share as u64).max(1);
            }
        }
        shares
    }
}

/// The weights that `stage` gives among the sources in `sizes`.
pub(crate) fn integer_weights(stage: &Stage, sizes: &SourceSizes<'_>) -> Weights {
    let integers = match &stage.weights {
        None => sizes.values().copied().collect(),
        Some(weights) => to_integers(sizes.keys().map(|&name| weights.get(name).copied().unwrap_or(0.0))),
    };
    let divisor = integers.iter().copied().fold(0, gcd).max(1);
    let total: u128 = integers.iter().map(|integer| integer / divisor).sum();
    let excess_bits = (u128::BITS - total.leading_zeros()).saturating_sub(MAX_TOTAL_BITS);

    let mut weights = Weights::new();
    for (&name, integer) in sizes.keys().zip(integers) {
        if integer > 0 {
            weights.insert(name.to_owned(), ((integer / divisor) >> excess_bits).max(1) as u64);
        }
    }
    weights
}

/// `factor × whole`, rounded down, with `factor` as it is written in decimal. So 0.29 of 100 is 29. A result too large
/// to compute is `u128::MAX`.
pub(crate) fn fraction_of(whole: u128, factor: f64) -> u128 {
    let Some((mut digits, exponent)) = to_decimal(factor) else { return 0 };
    let mut exponent = exponent - (DIGITS as i32 - 1);
    while digits.is_multiple_of(10) {
        (digits, exponent) = (digits / 10, exponent + 1);
    }
    let (product, scale) = (digits.saturating_mul(whole), 10u128.saturating_pow(exponent.unsigned_abs()));
    if exponent < 0 && product < u128::MAX { product / scale } else { product.saturating_mul(scale) }
}

/// Multiplies all weights by the power of ten that gives the largest one [`DIGITS`] digits. A positive
/// weight stays positive, however small it is.
fn to_integers(weights: impl Iterator<Item = f64>) -> Vec<u128> {
    let decimals: Vec<_> = weights.map(to_decimal).collect();
    let largest_exponent = decimals.iter().flatten().map(|&(_, exponent)| exponent).max().unwrap_or(0);
    let scale = |(digits, exponent): (u128, i32)| {
        let dropped_digits = (largest_exponent - exponent).min(DIGITS as i32);
        (digits / 10u128.pow(dropped_digits as u32)).max(1)
    };
    decimals.into_iter().map(|decimal| decimal.map_or(0, scale)).collect()
}

/// The shortest decimal digits that identify `weight`, padded with zeros to [`DIGITS`], and its exponent.
/// For example, 0.25 gives `(25000…0, -1)`. A weight of zero gives `None`.
fn to_decimal(weight: f64) -> Option<(u128, i32)> {
    let text = format!("{weight:e}");
    let (digits, exponent) = text.split_once('e')?;
    let digits: u128 = format!("{:0<DIGITS$}", digits.replace('.', "")).parse().ok()?;
    (digits > 0).then_some((digits, exponent.parse().ok()?))
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn integers(a: f64, b: f64) -> Vec<u64> {
        let weights = Some([("a".to_owned(), a), ("b".to_owned(), b)].into());
        let stage = Stage { position: 0, weights, ramp_end: None };
        integer_weights(&stage, &[("a", 1), ("b", 1)].into()).into_values().collect()
    }

    #[test]
    fn a_fraction_is_taken_as_written() {
        let of_100 = [0.29, 2.5, 40.0, 0.009, 1e-300, 1e300].map(|factor| fraction_of(100, factor));
        assert_eq!(of_100, [29, 250, 4000, 0, 0, u128::MAX]);
    }

    #[test]
    fn only_the_ratio_as_written_matters() {
        for (a, b) in [(0.7, 0.3), (70.0, 30.0), (7e300, 3e300), (1.4e-9, 6e-10)] {
            assert_eq!(integers(a, b), [7, 3]);
        }
        assert_eq!(integers(-0.0, 0.3), [1]);
        assert_eq!(integers(f64::MAX, f64::MIN_POSITIVE)[1], 1);
    }
}
