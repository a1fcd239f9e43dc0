//! Turns a file, folder, glob or prefix into the shards that it means, in natural order.

mod glob;
mod local;

use std::collections::{HashMap, HashSet};
use std::path::Path;

pub use local::{expand_glob, saved_dataset_files};

use crate::formats::{self, Candidate, Context, DatasetInfo, Opener, Role};
use crate::storage::{Folder, Location, Neighbours};
use crate::types::{
    EntryKind, Error, MANIFEST, Result, extension_of, has_glob_syntax, mixed_splits, natural_order,
    path_ends_with, stem,
};

/// Lists the inputs of one source.
pub(crate) struct Lister<'a> {
    context: &'a Context<'a>,
    /// What each folder's own index says about the files that were picked from it.
    catalogs: HashMap<Folder, HashMap<Location, Opener>>,
    /// What each dataset that was met says about itself.
    pub datasets: Vec<DatasetInfo>,
}

impl<'a> Lister<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, catalogs: HashMap::new(), datasets: Vec::new() }
    }

    fn is_excluded(&self, location: &Location) -> bool {
        self.context.options.exclude.iter().any(|suffix| path_ends_with(&location.to_string(), suffix))
    }

    /// The shards that one entry of `path` stands for.
    pub fn list(&mut self, path: &Path) -> Result<Vec<Candidate>> {
        if path.as_os_str().is_empty() {
            return Err(Error::setting("path", "is empty; name a file, folder or glob"));
        }
        let (root, rest) = self.context.root_of(path)?;
        let location = root.join(&rest);
        let unlisted = Neighbours::default();
        // A Megatron prefix names `PREFIX.bin` and `PREFIX.idx`.
        let prefixed = |end: &str| location.folder().join(format!("{}.{end}", location.name()));
        let is_prefix =
            || Ok::<_, Error>(prefixed("idx").kind()?.is_some() || prefixed("bin").kind()?.is_some());
        let file = match location.kind()? {
            Some(EntryKind::Folder) => return self.folder(&location.as_folder()).and_then(expect_indexes),
            Some(EntryKind::File) if location.name() == MANIFEST => {
                return self.folder(location.folder());
            }
            Some(EntryKind::File) => match location.name().strip_suffix(".idx") {
                Some(prefix) => location.folder().join(format!("{prefix}.bin")),
                None => location.clone(),
            },
            None if is_prefix()? => prefixed("bin"),
            None if has_glob_syntax(&rest.to_string_lossy()) => {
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
            || self.catalogs[folder].get(&location).is_some_and(Opener::is_taken)
        {
            formats::check_not_publishing(folder, neighbours)?;
            let mut openers = HashMap::new();
            if let Some(catalog) = formats::catalog(folder, neighbours, self.context)? {
                self.datasets.push(catalog.info);
                openers.extend(catalog.shards.into_iter().map(|shard| (shard.location, shard.opener)));
            }
            self.catalogs.insert(folder.clone(), openers);
        }
        let opener =
            self.catalogs.get_mut(folder).and_then(|openers| openers.get_mut(&location)).map(Opener::take);
        Ok(Candidate { opener: opener.unwrap_or_else(|| Opener::Detect(neighbours.clone())), location })
    }

    /// The shards of a folder: those that its index lists, or else those among its files.
    fn folder(&mut self, folder: &Folder) -> Result<Vec<Candidate>> {
        let no_shards = |hint: String| Error::NoShards { path: folder.to_string(), hint };
        if let Some(catalog) = formats::catalog(folder, &Neighbours::default(), self.context)? {
            self.datasets.push(catalog.info);
            if catalog.shards.is_empty() {
                return Err(no_shards("its index lists none, so write the dataset again".into()));
            }
            return Ok(catalog.shards);
        }
        let mut entries = folder.list()?;
        entries.sort_by(|a, b| natural_order(&a.0.to_string_lossy(), &b.0.to_string_lossy()));
        let neighbours = Neighbours::listed(&entries);
        let of_kind =
            |kind| entries.iter().filter(move |entry| entry.1 == kind).map(|entry| folder.join(&entry.0));
        let shards = self.pick(of_kind(EntryKind::File).collect());
        let below: Vec<_> =
            of_kind(EntryKind::Folder).filter(|below| !below.name().starts_with('.')).collect();
        if shards.is_empty() && !below.is_empty() {
            let is_dictionary = neighbours.find(folder, "dataset_dict.json")?.is_some();
            if is_dictionary || mixed_splits(below.iter().map(Location::name)).is_some() {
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
        if let Some(globs) = mixed_splits(shards.iter().map(Location::name)) {
            let choices = globs.iter().map(|glob| format!("{folder}/{glob}")).collect();
            return Err(Error::MixedSplits { path: folder.to_string(), choices });
        }
        Ok(shards
            .into_iter()
            .map(|location| Candidate { location, opener: Opener::Detect(neighbours.clone()) })
            .collect())
    }

    /// The shards among `files`, which are in natural order.
    fn pick(&self, mut files: Vec<Location>) -> Vec<Location> {
        files = without_olmo_masks(files);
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
        let roles: Vec<Role> = files.iter().map(|file| formats::role(&file.name())).collect();
        let best = roles.iter().copied().min().unwrap_or(Role::Clutter);
        let sure = files.iter().zip(&roles).filter(|(_, role)| **role == Role::Shard);
        let stems: HashSet<String> = sure.map(|(file, _)| stem(&file.name()).into()).collect();
        // A name without its digits, which the files of one numbered series share.
        let series = |stem: &str| stem.replace(|c: char| c.is_ascii_digit(), "");
        let all_series: HashSet<String> = stems.iter().map(|stem| series(stem)).collect();
        let mut shards = Vec::new();
        for (file, role) in files.into_iter().zip(roles) {
            let is_shard = match role {
                Role::Shard => true,
                Role::Doubtful if best == role => true,
                Role::Json if best != role => false,
                // `train.txt` is about `train.bin`, but `shard_1.dat` goes on from `shard_0.bin`.
                Role::Doubtful if stems.contains(stem(&file.name())) => false,
                Role::Doubtful if all_series.contains(&series(stem(&file.name()))) => true,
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

    /// The shards among the files that match. If there are none, the shards of the folders that match.
    fn glob(&mut self, root: &Folder, pattern: &Path) -> Result<Vec<Candidate>> {
        let shown = root.join(pattern).to_string();
        let (files, folders): (Vec<_>, Vec<_>) =
            glob::expand(root, pattern)?.into_iter().partition(|found| found.kind == EntryKind::File);
        let neighbours: HashMap<_, _> = files.iter().map(|file| (&file.location, &file.neighbours)).collect();
        let files = files.iter().map(|file| file.location.clone()).collect();
        // A pattern that spells out an extension is taken as written. `*` alone would also catch indexes.
        let spelt = extension_of(&pattern.file_name().unwrap_or_default().to_string_lossy());
        let is_spelt = !spelt.is_empty() && spelt != "idx" && spelt.chars().all(char::is_alphanumeric);
        let mut candidates = Vec::new();
        for file in if is_spelt { without_olmo_masks(files) } else { self.pick(files) } {
            let neighbours = neighbours.get(&file).copied().cloned().unwrap_or_default();
            candidates.push(self.file(file, &neighbours)?);
        }
        if candidates.is_empty() {
            for folder in folders {
                candidates.append(&mut self.folder(&folder.location.as_folder())?);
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

/// OLMo's masks are named like its shards, and are found from those.
fn without_olmo_masks(mut files: Vec<Location>) -> Vec<Location> {
    if files.iter().any(|file| file.name().starts_with("token_ids")) {
        files.retain(|file| !formats::is_olmo_mask(&file.name()));
    }
    files
}

/// Among Megatron shards, a `.bin` with no `.idx` is damaged, whatever `dtype` would make of it.
fn expect_indexes(mut shards: Vec<Candidate>) -> Result<Vec<Candidate>> {
    let (mut any_indexed, mut bare) = (false, Vec::new());
    for shard in &mut shards {
        if let (Opener::Detect(neighbours), Some(prefix)) =
            (&shard.opener, shard.location.name().strip_suffix(".bin"))
        {
            match neighbours.find(shard.location.folder(), &format!("{prefix}.idx"))? {
                Some(_) => any_indexed = true,
                None => bare.push(&mut shard.opener),
            }
        }
    }
    for opener in bare.into_iter().filter(|_| any_indexed) {
        let detect = opener.take();
        *opener = Opener::Listed(Box::new(|location, context| match context.options.format {
            None => Err(Error::damaged(location, "has no .idx file, unlike the Megatron shards beside it")),
            Some(_) => detect.describe(location, context),
        }));
    }
    Ok(shards)
}
