//! Turns a table with the structure of a config file into settings, and back.
//!
//! Throughout, `folder` is where relative paths start from. `None` stands for the working directory.

use std::path::Path;

use toml::{Table, Value};

use super::keys::{self, setting_error};
use super::spelling::ToValue;
use super::value::{float, integer, items, path};
use crate::{Error, Phase, Result, Settings, Skip, SourceSettings};

pub(super) fn to_settings(mut table: Table, folder: Option<&Path>) -> Result<Settings> {
    let mut settings = Settings::default();
    take_tables(&mut settings, &mut table, folder)?;
    for (key, value) in &table {
        if keys::set_on_run(&mut settings, key, value)? || keys::set_default(&mut settings, key, value)? {
            continue;
        }
        return Err(match keys::find(key) {
            Some(_) => setting_error(key, "belongs to one source; move it below a [[source]] line"),
            None => keys::unknown_at_top_level(key),
        });
    }
    // A URL is left as it is, to be refused.
    if let (Some(folder), Some(cache_dir)) = (folder, &mut settings.cache_dir)
        && !checkpoint::paths::is_like_url(cache_dir)
    {
        *cache_dir = folder.join(&*cache_dir);
    }
    Ok(settings)
}

/// If `table` has `source`, `phase` or `skip`, removes it from there and replaces that list in `settings`.
pub(super) fn take_tables(settings: &mut Settings, table: &mut Table, folder: Option<&Path>) -> Result<()> {
    if let Some(sources) = table.remove("source") {
        settings.sources = each_table("source", &sources, |table| to_source(table, folder))?;
    }
    if let Some(phases) = table.remove("phase") {
        settings.phases = each_table("phase", &phases, to_phase)?;
    }
    if let Some(skips) = table.remove("skip") {
        settings.skips = each_table("skip", &skips, to_skip)?;
    }
    Ok(())
}

/// Converts each table of the list under `key`. An error says which one it is about, as in "weight of
/// source 2".
fn each_table<T>(key: &str, list: &Value, convert: impl Fn(&Table) -> Result<T>) -> Result<Vec<T>> {
    let mut converted = Vec::new();
    for (number, item) in (1..).zip(items(list)) {
        let Some(table) = item.as_table() else {
            return Err(setting_error(key, format!("must be a table; write [[{key}]], and its keys below")));
        };
        converted.push(convert(table).map_err(|error| match error {
            Error::Setting { setting, problem } => {
                setting_error(&format!("{setting} of {key} {number}"), problem)
            }
            other => other,
        })?);
    }
    Ok(converted)
}

fn to_source(table: &Table, folder: Option<&Path>) -> Result<SourceSettings> {
    let mut source = SourceSettings::default();
    source.base_dir = folder.map(Path::to_owned);
    for (key, value) in table {
        if key == "base_dir" {
            let own = path(value).map_err(|problem| setting_error(key, problem))?;
            source.base_dir = Some(folder.unwrap_or(Path::new("")).join(own));
        } else if !keys::set_on_source(&mut source, key, value)? {
            return Err(misplaced_or_unknown(key, keys::all().map(|key| key.name)));
        }
    }
    Ok(source)
}

fn to_phase(table: &Table) -> Result<Phase> {
    check_keys(table, &["from_token", "weights", "ramp_tokens"])?;
    let from_token = required_count(table, "from_token", "the token count where it starts")?;
    let Some(weights) = table.get("weights").and_then(Value::as_table) else {
        return Err(setting_error("weights", "must be a table, such as { web = 0.4, code = 0.6 }"));
    };
    let mut phase = Phase::default();
    for (name, weight) in weights {
        let weight = float(weight).map_err(|problem| setting_error(&format!("weights.{name}"), problem))?;
        phase.weights.insert(name.clone(), weight);
    }
    phase.from_token = from_token;
    phase.ramp_tokens = count(table, "ramp_tokens")?;
    Ok(phase)
}

fn to_skip(table: &Table) -> Result<Skip> {
    check_keys(table, &["at_update", "updates"])?;
    let at_update = required_count(table, "at_update", "the update that is next when the skip is made")?;
    Ok(Skip::new(at_update, required_count(table, "updates", "how many updates to pass over")?))
}

fn check_keys(table: &Table, known: &[&'static str]) -> Result<()> {
    let unknown = table.keys().find(|key| !known.contains(&key.as_str()));
    unknown.map_or(Ok(()), |key| Err(misplaced_or_unknown(key, known.iter().copied())))
}

fn count(table: &Table, key: &str) -> Result<Option<u64>> {
    table.get(key).map(integer).transpose().map_err(|problem| setting_error(key, problem))
}

fn required_count(table: &Table, key: &str, meaning: &str) -> Result<u64> {
    count(table, key)?.ok_or_else(|| setting_error(key, format!("is missing; give {meaning}")))
}

/// In TOML every line belongs to the table above it, so a key of the run easily ends up in a source, phase or skip.
fn misplaced_or_unknown(key: &str, known: impl Iterator<Item = &'static str>) -> Error {
    if keys::find(key).is_some_and(|key| !key.is_of_source) {
        return setting_error(
            key,
            "belongs to the whole run; move it above the first [[source]], [[phase]] or [[skip]]",
        );
    }
    keys::unknown(key, known)
}

/// The inverse of [`to_settings`], with no folder.
pub(super) fn from_settings(settings: &Settings) -> Result<Table> {
    let mut table = keys::of_run(settings)?;
    let lists = [
        ("source", settings.sources.iter().map(from_source).collect::<Result<Vec<_>>>()?),
        ("phase", settings.phases.iter().map(from_phase).collect::<Result<_>>()?),
        ("skip", settings.skips.iter().map(from_skip).collect::<Result<_>>()?),
    ];
    table.extend(
        lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(key, list)| (key.into(), list.into())),
    );
    Ok(table)
}

fn from_source(source: &SourceSettings) -> Result<Table> {
    with(keys::of_source(source)?, [("base_dir", source.base_dir.as_ref())])
}

fn from_phase(phase: &Phase) -> Result<Table> {
    let weights = Table::from_iter([("weights".into(), phase.weights.clone().into())]);
    with(weights, [("from_token", Some(&phase.from_token)), ("ramp_tokens", phase.ramp_tokens.as_ref())])
}

fn from_skip(skip: &Skip) -> Result<Table> {
    with(Table::new(), [("at_update", Some(&skip.at_update)), ("updates", Some(&skip.updates))])
}

/// Adds the keys that have a value to `table`.
fn with<const N: usize>(mut table: Table, keys: [(&str, Option<&impl ToValue>); N]) -> Result<Table> {
    for (key, value) in keys.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        table.insert(key.into(), value.to_value().map_err(|problem| setting_error(key, problem))?);
    }
    Ok(table)
}
