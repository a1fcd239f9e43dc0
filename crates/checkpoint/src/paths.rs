//! The paths of the local files that a user names: checkpoints, configs and charts.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Whether `path` is a URL, or was meant as one. Python's `pathlib` turns `s3://bucket` into `s3:/bucket`.
pub fn is_like_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let Some((before, _)) = text.split_once(":/") else { return false };
    let has_scheme = before.trim().bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.contains("://") || (has_scheme && !Path::new(&format!("{before}:")).exists())
}

/// `path` for a message. Of a URL it shows only the scheme, since the rest may hold secrets.
pub fn show(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.split_once(":/") {
        Some((before, _)) if is_like_url(path) => format!("{before}://…"),
        _ => text.into_owned(),
    }
}

/// Replaces a leading `~` by the home folder. A shell does not do that in `--out=~/x`, or inside quotes.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The local file that `path` names. A URL is an error.
pub fn local(path: &Path) -> io::Result<PathBuf> {
    if is_like_url(path) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is a URL, and must be a local file"));
    }
    Ok(expand_home(path))
}

/// The file to replace when saving to `path`. For a symbolic link that is the file which it points to, whether or
/// not that exists yet, so that the link stays.
pub fn to_replace(path: &Path) -> io::Result<PathBuf> {
    /// As on Linux.
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(local(path)?)?;
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path.set_file_name(target),
            Err(_) if fs::metadata(&path).is_ok_and(|found| !found.is_file()) => {
                return Err(io::Error::other("it exists and is not a regular file"));
            }
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn saving_follows_links_to_a_file_that_need_not_exist() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        symlink("later/run", path("first")).unwrap();
        symlink(path("first"), path("second")).unwrap();
        symlink("loop", path("loop")).unwrap();
        assert_eq!(to_replace(&path("second")).unwrap(), path("later/run"));
        assert!(to_replace(&path("loop")).is_err() && to_replace(folder.path()).is_err());
    }
}
