//! Moves the shards of finished builds into the output folder, and writes the manifest.
//!
//! The list of steps is first written to the staging folder, and each step may be repeated, so the next run can
//! finish them after a kill. At every moment the folder loads as the earlier dataset or as the new one. If there
//! was no earlier one, it does not load until the new one is whole.

mod doubts;
mod manifest_text;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use shard_reader::internal::{FileType, MANIFEST, Warnings, is_inside_folder};
use shard_reader::manifest::{
    INDEX_FOLDER, Manifest, PUBLISHING, STAGING, ShardEntry, ShardFormat, TOKENIZER_FILES, TOKENIZER_PREFIX,
    tokenizer_folder,
};

use self::manifest_text::ManifestText;
use crate::counts::Counts;
use crate::error::{Error, Result, Writing, list};
use crate::options::{BuildOptions, Existing};
use crate::recipe::Recipe;
use crate::report::Summary;
use crate::spelling::Spelling;
use crate::staging::{Header, StagedBuild, names_in, replace, staged_tokenizer, sync_folder};

/// The list of steps, once only the staging folder is left to clear.
const PUBLISHED: &str = "published.tmp";

/// The steps that publish a dataset. They are stored as JSON under these field names.
#[derive(Serialize, Deserialize)]
pub(crate) struct Publication {
    manifest: Manifest,
    /// Each new file's staged and final path, from the output folder.
    moves: Vec<(String, String)>,
    /// Whether it overwrites an earlier dataset.
    replaces: bool,
    /// Folders in the staging folder to clear.
    folders: Vec<String>,
    /// What was built. With `inputs`, it lets the same command see that its work is already done.
    pub header: Header,
    pub inputs: Option<u64>,
    pub is_join: bool,
    counts: Counts,
    shards: u64,
}

/// Refuses a folder that this build may not write to. Returns the dataset to append to, if any.
pub(crate) fn check_existing(
    out: &Path,
    options: &BuildOptions,
    recipe: Option<&Recipe>,
) -> Result<Option<Manifest>> {
    let BuildOptions { existing, spelling, .. } = *options;
    if out.exists() && !out.is_dir() {
        return Err(Error::output(out, format!("it is a file; {} takes a folder", spelling.name("out"))));
    }
    if existing == Existing::Overwrite {
        return Ok(None);
    }
    if !out.join(MANIFEST).exists() {
        let is_shard =
            |name: &String| !name.starts_with('.') && FileType::by_name(name) == Some(FileType::Tokens);
        let shards: Vec<_> = names_in(out)?.into_iter().filter(is_shard).collect();
        let problem = format!(
            "it holds shards ({}) but no {MANIFEST}, which {} needs; build into another folder, or \
             pass {} to build here all the same",
            list(&shards),
            spelling.set("existing", "append"),
            spelling.set("existing", "overwrite")
        );
        return if shards.is_empty() { Ok(None) } else { Err(Error::output(out, problem)) };
    }
    if existing == Existing::Refuse {
        return Err(Error::Exists { out: out.to_owned() });
    }
    let dataset = Manifest::load(&out.join(MANIFEST))?;
    match recipe.map(|recipe| recipe.differences_from(&dataset, spelling)) {
        Some(differences) if !differences.is_empty() => {
            Err(Error::CannotAppend { out: out.to_owned(), differences })
        }
        _ => Ok(Some(dataset)),
    }
}

impl Publication {
    /// Publishes finished `builds` in order. The caller holds the staging folder's lock.
    pub fn run(
        out: &Path,
        options: &BuildOptions,
        builds: &[StagedBuild],
        is_join: bool,
        warnings: &Warnings,
    ) -> Result<Self> {
        let (header, done) = (&builds[0].header, builds.iter().filter_map(|staged| staged.done.as_ref()));
        let counts = done.clone().fold(Counts::default(), |sum, done| sum.plus(done.counts));
        if counts.tokens == 0 {
            return Err(Error::NoTokens { empty: counts.empty, bad: counts.bad });
        }
        let earlier = check_existing(out, options, Some(&header.recipe))?;
        let in_dataset =
            earlier.as_ref().and_then(|_| ManifestText::read(out)).map(|text| text.added_tokens());
        let added_tokens: Vec<_> =
            builds.iter().map(|staged| &staged.header.recipe.added_tokens).chain(&in_dataset).collect();
        let mut publication = Self {
            replaces: earlier.is_none() && out.join(MANIFEST).exists(),
            manifest: earlier.unwrap_or_else(|| header.recipe.manifest()),
            moves: Vec::new(),
            folders: Vec::new(),
            header: header.clone(),
            inputs: done.clone().next().and_then(|done| done.inputs),
            is_join,
            counts,
            shards: 0,
        };
        // The manifest lists only the added tokens that hold for all its shards.
        publication
            .header
            .recipe
            .added_tokens
            .retain(|text, id| added_tokens.iter().all(|tokens| tokens.get(text) == Some(id)));
        let numbers = publication.manifest.shards.iter().filter_map(|shard| shard_number(&shard.file));
        let first = numbers.max().map_or(0, |last| last + 1);
        for staged in builds {
            let folder = staged.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            for record in staged.shards() {
                publication.add(record.entry.clone(), &folder, first);
            }
            publication.add_tokenizer(out, staged, &folder);
            publication.folders.push(folder);
        }
        doubts::check_added_tokens(out, &added_tokens, counts.findings.corrected_tokens, warnings);
        doubts::check_masks_of_parts(out, builds, warnings);
        publication.add_warnings(out, options.spelling, warnings);
        let staging = out.join(STAGING);
        let steps = serde_json::to_vec(&publication).expect("a publication has only strings as keys");
        replace(&staging.join(PUBLISHING), &staging, &steps)?;
        publication.carry_out(out)?;
        Ok(publication)
    }

    /// Finishes a publication that was interrupted, if there is one. The caller holds the lock.
    pub fn recover(out: &Path, spelling: Spelling, warnings: &Warnings) -> Result<Option<Self>> {
        let staging = out.join(STAGING);
        let Some(path) =
            [PUBLISHING, PUBLISHED].map(|name| staging.join(name)).into_iter().find(|path| path.exists())
        else {
            return Ok(None);
        };
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?));
        let publication = read.and_then(Self::if_inside).map_err(|error| {
            Error::output(
                &path,
                format!(
                    "cannot read it ({error}); delete its folder and build with {}",
                    spelling.set("existing", "overwrite")
                ),
            )
        })?;
        if path.ends_with(PUBLISHING) { publication.carry_out(out) } else { publication.clear(out) }?;
        publication.add_warnings(out, spelling, warnings);
        Ok(Some(publication))
    }

    /// Its steps move and delete files, so a damaged list must not reach outside the output folder.
    fn if_inside(self) -> io::Result<Self> {
        let names = || self.moves.iter().flat_map(|(from, to)| [from, to]).chain(&self.folders);
        if let Some(name) = names().find(|name| !is_inside_folder(name)) {
            return Err(io::Error::other(format!("it names {name:?}, which is not inside the folder")));
        }
        Ok(self)
    }

    /// Whether an earlier run was stopped while it published.
    pub fn is_pending(out: &Path) -> bool {
        [PUBLISHING, PUBLISHED].iter().any(|name| out.join(STAGING).join(name).exists())
    }

    pub fn summary(&self, resumed_shards: u64) -> Summary {
        self.header.recipe.summary(self.counts, self.shards, resumed_shards)
    }

    /// How many of the manifest's shards the dataset had before.
    fn earlier_shards(&self) -> usize {
        self.manifest.shards.len().saturating_sub(self.shards as usize)
    }

    /// Gives a staged shard its final names, and adds it to the manifest. New shards count from `first`.
    fn add(&mut self, mut entry: ShardEntry, folder: &str, first: u64) {
        let stem = format!("shard-{:05}", first + self.shards);
        let extension = if self.manifest.shard_format == ShardFormat::Npy { "npy" } else { "bin" };
        for name in entry.names_mut() {
            let to = match name.rsplit('.').nth(1) {
                Some("tokens") => format!("{stem}.{extension}"),
                Some("idx") => format!("{stem}.idx"),
                kind => format!("{INDEX_FOLDER}/{stem}.{}", kind.unwrap_or_default()),
            };
            self.moves.push((format!("{STAGING}/{folder}/{name}"), to.clone()));
            *name = to;
        }
        if let (Some(total), Some(index)) = (&mut self.manifest.documents, &entry.index) {
            *total += index.documents;
        }
        self.manifest.tokens += entry.tokens;
        self.manifest.shards.push(entry);
        self.shards += 1;
    }

    /// Adds the copy of the tokenizer that a build has, unless the dataset that it appends to has one.
    fn add_tokenizer(&mut self, out: &Path, staged: &StagedBuild, folder: &str) {
        let is_missing =
            |copy: &String| self.earlier_shards() == 0 || !out.join(copy).join(TOKENIZER_FILES[0]).exists();
        if let Some(copy) = self.manifest.tokenizer.as_ref().map(tokenizer_folder).filter(is_missing) {
            let paths = |(from, to)| (format!("{STAGING}/{folder}/{from}"), format!("{copy}/{to}"));
            self.moves.extend(staged_tokenizer(&staged.folder).map(paths));
        }
    }

    fn carry_out(&self, out: &Path) -> Result<()> {
        let staging = out.join(STAGING);
        if self.replaces {
            // The new shards need the old ones' names. So the manifest first points at the staged files,
            // which keeps the folder loadable while the old shards go.
            replace(&out.join(MANIFEST), &staging, &self.staged_manifest().to_bytes())?;
            remove_shards(out, &self.moves)?;
        }
        let folders: BTreeSet<_> =
            self.moves.iter().flat_map(|(_, to)| Path::new(to).ancestors().skip(1)).collect();
        for folder in folders.iter().map(|folder| out.join(folder)) {
            fs::create_dir_all(&folder).writing(&folder)?;
        }
        for (from, to) in &self.moves {
            let (from, to) = (out.join(from), out.join(to));
            if from.exists() || !to.exists() {
                missing_is_fine(fs::remove_file(&to)).writing(&to)?;
                // A link leaves the staged file, which the manifest may name, in place.
                let is_linked = self.replaces && fs::hard_link(&from, &to).is_ok();
                if !is_linked {
                    fs::rename(&from, &to).writing(&to)?;
                }
            }
        }
        folders.iter().rev().try_for_each(|folder| sync_folder(&out.join(folder)))?;
        let earlier = (!self.replaces).then(|| ManifestText::read(out)).flatten();
        let appended = earlier.and_then(|text| text.appended(&self.manifest, self.earlier_shards()));
        let text = appended.unwrap_or_else(|| {
            manifest_text::of_new_dataset(&self.manifest, &self.header.recipe.added_tokens)
        });
        replace(&out.join(MANIFEST), &staging, text.as_bytes())?;
        fs::rename(staging.join(PUBLISHING), staging.join(PUBLISHED)).writing(&staging)?;
        sync_folder(&staging)?;
        self.clear(out)
    }

    /// The new manifest, but naming the files where they lie in the staging folder.
    fn staged_manifest(&self) -> Manifest {
        let staged: HashMap<_, _> = self.moves.iter().map(|(from, to)| (to, from)).collect();
        let mut manifest = self.manifest.clone();
        for name in manifest.shards.iter_mut().flat_map(ShardEntry::names_mut) {
            if let Some(from) = staged.get(name) {
                name.clone_from(from);
            }
        }
        manifest
    }

    fn clear(&self, out: &Path) -> Result<()> {
        let staging = out.join(STAGING);
        for folder in &self.folders {
            missing_is_fine(fs::remove_dir_all(staging.join(folder))).writing(&staging)?;
        }
        fs::remove_file(staging.join(PUBLISHED)).writing(&staging)
    }
}

/// Removes the files with the name of a shard or of a tokenizer's copy that `moves` do not replace. Other files are not ours.
fn remove_shards(out: &Path, moves: &[(String, String)]) -> Result<()> {
    let kept: HashSet<_> = moves.iter().map(|(_, to)| out.join(to)).collect();
    for folder in [out.to_owned(), out.join(INDEX_FOLDER)] {
        let shards = names_in(&folder)?
            .into_iter()
            .filter(|name| shard_number(name).is_some())
            .map(|name| folder.join(name));
        for path in shards.filter(|path| !kept.contains(path)) {
            fs::remove_file(&path).writing(&path)?;
        }
    }
    let copies =
        names_in(&out.join(INDEX_FOLDER))?.into_iter().filter(|name| name.starts_with(TOKENIZER_PREFIX));
    for copy in copies.map(|name| out.join(INDEX_FOLDER).join(name)).filter(|copy| copy.is_dir()) {
        for path in
            TOKENIZER_FILES.map(|name| copy.join(name)).into_iter().filter(|path| !kept.contains(path))
        {
            missing_is_fine(fs::remove_file(&path)).writing(&path)?;
        }
        let _ = fs::remove_dir(copy);
    }
    // Only an empty folder goes.
    let _ = fs::remove_dir(out.join(INDEX_FOLDER));
    Ok(())
}

fn shard_number(name: &str) -> Option<u64> {
    let (number, extension) = name.strip_prefix("shard-")?.split_once('.')?;
    // Builds never count past `u32`, which leaves room to count on.
    number
        .parse::<u32>()
        .ok()
        .map(u64::from)
        .filter(|_| ["npy", "bin", "idx", "ends", "mask", "origins"].contains(&extension))
}

fn missing_is_fine(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
