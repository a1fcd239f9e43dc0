//! Makes finished work the folder's dataset.
//!
//! The steps are first written down in the staging folder, and each may be repeated, so whoever
//! comes after a kill can finish them. At every moment the folder loads as the earlier dataset or
//! as the new one, or, if there was none, not at all.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use shard_reader::manifest::{FILE_NAME, Manifest, PUBLISHING, STAGING, ShardEntry};

use crate::error::{Writing, list};
use crate::input::is_token_file;
use crate::journal::{Header, Work, replace, sync_folder};
use crate::plan::Plan;
use crate::shape::Counts;
use crate::{Error, Existing, Result, ShardFormat, Summary};

const INDEX_FOLDER: &str = "index";
/// The list of steps, once only the staging folder is left to clear.
const PUBLISHED: &str = "published.tmp";

#[derive(Serialize, Deserialize)]
pub(crate) struct Publication {
    manifest: Manifest,
    /// Each new file's staged and final path, from the output folder.
    moves: Vec<(String, String)>,
    /// Whether the files of an earlier dataset give way.
    replaces: bool,
    /// Folders in the staging folder to clear.
    folders: Vec<String>,
    /// What was built, by which the same command knows its own work again.
    pub header: Header,
    pub inputs: Option<u64>,
    pub is_join: bool,
    counts: Counts,
    shards: u64,
}

/// Refuses a folder that this build may not write to. Returns the dataset to append to, if any.
pub(crate) fn check_existing(
    out: &Path,
    existing: Existing,
    plan: Option<&Plan>,
) -> Result<Option<Manifest>> {
    if out.exists() && !out.is_dir() {
        return Err(Error::output(out, "it is a file; --out takes a folder"));
    }
    if existing == Existing::Overwrite {
        return Ok(None);
    }
    if !out.join(FILE_NAME).exists() {
        let shards: Vec<_> = names_in(out)?.into_iter().filter(|name| is_token_file(name)).collect();
        let problem = format!(
            "it holds shards ({}) but no {FILE_NAME}, which --append needs; build into another folder, or \
             pass --overwrite to build here all the same",
            list(&shards)
        );
        return if shards.is_empty() { Ok(None) } else { Err(Error::output(out, problem)) };
    }
    if existing == Existing::Refuse {
        return Err(Error::Exists { out: out.to_owned() });
    }
    let dataset = Manifest::load(&out.join(FILE_NAME))?;
    match plan.map(|plan| plan.differences_from(&dataset)) {
        Some(differences) if !differences.is_empty() => {
            Err(Error::CannotAppend { out: out.to_owned(), differences })
        }
        _ => Ok(Some(dataset)),
    }
}

impl Publication {
    /// Publishes finished `works` in order. The caller holds the staging folder's lock.
    pub fn run(out: &Path, existing: Existing, works: &[Work], is_join: bool) -> Result<Self> {
        let (header, done) = (&works[0].header, works.iter().filter_map(|work| work.done.as_ref()));
        let counts = done.clone().fold(Counts::default(), |sum, done| sum.plus(done.counts));
        if counts.tokens == 0 {
            return Err(Error::NoTokens { empty: counts.empty, bad: counts.bad });
        }
        let earlier = check_existing(out, existing, Some(&header.plan))?;
        let mut publication = Self {
            replaces: earlier.is_none() && out.join(FILE_NAME).exists(),
            manifest: earlier.unwrap_or_else(|| header.plan.manifest()),
            moves: Vec::new(),
            folders: Vec::new(),
            header: header.clone(),
            inputs: done.clone().next().and_then(|done| done.inputs),
            is_join,
            counts,
            shards: 0,
        };
        let numbers = publication.manifest.shards.iter().filter_map(|shard| shard_number(&shard.file));
        let first = numbers.max().map_or(0, |last| last + 1);
        for work in works {
            let folder = work.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            for record in work.shards() {
                publication.add(record.entry.clone(), &folder, first);
            }
            publication.folders.push(folder);
        }
        let staging = out.join(STAGING);
        let steps = serde_json::to_vec(&publication).expect("a publication has only strings as keys");
        replace(&staging.join(PUBLISHING), &staging, &steps)?;
        publication.carry_out(out)?;
        Ok(publication)
    }

    /// Finishes a publication that was interrupted, if there is one. The caller holds the lock.
    pub fn recover(out: &Path) -> Result<Option<Self>> {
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
                format!("cannot read it ({error}); delete its folder and build with --overwrite"),
            )
        })?;
        if path.ends_with(PUBLISHING) { publication.carry_out(out) } else { publication.clear(out) }?;
        Ok(Some(publication))
    }

    /// Its steps move and delete files, so a damaged list must not reach outside the output folder.
    fn if_inside(self) -> io::Result<Self> {
        let is_inside = |name: &&String| {
            !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        let names = || self.moves.iter().flat_map(|(from, to)| [from, to]).chain(&self.folders);
        if let Some(name) = names().find(|name| !is_inside(name)) {
            return Err(io::Error::other(format!("it names {name:?}, which is not inside the folder")));
        }
        Ok(self)
    }

    pub fn is_pending(out: &Path) -> bool {
        [PUBLISHING, PUBLISHED].iter().any(|name| out.join(STAGING).join(name).exists())
    }

    pub fn summary(&self, resumed_shards: u64) -> Summary {
        Summary::new(self.counts, self.shards, resumed_shards.min(self.shards), self.manifest.dtype)
    }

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

    fn carry_out(&self, out: &Path) -> Result<()> {
        let (staging, index) = (out.join(STAGING), out.join(INDEX_FOLDER));
        if self.replaces {
            // The old files' names are needed, so the dataset first becomes the staged files.
            replace(&out.join(FILE_NAME), &staging, &self.staged_manifest().to_bytes())?;
            remove_shards(out, &self.moves)?;
        }
        if self.moves.iter().any(|(_, to)| to.starts_with(INDEX_FOLDER)) {
            fs::create_dir_all(&index).writing(&index)?;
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
        if index.exists() {
            sync_folder(&index)?;
        }
        sync_folder(out)?;
        replace(&out.join(FILE_NAME), &staging, &self.manifest.to_bytes())?;
        fs::rename(staging.join(PUBLISHING), staging.join(PUBLISHED)).writing(&staging)?;
        sync_folder(&staging)?;
        self.clear(out)
    }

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

/// Removes the files with a shard's name that `moves` do not replace. Other files are not ours.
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
    // Only an empty one goes.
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
        .filter(|_| ["npy", "bin", "idx", "ends", "mask"].contains(&extension))
}

/// The names in a folder; none if it does not exist.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => names.map_err(|error| Error::output(folder, format!("cannot list it: {error}"))),
    }
}

fn missing_is_fine(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
