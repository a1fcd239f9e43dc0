//! Finds the files and folders that a glob matches, on disk or in a bucket.

use std::collections::HashMap;
use std::path::{Component, Path};

use glob::{MatchOptions, Pattern};

use super::checks;
use crate::storage::{Folder, Location, Neighbours};
use crate::types::{EntryKind, Error, Result, Warnings, has_glob_syntax, natural_order};

/// How deep `**` goes, which also ends a loop of links.
const MAX_DEPTH: usize = 32;
const MAX_ALTERNATIVES: usize = 4096;

/// A file or folder that a glob matched.
pub(super) struct Match {
    pub location: Location,
    pub kind: EntryKind,
    pub neighbours: Neighbours,
}

/// What a glob found.
#[derive(Default)]
pub(super) struct Expansion {
    /// Each once, in natural order.
    pub matches: Vec<Match>,
    /// Names that braces spelt out in full, and that do not exist.
    pub missing: Vec<Location>,
}

/// Finds all that `pattern` matches below `root`. A broken link that may stand for a folder gives a warning.
pub(super) fn expand(root: &Folder, pattern: &Path, warnings: &Warnings) -> Result<Expansion> {
    let mut walk = Walk { found: HashMap::new(), missing: Vec::new(), warnings };
    walk.below(root, &components(&pattern.to_string_lossy()), Route::default())?;
    let mut found: Vec<_> = walk
        .found
        .into_iter()
        .map(|(location, (kind, neighbours))| (location.to_string(), Match { location, kind, neighbours }))
        .collect();
    found.sort_by(|a, b| natural_order(&a.0, &b.0));
    Ok(Expansion { matches: found.into_iter().map(|(_, found)| found).collect(), missing: walk.missing })
}

/// A test for whether the last part of `pattern` would match a file's name.
pub(super) fn name_matcher(pattern: &Path) -> impl Fn(&str) -> bool + use<> {
    let choices = alternatives(&pattern.to_string_lossy()).unwrap_or_default();
    let last_part = |choice: &String| Pattern::new(choice.rsplit('/').next()?).ok();
    let patterns: Vec<_> = choices.iter().filter_map(last_part).collect();
    move |name| patterns.iter().any(|pattern| pattern.matches(name))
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

struct Walk<'a> {
    found: HashMap<Location, (EntryKind, Neighbours)>,
    missing: Vec<Location>,
    warnings: &'a Warnings,
}

/// How a walk has come to a folder.
#[derive(Clone, Copy, Default)]
struct Route {
    through_braces: bool,
    through_wildcard: bool,
    /// The folders that `**` has entered.
    depth: usize,
}

impl Walk<'_> {
    /// Adds what the remaining `parts` of a pattern match below `folder`.
    fn below(&mut self, folder: &Folder, parts: &[String], route: Route) -> Result<()> {
        let Some((part, rest)) = parts.split_first() else { return Ok(()) };
        // A web server does not say whether a folder exists.
        if folder.join(part).is_url() && !rest.is_empty() && !has_glob_syntax(part) {
            return self.below(&folder.join(part).as_folder(), rest, route);
        }
        // A name that exists is never a pattern, whatever brackets or braces it has.
        if let Some(kind) = folder.join(part).kind()? {
            return self.enter(folder.join(part), kind, &Neighbours::default(), rest, route);
        }
        if part.contains('{') {
            // Braces may span folders, as in `{a/b,c}`, so they are expanded in all the rest of the pattern.
            let pattern = parts.join("/");
            let choices = alternatives(&pattern)?;
            if choices != [pattern] {
                let route = Route { through_braces: true, ..route };
                return choices.iter().try_for_each(|choice| self.below(folder, &components(choice), route));
            }
        }
        if !part.contains(['*', '?', '[']) {
            if route.through_braces && !route.through_wildcard {
                self.missing.push(folder.join(part));
            }
            checks::warn_if_broken_link(&folder.join(part), self.warnings);
            return Ok(());
        }

        let (entries, route) = (folder.list()?, Route { through_wildcard: true, ..route });
        if part == "**" {
            let everything = ["*".into()];
            self.below(folder, if rest.is_empty() { &everything } else { rest }, route)?;
            let deeper = Route { depth: route.depth + 1, ..route };
            for (name, kind) in entries.into_iter().filter(|_| route.depth < MAX_DEPTH) {
                if !name.as_encoded_bytes().starts_with(b".") {
                    self.enter(folder.join(name), kind, &Neighbours::default(), parts, deeper)?;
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
                self.enter(folder.join(name), kind, &neighbours, rest, route)?;
            }
        }
        Ok(())
    }

    /// Takes an entry that matched one part of the pattern, and matches the `rest` below it.
    fn enter(
        &mut self,
        location: Location,
        kind: EntryKind,
        neighbours: &Neighbours,
        rest: &[String],
        route: Route,
    ) -> Result<()> {
        match kind {
            _ if rest.is_empty() => _ = self.found.insert(location, (kind, neighbours.clone())),
            EntryKind::Folder => self.below(&location.as_folder(), rest, route)?,
            EntryKind::File => checks::warn_if_broken_link(&location, self.warnings),
        }
        Ok(())
    }
}
