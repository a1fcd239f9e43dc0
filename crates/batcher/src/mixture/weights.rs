//! Turns the weights of a config into the integers that the mixture uses.
//!
//! Only the ratios as they are written in decimal matter: 0.7 to 0.3 is exactly 7 to 3, although neither
//! number is exact in binary.

use std::collections::BTreeMap;

use crate::settings::Stage;

/// The number of decimal digits that the largest weight is scaled to.
const DIGITS: usize = 30;
/// Weights are scaled down until their sum has at most this many bits.
const MAX_TOTAL_BITS: u32 = 62;

/// The number of samples in one epoch of each source, by name.
pub(crate) type SourceSizes<'a> = BTreeMap<&'a str, u64>;

/// Integer weights, and the position from which they apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mix {
    pub position: u64,
    /// By source name, in lowest terms. A source whose weight is 0 is left out.
    pub weights: BTreeMap<String, u64>,
}

impl Mix {
    /// The mix that `stage` gives among the sources in `sizes`.
    pub fn of_stage(stage: &Stage, sizes: &SourceSizes<'_>) -> Self {
        let integers = match &stage.weights {
            None => sizes.values().map(|&samples| u128::from(samples)).collect(),
            Some(weights) => to_integers(sizes.keys().map(|&name| weights.get(name).copied().unwrap_or(0.0))),
        };
        let divisor = integers.iter().copied().fold(0, gcd).max(1);
        let total: u128 = integers.iter().map(|integer| integer / divisor).sum();
        let excess_bits = (u128::BITS - total.leading_zeros()).saturating_sub(MAX_TOTAL_BITS);

        let mut weights = BTreeMap::new();
        for (&name, integer) in sizes.keys().zip(integers) {
            if integer > 0 {
                weights.insert(name.to_owned(), ((integer / divisor) >> excess_bits).max(1) as u64);
            }
        }
        Self { position: stage.position, weights }
    }

    /// The mixes that a whole `schedule` gives. If several stages start at one position, the last counts.
    pub fn of_schedule(schedule: &[Stage], sizes: &SourceSizes<'_>) -> Vec<Self> {
        let by_position = schedule.chunk_by(|a, b| a.position == b.position);
        by_position.filter_map(<[Stage]>::last).map(|stage| Self::of_stage(stage, sizes)).collect()
    }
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
        let stage = Stage { position: 0, weights: Some([("a".to_owned(), a), ("b".to_owned(), b)].into()) };
        Mix::of_stage(&stage, &[("a", 1), ("b", 1)].into()).weights.into_values().collect()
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
