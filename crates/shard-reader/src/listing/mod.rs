//! Turns a file, folder, glob or prefix into the shards that it means, in natural order.

mod checks;
mod glob;
mod local;
mod pick;
mod remote_inputs;

use std::collections::{HashMap, HashSet};
use std::path::Path;

pub use checks::Selection;
pub use local::{expand_glob, saved_dataset_files, warn_of_local_duplicates, warn_of_local_gaps};
use pick::without_olmo_masks;
pub use remote_inputs::{RemoteInput, RemoteInputs, RemoteReader};

use crate::formats::{self, Candidate, Context, DatasetInfo, Opener};
use crate::storage::{Folder, Location, Neighbours};
use crate::types::{
    EntryKind, Error, MANIFEST, Result, doubtful_split, extension_of, has_glob_syntax, mixed_splits,
    natural_order, path_ends_with, stem,
};

/// Lists the inputs of one source.
pub(crate) struct Lister<'a> {
    context: &'a Context<'a>,
    /// What each folder's own index says about the files that were picked from it.
    catalogs: HashMap<Folder, HashMap<Location, Opener>>,
    /// What each dataset that was met says about itself.
    pub datasets: Vec<DatasetInfo>,
    /// The files that were named one by one.
    named: Vec<Location>,
    /// Files that look like data, and that a folder or glob passed over.
    left_out: Vec<Location>,
}

impl<'a> Lister<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            catalogs: HashMap::new(),
            datasets: Vec::new(),
            named: Vec::new(),
            left_out: Vec::new(),
        }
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
            Some(EntryKind::Folder) => return self.folder(&location.as_folder()),
            Some(EntryKind::File) if location.name() == MANIFEST => {
                return self.folder(location.folder());
            }
            Some(EntryKind::File) => match location.name().strip_suffix(".idx") {
                Some(prefix) => location.folder().join(format!("{prefix}.bin")),
                None => location.clone(),
            },
            None if is_prefix()? => prefixed("bin"),
            None if has_glob_syntax(&rest.to_string_lossy()) => {
                return self.glob(&root, &rest);
            }
            None if self.is_excluded(&location) => location.clone(),
            None => return Err(Error::Missing { path: location.to_string() }),
        };
        if file != location && file.kind()?.is_none() {
            // An index with no `.bin` of its own may be that of a file which was cut into pieces.
            let pieces = format!("{}-[0-9]*-of-[0-9]*.bin", ::glob::Pattern::escape(stem(&file.name())));
            if let Ok(pieces) = self.glob(file.folder(), pieces.as_ref()) {
                return Ok(pieces);
            }
        }
        self.named.push(file.clone());
        Ok(vec![self.file(file, &unlisted)?])
    }

    /// Looks at all the files that the source will read, together: `shards`, and its `masks`.
    pub fn check(&self, shards: &[Candidate], masks: &[Location]) {
        let warnings = &self.context.store.warnings;
        let masks: HashSet<_> = masks.iter().collect();
        let is_read =
            |shard: &&Candidate| !self.is_excluded(&shard.location) && !masks.contains(&shard.location);
        // A dataset's index cannot list a file twice, so only its first shard is followed through links.
        let is_first =
            |at: usize| at == 0 || shards[at - 1].location.folder() != shards[at].location.folder();
        let files = shards.iter().enumerate().filter(|(_, shard)| is_read(shard));
        let files = files
            .map(|(at, shard)| (&shard.location, matches!(shard.opener, Opener::Detect(_)) || is_first(at)));
        checks::warn_of_duplicates(files, warnings);
        checks::warn_of_gaps(self.named.iter(), Selection::List, |file| self.is_excluded(file), warnings);

        if !self.left_out.is_empty() {
            let used: HashSet<_> = shards.iter().map(|shard| &shard.location).chain(masks).collect();
            let mut left_out: Vec<_> = self
                .left_out
                .iter()
                .filter(|file| !used.contains(file) && !self.is_excluded(file))
                .map(Location::to_string)
                .collect();
            left_out.sort_by(|a, b| natural_order(a, b));
            if !left_out.is_empty() {
                let names = checks::some_of(left_out.iter());
                let message = format!(
                    "{names}: looks like data but is left out, because only whole shards directly in a folder are read; \
                     finish or unpack it, add it to path, or name the shards with a glob such as *.npy"
                );
                warnings.add("files-left-out", message);
            }
        }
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
            if let (true, [only]) = (is_dictionary, &below[..]) {
                return self.folder(&only.as_folder());
            } else if is_dictionary || mixed_splits(below.iter().map(Location::name)).is_some() {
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
        let names: Vec<_> =
            shards.iter().filter(|shard| !self.is_excluded(shard)).map(Location::name).collect();
        if let Some(name) = doubtful_split(&names) {
            let message = format!(
                "{folder}: {name} looks like evaluation data, and is read along with the training data; name the training files with a glob"
            );
            self.context.warn("mixed-splits", message);
        }
        checks::warn_of_gaps(
            shards.iter(),
            Selection::Folder,
            |file| self.is_excluded(file),
            &self.context.store.warnings,
        );
        self.note_shards_below(&below, &shards);
        let candidate = |location| Candidate { location, opener: Opener::Detect(neighbours.clone()) };
        expect_indexes(shards.into_iter().map(candidate).collect())
    }

    /// The shards among the files that match. If there are none, the shards of the folders that match.
    fn glob(&mut self, root: &Folder, pattern: &Path) -> Result<Vec<Candidate>> {
        let shown = root.join(pattern).to_string();
        let warnings = &self.context.store.warnings;
        let found = glob::expand(root, pattern, warnings)?;
        if let Some(missing) = found.missing.iter().find(|missing| !self.is_excluded(missing)) {
            return Err(Error::Missing { path: missing.to_string() });
        }
        let (files, folders): (Vec<_>, Vec<_>) =
            found.matches.into_iter().partition(|found| found.kind == EntryKind::File);
        let neighbours: HashMap<_, _> = files.iter().map(|file| (&file.location, &file.neighbours)).collect();
        let files = files.iter().map(|file| file.location.clone()).collect();
        // A pattern that spells out an extension is taken as written. `*` alone would also catch indexes.
        let spelt = extension_of(&pattern.file_name().unwrap_or_default().to_string_lossy());
        let is_spelt = !spelt.is_empty() && spelt != "idx" && spelt.chars().all(char::is_alphanumeric);
        let shards = if is_spelt { without_olmo_masks(files) } else { self.pick(files) };
        checks::warn_of_gaps(
            shards.iter(),
            Selection::Glob(pattern),
            |file| self.is_excluded(file),
            warnings,
        );
        if !shards.is_empty() {
            self.note_shards_below(
                &folders.iter().map(|folder| folder.location.clone()).collect::<Vec<_>>(),
                &shards,
            );
        }
        let mut candidates = Vec::new();
        for file in shards {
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
        expect_indexes(candidates)
    }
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
