//! Applies a flag or a keyword argument on top of a config.

use std::path::{Path, PathBuf};

use toml::Value;

use super::keys;
use crate::{DocumentList, Input, Result, Settings, SourceSettings};

/// Sets a key of the run, or a source's key on every source.
pub(super) fn apply(settings: &mut Settings, key: &str, value: &Value) -> Result<()> {
    if keys::set_on_run(settings, key, value)? {
        return Ok(());
    }
    // It is tried on a spare source first, so that a wrong key or value leaves the settings as they were.
    if !keys::set_on_source(&mut SourceSettings::default(), key, value)? {
        return Err(keys::unknown_at_top_level(key));
    }
    if settings.sources.is_empty() {
        settings.sources.push(SourceSettings::default());
    }
    for source in &mut settings.sources {
        keys::set_on_source(source, key, value)?;
        if source.base_dir.is_some() {
            make_paths_absolute(source, key);
        }
    }
    Ok(())
}

/// Paths in a config file are relative to that file, but those in an override are relative to the working
/// directory. So the paths that were just set under `key` are made absolute.
fn make_paths_absolute(source: &mut SourceSettings, key: &str) {
    if key == "path" {
        for input in &mut source.path {
            if let Input::Path(path) = input {
                *path = absolute(path);
            }
        }
    } else if let ("exclude_documents", Some(DocumentList::File(path))) = (key, &mut source.exclude_documents)
    {
        *path = absolute(path);
    } else if key == "mask" {
        // Any other value is the name of a column, or `none`.
        let is_path = |mask: &str| mask.contains(['/', '*']) || Path::new(mask).exists();
        for mask in source.mask.iter_mut().filter(|mask| is_path(mask)) {
            *mask = absolute(Path::new(mask)).to_string_lossy().into_owned();
        }
    }
}

fn absolute(path: &Path) -> PathBuf {
    // The reader expands a leading `~`.
    let is_relative = !checkpoint::paths::is_like_url(path) && !path.starts_with("~");
    std::path::absolute(path).ok().filter(|_| is_relative).unwrap_or_else(|| path.to_owned())
}

/// Splits a flag's value at commas, but not at those inside a glob's braces, an existing file's name, or a URL's
/// password or query.
pub(super) fn split_list(text: &str) -> Value {
    let is_file = Path::new(text).exists();
    let mut open_braces = 0;
    let pieces = text.split(|letter| {
        open_braces += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && open_braces == 0 && !is_file
    });
    let mut items: Vec<String> = Vec::new();
    for piece in pieces {
        match items.last_mut() {
            Some(url) if continues_url(url, piece) => *url += &format!(",{piece}"),
            _ => items.push(piece.to_owned()),
        }
    }
    Value::Array(
        items.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).map(Value::from).collect(),
    )
}

/// Whether `piece` is the rest of the query or of the password of `url`, and not the list's next item.
fn continues_url(url: &str, piece: &str) -> bool {
    let Some((_, rest)) = url.split_once("://").filter(|_| !piece.contains("://")) else { return false };
    let is_query = rest.contains('?') && piece.contains(['&', '=']) && !Path::new(piece).exists();
    is_query || (rest.contains(':') && !rest.contains(['/', '@']))
}
