//! Paths as users write them.

use std::path::{Path, PathBuf};

use shard_reader::internal::as_url;

/// `path` with a leading `~` replaced by the home folder. A shell leaves it alone in quotes and in `--out=~/x`.
pub(crate) fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Whether `path` is a URL, also one that Python's `Path` has shortened to `s3:/bucket`.
pub(crate) fn is_url(path: &Path) -> bool {
    // Without its `+`, a scheme such as `git+https` is one word.
    let text = path.to_string_lossy().trim_start().replacen(":/", "://", 1).replace('+', "");
    as_url(Path::new(&text)).is_some()
}
