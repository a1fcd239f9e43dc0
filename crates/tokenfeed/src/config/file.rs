//! Reads a config file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::{Table, Value};

use super::keys::{self, DEFAULTS, RUN, SOURCE, apply, setting, unknown};
use super::value::{float, integer};
use crate::{Error, Phase, Result, Settings, SourceSettings};

const MAX_BYTES: u64 = 16 << 20;

pub(super) fn load(path: &Path) -> Result<Settings> {
    let refuse = |problem: String| Error::Config { path: path.display().to_string(), problem };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| refuse(format!("cannot read the config: {cause}; check the path")))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(refuse(format!(
            "is larger than {} MiB, the limit for a config; check the path",
            MAX_BYTES >> 20
        )));
    }
    let text = decode(&bytes).ok_or_else(|| refuse("is not UTF-8 text; save it as UTF-8".into()))?;
    let table =
        text.parse().map_err(|cause: toml::de::Error| refuse(cause.to_string().trim_end().to_owned()))?;
    // Absolute, so that the paths hold if the program changes its working directory before opening them.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    from_table(table, Some(&folder)).map_err(|cause| refuse(cause.to_string()))
}

/// UTF-8, or UTF-16 with a byte order mark as PowerShell writes it; with any line ending.
fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = rest.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    };
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn from_table(mut table: Table, folder: Option<&Path>) -> Result<Settings> {
    let mut settings = Settings::default();
    take_lists(&mut settings, &mut table, folder)?;
    for (key, value) in &table {
        let known = apply(RUN, &mut settings, key, value)
            .or_else(|| apply(DEFAULTS, &mut settings.defaults, key, value));
        known.unwrap_or_else(|| match keys::all().any(|known| known.name == key) {
            true => Err(setting(key, "belongs to one source; move it below a [[source]] line")),
            false => Err(unknown(key, keys::all().map(|key| key.name).chain(["source", "phase"]))),
        })?;
    }
    if let (Some(folder), Some(cache_dir)) = (folder, &mut settings.cache_dir) {
        *cache_dir = folder.join(&*cache_dir);
    }
    Ok(settings)
}

/// Moves `source` and `phase`, where present, from `table` into `settings`.
pub(super) fn take_lists(settings: &mut Settings, table: &mut Table, folder: Option<&Path>) -> Result<()> {
    if let Some(sources) = table.remove("source") {
        settings.sources = each_table("source", &sources, |table| source(table, folder))?;
    }
    if let Some(phases) = table.remove("phase") {
        settings.phases = each_table("phase", &phases, phase)?;
    }
    Ok(())
}

fn each_table<T>(key: &str, value: &Value, read: impl Fn(&Table) -> Result<T>) -> Result<Vec<T>> {
    let read = |(i, item): (usize, &Value)| {
        let table = item
            .as_table()
            .ok_or_else(|| setting(key, format!("must be a table; write [[{key}]], and its keys below")))?;
        read(table).map_err(|error| match error {
            Error::Setting { setting, problem } => {
                Error::Setting { setting: format!("{setting} of {key} {}", i + 1), problem }
            }
            other => other,
        })
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().enumerate().map(read).collect()
}

/// TOML gives every line to the table above it, which is an easy slip.
fn misplaced(key: &str, known: impl Iterator<Item = &'static str>) -> Error {
    match keys::all().find(|other| other.name == key) {
        Some(other) if !other.is_of_source => {
            setting(key, "belongs to the whole run; move it above the first [[source]] or [[phase]]")
        }
        _ => unknown(key, known),
    }
}

fn source(table: &Table, folder: Option<&Path>) -> Result<SourceSettings> {
    let mut source = SourceSettings::default();
    source.base_dir = folder.map(Path::to_owned);
    for (key, value) in table {
        apply(SOURCE, &mut source, key, value)
            .unwrap_or_else(|| Err(misplaced(key, keys::all().map(|key| key.name))))?;
    }
    Ok(source)
}

fn phase(table: &Table) -> Result<Phase> {
    const KEYS: [&str; 2] = ["from_token", "weights"];
    if let Some(key) = table.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(misplaced(key, KEYS.into_iter()));
    }
    let from_token = table
        .get("from_token")
        .ok_or_else(|| setting("from_token", "is missing; give the token count where it starts"))?;
    let weights = table.get("weights").and_then(Value::as_table);
    let weights =
        weights.ok_or_else(|| setting("weights", "must be a table, such as { web = 0.4, code = 0.6 }"))?;
    let weight = |(name, value): (&String, &Value)| {
        Ok((name.clone(), float(value).map_err(|problem| setting(&format!("weights.{name}"), problem))?))
    };
    let weights = weights.iter().map(weight).collect::<Result<Vec<_>>>()?;
    Ok(Phase::new(integer(from_token).map_err(|problem| setting("from_token", problem))?, weights))
}
