//! Turns a file, folder, glob or prefix into the shards that it means, in natural order.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};

use crate::formats::{self, Context, Facts, Plan};
use crate::names::{self, Role};
use crate::storage::{Folder, Kind, Location};
use crate::{Error, Result};

/// How deep `**` goes, which also ends a loop of links.
const MAX_DEPTH: usize = 32;
const MAX_ALTERNATIVES: usize = 4096;

/// A shard that is not opened yet.
pub(crate) struct Candidate {
    pub location: Location,
    pub plan: Plan,
}

/// The files beside a shard. Where its folder was listed, asking about one costs nothing.
#[derive(Clone, Default)]
pub(crate) struct Neighbours(Option<Arc<HashSet<OsString>>>);

impl Neighbours {
    fn listed(entries: &[(OsString, Kind)]) -> Self {
        Self(Some(Arc::new(entries.iter().map(|(name, _)| name.clone()).collect())))
    }

    pub fn find(&self, folder: &Folder, name: &str) -> Result<Option<Location>> {
        let exists = match &self.0 {
            Some(names) => names.contains(std::ffi::OsStr::new(name)),
            None => folder.join(name).kind()?.is_some(),
        };
        Ok(exists.then(|| folder.join(name)))
    }
}

/// Whether `path` is, or ends with, the name or path `suffix`.
pub(crate) fn ends_with(path: &str, suffix: &str) -> bool {
    let suffix = suffix.trim_start_matches("./");
    !suffix.is_empty() && path.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
}

/// Lists the inputs of one source.
pub(crate) struct Lister<'a> {
    context: &'a Context<'a>,
    /// What each folder's own index says about the files that were picked from it.
    catalogs: HashMap<Folder, HashMap<Location, Plan>>,
    pub facts: Vec<Facts>,
}

impl<'a> Lister<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, catalogs: HashMap::new(), facts: Vec::new() }
    }

    fn is_excluded(&self, location: &Location) -> bool {
        self.context.options.exclude.iter().any(|suffix| ends_with(&location.to_string(), suffix))
    }

    pub fn list(&mut self, path: &Path) -> Result<Vec<Candidate>> {
        if path.as_os_str().is_empty() {
            return Err(Error::setting("path", "is empty; name a file, folder or glob"));
        }
        let (root, rest) = self.context.root_of(path)?;
        let location = root.join(&rest);
        let unlisted = Neighbours::default();
        let prefixed = |end: &str| location.folder().join(format!("{}.{end}", location.name()));
        let is_prefix =
            || Ok::<_, Error>(prefixed("idx").kind()?.is_some() || prefixed("bin").kind()?.is_some());
        let file = match location.kind()? {
            Some(Kind::Folder) => return self.folder(&location.as_folder()).and_then(expect_indexes),
            Some(Kind::File) if location.name() == crate::manifest::FILE_NAME => {
                return self.folder(location.folder());
            }
            Some(Kind::File) => match location.name().strip_suffix(".idx") {
                Some(prefix) => location.folder().join(format!("{prefix}.bin")),
                None => location.clone(),
            },
            None if is_prefix()? => prefixed("bin"),
            None if rest.to_string_lossy().contains(['*', '?', '[', '{']) => {
                return self.glob(&root, &rest).and_then(expect_indexes);
            }
            None if self.is_excluded(&location) => location.clone(),
            None => return Err(Error::Missing { path: location.to_string() }),
        };
        Ok(vec![self.file(file, &unlisted)?])
    }

    /// One file, with what its folder's index says about it.
    fn file(&mut self, location: Location, neighbours: &Neighbours) -> Result<Candidate> {
        let folder = location.folder();
        if !self.catalogs.contains_key(folder)
            || self.catalogs[folder].get(&location).is_some_and(Plan::is_taken)
        {
            formats::manifest::check_settled(folder, neighbours)?;
            let mut plans = HashMap::new();
            if let Some(catalog) = formats::catalog(folder, neighbours, self.context)? {
                self.facts.push(catalog.facts);
                plans.extend(catalog.shards.into_iter().map(|shard| (shard.location, shard.plan)));
            }
            self.catalogs.insert(folder.clone(), plans);
        }
        let plan = self.catalogs.get_mut(folder).and_then(|plans| plans.get_mut(&location)).map(Plan::take);
        Ok(Candidate { plan: plan.unwrap_or_else(|| Plan::Detect(neighbours.clone())), location })
    }

    fn folder(&mut self, folder: &Folder) -> Result<Vec<Candidate>> {
        let no_shards = |hint: String| Error::NoShards { path: folder.to_string(), hint };
        if let Some(catalog) = formats::catalog(folder, &Neighbours::default(), self.context)? {
            self.facts.push(catalog.facts);
            if catalog.shards.is_empty() {
                return Err(no_shards("its index lists none, so write the dataset again".into()));
            }
            return Ok(catalog.shards);
        }
        let mut entries = folder.list()?;
        entries.sort_by(|a, b| names::natural(&a.0.to_string_lossy(), &b.0.to_string_lossy()));
        let neighbours = Neighbours::listed(&entries);
        let of_kind =
            |kind| entries.iter().filter(move |entry| entry.1 == kind).map(|entry| folder.join(&entry.0));
        let shards = self.pick(of_kind(Kind::File).collect());
        let below: Vec<_> = of_kind(Kind::Folder).filter(|below| !below.name().starts_with('.')).collect();
        if shards.is_empty() && !below.is_empty() {
            let is_dictionary = neighbours.find(folder, "dataset_dict.json")?.is_some();
            if is_dictionary || names::mixed_splits(below.iter().map(Location::name)).is_some() {
                let choices = below.iter().map(Location::to_string).collect();
                return Err(Error::MixedSplits { path: folder.to_string(), choices });
            }
            return Err(no_shards(format!(
                "name a folder below it, such as {}, or all with {folder}/*",
                below[0]
            )));
        }
        if shards.is_empty() {
            return Err(no_shards("check the path, or write token files there first".into()));
        }
        if let Some(globs) = names::mixed_splits(shards.iter().map(Location::name)) {
            let choices = globs.iter().map(|glob| format!("{folder}/{glob}")).collect();
            return Err(Error::MixedSplits { path: folder.to_string(), choices });
        }
        Ok(shards
            .into_iter()
            .map(|location| Candidate { location, plan: Plan::Detect(neighbours.clone()) })
            .collect())
    }

    /// The shards among `files`, which are in natural order.
    fn pick(&self, mut files: Vec<Location>) -> Vec<Location> {
        // An index whose shard has gone stands for that shard, so that the loss is reported.
        let present: HashSet<Location> = files.iter().cloned().collect();
        for file in &mut files {
            let name = file.name().into_owned();
            let megatron = name.strip_suffix(".idx").map(|prefix| format!("{prefix}.bin"));
            let shard = megatron.or_else(|| Some(format!("{}.ds", name.strip_suffix(".ds.index")?)));
            if let Some(shard) = shard.map(|shard| file.folder().join(shard))
                && !present.contains(&shard)
                && (name.ends_with(".index") || formats::is_megatron_index(file))
            {
                *file = shard;
            }
        }
        let roles: Vec<Role> = files.iter().map(|file| names::role(&file.name())).collect();
        let best = roles.iter().copied().min().unwrap_or(Role::Clutter);
        let sure = files.iter().zip(&roles).filter(|(_, role)| **role == Role::Shard);
        let stems: HashSet<String> = sure.map(|(file, _)| formats::stem(&file.name()).into()).collect();
        let series = |stem: &str| stem.replace(|c: char| c.is_ascii_digit(), "");
        let all_series: HashSet<String> = stems.iter().map(|stem| series(stem)).collect();
        let mut shards = Vec::new();
        for (file, role) in files.into_iter().zip(roles) {
            let is_shard = match role {
                Role::Shard => true,
                Role::Doubtful if best == role => true,
                Role::Json if best != role => false,
                // `train.txt` is about `train.bin`, but `shard_1.dat` goes on from `shard_0.bin`.
                Role::Doubtful if stems.contains(formats::stem(&file.name())) => false,
                Role::Doubtful if all_series.contains(&series(formats::stem(&file.name()))) => true,
                Role::Doubtful | Role::Json => {
                    self.is_excluded(&file) || formats::shows_tokens(&file, self.context)
                }
                Role::Clutter => false,
            };
            if is_shard {
                shards.push(file);
            } else {
                tracing::debug!(path = %file, "skipping a file that is not a shard");
            }
        }
        shards
    }

    fn glob(&mut self, root: &Folder, pattern: &Path) -> Result<Vec<Candidate>> {
        let shown = root.join(pattern).to_string();
        let mut found = HashMap::new();
        for pattern in alternatives(&pattern.to_string_lossy())? {
            let parts = Path::new(&pattern).components().filter(|part| *part != Component::CurDir);
            let parts: Vec<String> = parts.map(|part| part.as_os_str().to_string_lossy().into()).collect();
            walk(root, &parts, 0, &mut found)?;
        }
        let mut paths: Vec<_> =
            found.keys().map(|location| (location.to_string(), location.clone())).collect();
        paths.sort_by(|a, b| names::natural(&a.0, &b.0));
        let (files, folders): (Vec<_>, Vec<_>) =
            paths.into_iter().map(|path| path.1).partition(|path| found[path].0 == Kind::File);
        // A pattern that spells out an extension is taken as written. `*` alone would also catch indexes.
        let spelt = names::extension(&pattern.file_name().unwrap_or_default().to_string_lossy());
        let is_spelt = !spelt.is_empty() && spelt != "idx" && spelt.chars().all(char::is_alphanumeric);
        let mut candidates = Vec::new();
        for file in if is_spelt { files } else { self.pick(files) } {
            let neighbours = found.get(&file).map(|entry| entry.1.clone()).unwrap_or_default();
            candidates.push(self.file(file, &neighbours)?);
        }
        if candidates.is_empty() {
            for folder in folders {
                candidates.append(&mut self.folder(&folder.as_folder())?);
            }
        }
        if candidates.is_empty() {
            return Err(Error::NoShards {
                path: shown,
                hint: "nothing matches, so check the pattern".into(),
            });
        }
        Ok(candidates)
    }
}

/// Among Megatron shards, a `.bin` with no `.idx` is damaged, whatever `dtype` would make of it.
fn expect_indexes(mut shards: Vec<Candidate>) -> Result<Vec<Candidate>> {
    let (mut any_indexed, mut bare) = (false, Vec::new());
    for shard in &mut shards {
        if let (Plan::Detect(neighbours), Some(prefix)) =
            (&shard.plan, shard.location.name().strip_suffix(".bin"))
        {
            match neighbours.find(shard.location.folder(), &format!("{prefix}.idx"))? {
                Some(_) => any_indexed = true,
                None => bare.push(&mut shard.plan),
            }
        }
    }
    for plan in bare.into_iter().filter(|_| any_indexed) {
        let detect = plan.take();
        *plan = Plan::Listed(Box::new(|location, context| match context.options.format {
            None => Err(Error::damaged(location, "has no .idx file, unlike the Megatron shards beside it")),
            Some(_) => detect.describe(location, context),
        }));
    }
    Ok(shards)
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

fn walk(
    folder: &Folder,
    parts: &[String],
    depth: usize,
    found: &mut HashMap<Location, (Kind, Neighbours)>,
) -> Result<()> {
    let Some((part, rest)) = parts.split_first() else { return Ok(()) };
    let mut enter = |location: Location, kind, neighbours: &Neighbours| {
        if rest.is_empty() {
            found.insert(location, (kind, neighbours.clone()));
        } else if kind == Kind::Folder {
            walk(&location.as_folder(), rest, depth, found)?;
        }
        Ok::<_, Error>(())
    };
    // A name that exists is never a pattern, whatever brackets it has.
    if let Some(kind) = folder.join(part).kind()? {
        return enter(folder.join(part), kind, &Neighbours::default());
    }
    if !part.contains(['*', '?', '[']) {
        return Ok(());
    }
    let entries = folder.list()?;
    if part == "**" {
        let everything = ["*".into()];
        walk(folder, if rest.is_empty() { &everything } else { rest }, depth, found)?;
        for (name, kind) in entries {
            if kind == Kind::Folder && depth < MAX_DEPTH && !name.as_encoded_bytes().starts_with(b".") {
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
