//! Tells the data in a folder from the files that tools leave beside it.
//!
//! The loader has a longer list of its own, since source code and Markdown are data only to a build.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use shard_reader::internal::{FileType, extension_of};

use super::file::file_name;
use super::stream::Stream;
use crate::chat::has_chat_keys;
use crate::options::{BuildOptions, InputFormat};

const STEMS: &str = "readme license licence _success dataset_info dataset_infos dataset_dict md5sums sha1sums sha256sums sha512sums";
const EXTENSIONS: &str =
    "tmp part partial incomplete crdownload swp bak lock crc pkl pyc db md5 sha1 sha256 sha512";
/// Beside tables and JSON Lines these describe the data. Anywhere else they may be the data.
const BESIDE_RECORDS: &str = "log out err yaml yml toml ini cfg done metadata sum sig asc";
const STEMS_BESIDE_RECORDS: &str = "checksum checksums md5sum sha256sum manifest notice changelog";

type Open<'a> = &'a dyn Fn(&Path) -> io::Result<Stream>;

/// Splits `paths` into data and clutter, keeping their order.
pub(super) fn separate(
    paths: Vec<PathBuf>,
    options: &BuildOptions,
    open: Open<'_>,
) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let holds_records = |path: &&PathBuf| {
        let name = file_name(path);
        match FileType::by_name(&name) {
            Some(FileType::Json) if extension_of(&name) == "json" => has_column(path, options, open),
            file_type => matches!(
                file_type,
                Some(FileType::Json | FileType::Csv | FileType::Parquet | FileType::Arrow)
            ),
        }
    };
    let reads_records = options.input_format != Some(InputFormat::Text);
    let mut with_records = HashSet::new();
    for path in paths.iter().filter(|_| reads_records) {
        if !with_records.contains(&path.parent().map(Path::to_owned)) && holds_records(&path) {
            with_records.insert(path.parent().map(Path::to_owned));
        }
    }
    paths.into_iter().partition(|path| {
        !is_clutter(path, with_records.contains(&path.parent().map(Path::to_owned)), options, open)
    })
}

/// Spark's unfinished output, and its logs.
pub(super) fn is_clutter_folder(name: &str) -> bool {
    ["_temporary", "_delta_log", "_spark_metadata"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn is_clutter(path: &Path, is_beside_records: bool, options: &BuildOptions, open: Open<'_>) -> bool {
    let among = |list: &str, word: &str| list.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    let name = file_name(path);
    let (stem, extension) = (name.split('.').next().unwrap_or_default(), extension_of(&name));
    if path.is_dir() {
        return is_clutter_folder(&name);
    }
    let describes_records = || match FileType::by_name(&name) {
        Some(FileType::Json) => extension == "json" && !has_column(path, options, open),
        Some(FileType::Text) => among(STEMS_BESIDE_RECORDS, stem),
        Some(_) => false,
        // Spark's own files, such as `_metadata`, begin with an underscore.
        None => {
            among(BESIDE_RECORDS, &extension)
                || among(STEMS_BESIDE_RECORDS, stem)
                || name.starts_with('_') && extension.is_empty()
        }
    };
    among(STEMS, stem)
        || among(EXTENSIONS, &extension)
        || name.ends_with('~')
        || is_beside_records && describes_records()
}

/// Whether a `.json` file may hold records, rather than settings or statistics. One that is cut short or damaged
/// counts as records, so that it is reported and not skipped.
fn has_column(path: &Path, options: &BuildOptions, open: Open<'_>) -> bool {
    let Ok(stream) = open(path) else { return true };
    let Ok(serde_json::Value::Object(object)) = serde_json::from_slice(stream.head()) else { return true };
    let column = options.column.as_deref().and_then(|column| column.split('.').next());
    column.into_iter().chain(["text", "input_ids"]).any(|key| object.contains_key(key))
        || options.chat.is_some() && has_chat_keys(|key| object.contains_key(key))
}
