//! Where tokenfeed keeps its caches.

use std::io;
use std::path::{Path, PathBuf};

use crate::types::Error;

/// `$XDG_CACHE_HOME`, or else `~/.cache`, on every system. The variable counts even for a user who has no
/// home folder, as is common in containers.
pub fn user_cache_home() -> Option<PathBuf> {
    let from_variable =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    from_variable.or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

/// The `cache_dir` setting, or its default. The folder need not exist yet.
#[derive(Clone)]
pub(crate) struct CacheFolder {
    path: Option<PathBuf>,
    is_default: bool,
}

impl CacheFolder {
    pub fn new(given: Option<&Path>) -> Self {
        let path = match given {
            Some(given) => Some(std::path::absolute(given).unwrap_or_else(|_| given.into())),
            None => user_cache_home().map(|home| home.join("tokenfeed")),
        };
        Self { path, is_default: given.is_none() }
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
