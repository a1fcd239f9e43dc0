//! Where tokenfeed keeps its caches, and what `~` means.

use std::io;
use std::path::{Path, PathBuf};

use crate::types::{Error, Result, up_to_scheme};

/// `path` with the home folder in place of a leading `~`, which a shell leaves alone in `--flag=~/x`.
pub fn expand_home(path: &Path) -> PathBuf {
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| path.into())
}

/// `$XDG_CACHE_HOME`, or else `~/.cache`, on every system. The variable counts even for a user who has no
/// home folder, as is common in containers.
pub fn user_cache_home() -> Option<PathBuf> {
    let from_variable = std::env::var_os("XDG_CACHE_HOME").map(|path| expand_home(path.as_ref()));
    from_variable.filter(|path| path.is_absolute()).or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

/// The `cache_dir` setting, or its default. The folder need not exist yet.
#[derive(Clone)]
pub(crate) struct CacheFolder {
    path: Option<PathBuf>,
    is_default: bool,
}

impl CacheFolder {
    pub fn new(given: Option<&Path>) -> Result<Self> {
        let path = match given.map(expand_home) {
            // A config has already joined a relative `cache_dir` to its own folder, so the URL may come later.
            Some(given) if up_to_scheme(&given).is_some() => {
                let problem = format!("{} is a URL; give the path of a local folder", given.display());
                return Err(Error::setting("cache_dir", problem));
            }
            Some(given) => Some(std::path::absolute(&given).unwrap_or(given)),
            None => user_cache_home().map(|home| home.join("tokenfeed")),
        };
        Ok(Self { path, is_default: given.is_none() })
    }

    pub fn path(&self) -> io::Result<&Path> {
        self.path.as_deref().ok_or_else(|| io::Error::other("this user has no home folder"))
    }

    /// Whether the user left the choice to us. Some callers then do without a folder that cannot be used.
    pub fn is_default(&self) -> bool {
        self.is_default
    }

    /// The error for a failure to use this folder.
    pub fn error(&self, cause: io::Error) -> Error {
        let path = self.path.as_deref().unwrap_or(Path::new("cache_dir")).display().to_string();
        Error::Cache { path, cause }
    }
}
