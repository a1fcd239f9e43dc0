//! Tells the shards of a folder from its other files, and notes what looks like a shard but is left out.

use std::collections::HashSet;

use super::{Lister, checks};
use crate::formats::{self, Role};
use crate::storage::Location;
use crate::types::{EntryKind, extension_of, mixed_splits, stem};

/// How many folders below a source's own are looked into, for shards that are left out.
const MAX_FOLDERS_SEARCHED: usize = 32;

impl Lister<'_> {
    /// The shards among `files`, which are in natural order.
    pub(super) fn pick(&mut self, mut files: Vec<Location>) -> Vec<Location> {
        files = without_olmo_masks(files);
        // An index whose shard has gone stands for that shard, so that the loss is reported.
        let present: HashSet<Location> = files.iter().cloned().collect();
        let names = || present.iter().map(Location::name);
        let cut_into_pieces: HashSet<String> =
            names().filter_map(|name| formats::piece_prefix(&name).map(String::from)).collect();
        for file in &mut files {
            let name = file.name().into_owned();
            let megatron = name.strip_suffix(".idx").map(|prefix| format!("{prefix}.bin"));
            let shard = megatron.or_else(|| Some(format!("{}.ds", name.strip_suffix(".ds.index")?)));
            if let Some(shard) = shard.map(|shard| file.folder().join(shard))
                && !present.contains(&shard)
                && !cut_into_pieces.contains(stem(&name))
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
                self.note_skipped(file, &present);
            }
        }
        shards
    }

    /// Notes a skipped file if it may be data: a download that is unfinished, such as `s1.npy.part`, or an archive.
    fn note_skipped(&mut self, file: Location, present: &HashSet<Location>) {
        checks::warn_if_broken_link(&file, &self.context.store.warnings);
        let name = file.name();
        let shard = name.rsplit_once('.').map_or("", |(front, _)| front);
        let stands_for_shard = formats::role(shard) == Role::Shard
            && !present.contains(&file.folder().join(shard))
            && !self.is_excluded(&file.folder().join(shard));
        let is_archive = ["tar", "tgz", "zip", "npz", "h5", "hdf5"].contains(&&*extension_of(&name));
        if !name.starts_with('.') && (stands_for_shard || is_archive) {
            self.left_out.push(file.clone());
        }
    }

    /// Notes the files in `folders`, and one level further down, that are named like the `shards` above them.
    pub(super) fn note_shards_below(&mut self, folders: &[Location], shards: &[Location]) {
        let extensions: HashSet<String> = shards.iter().map(|shard| extension_of(&shard.name())).collect();
        // A folder of evaluation data is left out on purpose.
        let is_searched = |folder: &Location| {
            !folder.name().starts_with(['.', '_']) && mixed_splits(["train", &folder.name()]).is_none()
        };
        let mut waiting: Vec<_> = folders
            .iter()
            .rev()
            .filter(|folder| is_searched(folder))
            .map(|folder| (folder.as_folder(), 1))
            .collect();
        for _ in 0..MAX_FOLDERS_SEARCHED {
            let Some((folder, depth)) = waiting.pop() else { break };
            for (name, kind) in folder.list().unwrap_or_default() {
                let (entry, name) = (folder.join(&name), name.to_string_lossy());
                if kind == EntryKind::Folder && depth == 1 && is_searched(&entry) {
                    waiting.push((entry.as_folder(), 2));
                } else if kind == EntryKind::File
                    && formats::role(&name) == Role::Shard
                    && extensions.contains(&extension_of(&name))
                {
                    self.left_out.push(entry);
                }
            }
        }
    }
}

/// OLMo's masks are named like its shards, and are found from those.
pub(super) fn without_olmo_masks(mut files: Vec<Location>) -> Vec<Location> {
    if files.iter().any(|file| file.name().starts_with("token_ids")) {
        files.retain(|file| !formats::is_olmo_mask(&file.name()));
    }
    files
}
