//! Checks the weights and phases of a config, and turns them into the integers that a mixture uses.

use std::collections::BTreeMap;

use checkpoint::state::{Mix, Stage};

use crate::corpus::source_name;
use crate::limits::MAX_POSITION;
use crate::{Error, Result, Settings};

/// The weights at the start, then each phase's.
pub(crate) fn schedule(settings: &Settings, seq_len: usize) -> Result<Vec<Stage>> {
    let given: BTreeMap<_, _> =
        settings.sources.iter().map(|source| (source_name(source), source.weight)).collect();
    let weights: Option<BTreeMap<_, _>> =
        given.iter().map(|(&name, &weight)| Some((name.to_owned(), weight?))).collect();
    if let Some(weights) = &weights {
        check("weight", weights)?;
    } else if given.values().any(Option::is_some) {
        let missing = given.iter().find(|(_, weight)| weight.is_none()).map_or("", |(name, _)| name);
        return Err(Error::of_source(
            missing,
            "weight",
            "is unset, but other sources have one; give all a weight, or none",
        ));
    }

    let mut stages = vec![Stage { position: 0, weights }];
    for (i, phase) in settings.phases.iter().enumerate() {
        let setting = format!("phase {} (from_token = {})", i + 1, phase.from_token);
        let refuse = |problem: String| Err(Error::setting(&setting, problem));
        if i > 0 && phase.from_token <= settings.phases[i - 1].from_token {
            return refuse("is out of order; list the phases by rising from_token".into());
        }
        if let Some(name) = phase.weights.keys().find(|name| !given.contains_key(name.as_str())) {
            let known: Vec<_> = given.keys().take(20).collect();
            return refuse(format!("its weights name {name:?}, which is no source; use the names {known:?}"));
        }
        if let Some(name) = given.keys().find(|&&name| !phase.weights.contains_key(name)) {
            return refuse(format!(
                "its weights leave out source {name:?}; name every source, with 0 to pause one"
            ));
        }
        check(&format!("weights of {setting}"), &phase.weights)?;
        let position = phase.from_token.div_ceil(seq_len as u64).min(MAX_POSITION);
        stages.push(Stage { position, weights: Some(phase.weights.clone()) });
    }
    Ok(stages)
}

fn check(setting: &str, weights: &BTreeMap<String, f64>) -> Result<()> {
    if let Some((name, weight)) = weights.iter().find(|(_, weight)| !(weight.is_finite() && **weight >= 0.0))
    {
        return Err(Error::of_source(
            name,
            setting,
            format!("is {weight}; use a finite number that is 0 or more"),
        ));
    }
    if weights.values().all(|&weight| weight == 0.0) {
        return Err(Error::setting(setting, "is zero for every source; give at least one a positive weight"));
    }
    Ok(())
}

/// The mix that `stage` gives among the sources in `sizes`, which holds each one's samples in an epoch.
pub(crate) fn mix(stage: &Stage, sizes: &BTreeMap<&str, u64>) -> Mix {
    let integers = match &stage.weights {
        None => sizes.values().map(|&samples| u128::from(samples)).collect(),
        Some(weights) => {
            decimal_integers(sizes.keys().map(|&name| weights.get(name).copied().unwrap_or(0.0)))
        }
    };
    let divisor = integers.iter().fold(0, |a, &b| gcd(a, b)).max(1);
    let total: u128 = integers.iter().map(|integer| integer / divisor).sum();
    let excess = (u128::BITS - total.leading_zeros()).saturating_sub(62);
    let positive = sizes.keys().zip(integers).filter(|(_, integer)| *integer > 0);
    let weights =
        positive.map(|(&name, integer)| (name.to_owned(), ((integer / divisor) >> excess).max(1) as u64));
    Mix { position: stage.position, weights: weights.collect() }
}

/// Scales the weights as they are written in decimal, so that 0.7 : 0.3 is exactly 7 : 3. The largest
/// gets 30 digits.
fn decimal_integers(weights: impl Iterator<Item = f64>) -> Vec<u128> {
    let decimal = |weight: f64| {
        let text = format!("{weight:e}");
        let (digits, exponent) = text.split_once('e')?;
        let digits: u128 = format!("{:0<30}", digits.replace('.', "")).parse().ok()?;
        (digits > 0).then_some((digits, exponent.parse::<i32>().ok()?))
    };
    let decimals: Vec<_> = weights.map(decimal).collect();
    let top = decimals.iter().flatten().map(|&(_, exponent)| exponent).max().unwrap_or(0);
    let scale =
        |(digits, exponent): (u128, i32)| (digits / 10u128.pow((top - exponent).min(30) as u32)).max(1);
    decimals.into_iter().map(|decimal| decimal.map_or(0, scale)).collect()
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn integers(a: f64, b: f64) -> Vec<u64> {
        let stage = Stage { position: 0, weights: Some([("a".to_owned(), a), ("b".to_owned(), b)].into()) };
        mix(&stage, &[("a", 1), ("b", 1)].into()).weights.into_values().collect()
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
