//! Checks the weights, phases and skips of a config, and puts them in order.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::settings::limits::{MAX_POSITION, check_range};
use crate::settings::{Settings, Skip};

/// Weights as the config gives them, and the number of tokens from which they apply.
#[derive(Clone, Debug)]
pub(crate) struct ResolvedPhase {
    pub from_token: u64,
    /// By source name. `None` mixes the sources in proportion to their sizes.
    pub weights: Option<BTreeMap<String, f64>>,
    /// The number of tokens at which its ramp ends, if it has one.
    pub ramp_end: Option<u64>,
}

/// One entry for the sources' own weights, and one for each phase.
pub(super) fn resolve_phases(settings: &Settings) -> Result<Vec<ResolvedPhase>> {
    let sources: BTreeMap<&str, Option<f64>> =
        settings.sources.iter().map(|source| (source.resolved_name(), source.weight)).collect();
    let mut phases =
        vec![ResolvedPhase { from_token: 0, weights: starting_weights(&sources)?, ramp_end: None }];

    for (i, phase) in settings.phases.iter().enumerate() {
        let setting = format!("phase {} (from_token = {})", i + 1, phase.from_token);
        let refuse = |problem: String| Err(Error::setting(&setting, problem));
        if i > 0 && phase.from_token <= settings.phases[i - 1].from_token {
            return refuse("is out of order; list the phases by rising from_token".into());
        }
        if let Some(end) = phases[i].ramp_end.filter(|&end| end > phase.from_token) {
            let room = phase.from_token - phases[i].from_token;
            let problem = format!(
                "is {}, so the ramp would end at token {end}, after the next phase starts at {}; lower it to {room} \
                 or less, or move that phase",
                end - phases[i].from_token,
                phase.from_token
            );
            return Err(Error::setting(format!("ramp_tokens of phase {i}"), problem));
        }
        if let Some(name) = phase.weights.keys().find(|name| !sources.contains_key(name.as_str())) {
            let known: Vec<_> = sources.keys().take(20).collect();
            return refuse(format!("its weights name {name:?}, which is no source; use the names {known:?}"));
        }
        if let Some(name) = sources.keys().find(|&&name| !phase.weights.contains_key(name)) {
            return refuse(format!(
                "its weights leave out source {name:?}; name every source, with 0 to pause one"
            ));
        }
        check_weights(&format!("weights of {setting}"), &phase.weights)?;
        let ramp_tokens = phase.ramp_tokens.unwrap_or(0);
        check_range(&format!("ramp_tokens of phase {}", i + 1), ramp_tokens, 0..=MAX_POSITION)?;
        phases.push(ResolvedPhase {
            from_token: phase.from_token,
            weights: Some(phase.weights.clone()),
            ramp_end: (ramp_tokens > 0).then_some(phase.from_token.saturating_add(ramp_tokens)),
        });
    }
    Ok(phases)
}

/// The skips in order of their updates.
pub(super) fn resolve_skips(settings: &Settings) -> Result<Vec<Skip>> {
    for (number, skip) in (1..).zip(&settings.skips) {
        check_range(&format!("updates of skip {number}"), skip.updates, 1..=u64::MAX)?;
    }
    let mut skips = settings.skips.clone();
    skips.sort_by_key(|skip| skip.at_update);
    if let Some([first, second]) = skips.array_windows().find(|[a, b]| a.at_update == b.at_update) {
        let problem = format!(
            "two have at_update = {}, with updates = {} and {}; keep one, with all the updates to pass over",
            first.at_update, first.updates, second.updates
        );
        return Err(Error::setting("skip", problem));
    }
    Ok(skips)
}

/// Either every source has a weight, or none has.
fn starting_weights(sources: &BTreeMap<&str, Option<f64>>) -> Result<Option<BTreeMap<String, f64>>> {
    if sources.values().all(Option::is_none) {
        return Ok(None);
    }
    let mut weights = BTreeMap::new();
    for (&name, weight) in sources {
        let problem = "is unset, but other sources have one; give all a weight, or none";
        weights.insert(name.to_owned(), weight.ok_or_else(|| Error::of_source(name, "weight", problem))?);
    }
    check_weights("weight", &weights)?;
    Ok(Some(weights))
}

fn check_weights(setting: &str, weights: &BTreeMap<String, f64>) -> Result<()> {
    for (name, &weight) in weights {
        if !weight.is_finite() || weight < 0.0 {
            let problem = format!("is {weight}; use a finite number that is 0 or more");
            return Err(Error::of_source(name, setting, problem));
        }
    }
    if weights.values().all(|&weight| weight == 0.0) {
        return Err(Error::setting(setting, "is zero for every source; give at least one a positive weight"));
    }
    Ok(())
}
