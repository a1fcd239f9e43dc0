//! Checks the weights and phases of a config, and puts them into one list.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::settings::limits::MAX_POSITION;

/// Weights as the config gives them, and the position from which they apply.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub position: u64,
    /// By source name. `None` mixes the sources in proportion to their sizes.
    pub weights: Option<BTreeMap<String, f64>>,
}

/// One stage for the sources' own weights at position 0, and one for each phase.
pub(super) fn resolve(settings: &Settings, seq_len: usize) -> Result<Vec<Stage>> {
    let sources: BTreeMap<&str, Option<f64>> =
        settings.sources.iter().map(|source| (source.resolved_name(), source.weight)).collect();
    let mut stages = vec![Stage { position: 0, weights: starting_weights(&sources)? }];

    for (i, phase) in settings.phases.iter().enumerate() {
        let setting = format!("phase {} (from_token = {})", i + 1, phase.from_token);
        let refuse = |problem: String| Err(Error::setting(&setting, problem));
        if i > 0 && phase.from_token <= settings.phases[i - 1].from_token {
            return refuse("is out of order; list the phases by rising from_token".into());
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
        let position = phase.from_token.div_ceil(seq_len as u64).min(MAX_POSITION);
        stages.push(Stage { position, weights: Some(phase.weights.clone()) });
    }
    Ok(stages)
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
