//! Finds the files and folders that a glob matches, on disk or in a bucket.

use std::collections::HashMap;
use std::path::{Component, Path};

use glob::{MatchOptions, Pattern};

use crate::storage::{Folder, Location, Neighbours};
use crate::types::{EntryKind, Error, Result, natural_order};

/// How deep `**` goes, which also ends a loop of links.
const MAX_DEPTH: usize = 32;
const MAX_ALTERNATIVES: usize = 4096;

/// A file or folder that a glob matched.
pub(super) struct Match {
    pub location: Location,
    pub kind: EntryKind,
    pub neighbours: Neighbours,
}

/// All that `pattern` matches below `root`, each once, in natural order.
pub(super) fn expand(root: &Folder, pattern: &Path) -> Result<Vec<Match>> {
    let mut found = HashMap::new();
    walk(root, &components(&pattern.to_string_lossy()), 0, &mut found)?;
    let mut found: Vec<_> = found
        .into_iter()
        .map(|(location, (kind, neighbours))| (location.to_string(), Match { location, kind, neighbours }))
        .collect();
    found.sort_by(|a, b| natural_order(&a.0, &b.0));
    Ok(found.into_iter().map(|(_, found)| found).collect())
}

fn components(pattern: &str) -> Vec<String> {
    let parts = Path::new(pattern).components().filter(|part| *part != Component::CurDir);
    parts.map(|part| part.as_os_str().to_string_lossy().into()).collect()
}

/// Spells out each `{a,b}` of a pattern.
fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let (mut open, mut done) = (vec![pattern.to_string()], Vec::new());
    while let Some(next) = open.pop() {
        let braces = next.split_once('}').and_then(|(front, after)| Some((front.rsplit_once('{')?, after)));
        match braces {
            Some(((before, choices), after)) => {
                open.extend(choices.split(',').map(|choice| format!("{before}{choice}{after}")))
            }
            None => done.push(next),
        }
        if open.len() + done.len() > MAX_ALTERNATIVES {
            return Err(Error::setting(
                "path",
                format!("{pattern:?} has over {MAX_ALTERNATIVES} alternatives; use *"),
            ));
        }
    }
    Ok(done)
}

/// Adds to `found` what the remaining `parts` of a pattern match below `folder`. `depth` counts the folders that
/// `**` has entered.
fn walk(
    folder: &Folder,
    parts: &[String],
    depth: usize,
    found: &mut HashMap<Location, (EntryKind, Neighbours)>,
) -> Result<()> {
    let Some((part, rest)) = parts.split_first() else { return Ok(()) };
    let mut enter = |location: Location, kind, neighbours: &Neighbours| {
        if rest.is_empty() {
            found.insert(location, (kind, neighbours.clone()));
        } else if kind == EntryKind::Folder {
            walk(&location.as_folder(), rest, depth, found)?;
        }
        Ok::<_, Error>(())
    };
    // A name that exists is never a pattern, whatever brackets or braces it has.
    if let Some(kind) = folder.join(part).kind()? {
        return enter(folder.join(part), kind, &Neighbours::default());
    }
    if part.contains('{') {
        // Braces may span folders, as in `{a/b,c}`, so they are expanded in all the rest of the pattern.
        let pattern = parts.join("/");
        let choices = alternatives(&pattern)?;
        if choices != [pattern] {
            return choices.iter().try_for_each(|choice| walk(folder, &components(choice), depth, found));
        }
    }
    if !part.contains(['*', '?', '[']) {
        return Ok(());
    }
    let entries = folder.list()?;
    if part == "**" {
        let everything = ["*".into()];
        walk(folder, if rest.is_empty() { &everything } else { rest }, depth, found)?;
        for (name, kind) in entries {
            if kind == EntryKind::Folder && depth < MAX_DEPTH && !name.as_encoded_bytes().starts_with(b".") {
                walk(&folder.join(name).as_folder(), parts, depth + 1, found)?;
            }
        }
        return Ok(());
    }
    let pattern = Pattern::new(part)
        .map_err(|cause| Error::setting("path", format!("{part:?} is not a glob: {}", cause.msg)))?;
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let neighbours = Neighbours::listed(&entries);
    for (name, kind) in entries {
        if pattern.matches_with(&name.to_string_lossy(), options) {
            enter(folder.join(name), kind, &neighbours)?;
        }
    }
    Ok(())
}
