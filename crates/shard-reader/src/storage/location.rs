//! Folders and files by name, whether local or behind a URL.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs;
use std::hash::{Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::OpenFile;
use crate::os;
use crate::remote::Bucket;
use crate::types::{EntryKind, Error, Result, as_url, has_glob_syntax, up_to_scheme};

/// A folder that may hold shards. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Folder(Arc<FolderPath>);

struct FolderPath {
    path: PathBuf,
    /// The bucket or server that `path` lies on, unless it is local.
    bucket: Option<Arc<Bucket>>,
}

/// A name in a folder. The shards of a folder share its path, so that many of them stay small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    folder: Folder,
    name: Arc<OsStr>,
}

impl Folder {
    fn new(path: impl Into<PathBuf>, bucket: Option<Arc<Bucket>>) -> Self {
        Self(Arc::new(FolderPath { path: path.into(), bucket }))
    }

    /// The folder that `path` starts from, and the rest of `path`, which may hold globs.
    pub fn root_of(
        path: &Path,
        base: Option<&Path>,
        find_bucket: impl FnOnce(&str) -> Result<(Arc<Bucket>, PathBuf)>,
    ) -> Result<(Self, PathBuf)> {
        let has_both_slashes = |url: &str| url.split_once('/').is_some_and(|(_, rest)| rest.starts_with('/'));
        if let Some(url) = as_url(path).filter(|url| has_both_slashes(url)) {
            // Start at the deepest folder without a glob, since credentials often give no access to those above.
            let (bucket, path) = find_bucket(&url)?;
            let is_plain = |folder: &&Path| !has_glob_syntax(&folder.to_string_lossy());
            let root = path.ancestors().skip(1).find(is_plain).unwrap_or(&path);
            return Ok((Self::new(root, Some(bucket)), path.strip_prefix(root).unwrap_or(&path).into()));
        }
        let base = base.filter(|base| !base.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let from = |root| Some((Path::new(root), path.strip_prefix(root).ok()?));
        let (root, rest) = from("~").or_else(|| from("/")).unwrap_or((base, path));
        let root = os::expand_home(root);
        if is_mistaken_url(&root, Path::new(".")) {
            let problem =
                format!("{} is a URL; give a local folder, and whole URLs as paths", root.display());
            return Err(Error::setting("base_dir", problem));
        } else if is_mistaken_url(rest, &root) {
            let problem = format!(
                "{} is a URL that was handled as a path; give it as a string, with `://` and nothing before \
                 its scheme",
                path.display()
            );
            return Err(Error::setting("path", problem));
        }
        // Absolute, so that files opened lazily survive a change of the working folder.
        let root = std::path::absolute(&root).map_err(|cause| Error::io(root.display(), cause))?;
        Ok((Self::new(root, None), rest.into()))
    }

    /// The entry `name`, which may lie in a folder below this one.
    pub fn join(&self, name: impl AsRef<Path>) -> Location {
        let name = name.as_ref();
        if name.file_name() == Some(name.as_os_str()) {
            return Location { folder: self.clone(), name: name.as_os_str().into() };
        }
        Location::new(&self.0.path.join(name).components().collect::<PathBuf>(), self.0.bucket.clone())
    }

    /// The entries, in no order. A broken link counts as a file, so that it is reported and not skipped.
    pub fn list(&self) -> Result<Vec<(OsString, EntryKind)>> {
        if let Some(bucket) = &self.0.bucket {
            return bucket.list(&self.0.path);
        }
        let list = || -> io::Result<_> {
            let describe = |entry: fs::DirEntry| {
                let kind = entry.file_type()?;
                let is_folder = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
                Ok((entry.file_name(), if is_folder { EntryKind::Folder } else { EntryKind::File }))
            };
            fs::read_dir(&self.0.path)?.map(|entry| describe(entry?)).collect()
        };
        list().map_err(|cause| Error::io(self, cause))
    }
}

/// Whether `path` holds a URL, as `s3:/bucket` does, and `folder` has no such local folder as `s3:`.
fn is_mistaken_url(path: &Path, folder: &Path) -> bool {
    up_to_scheme(path).is_some_and(|scheme| !folder.join(scheme).exists())
}

impl Location {
    pub fn local(path: &Path) -> Self {
        Self::new(path, None)
    }

    fn new(path: &Path, bucket: Option<Arc<Bucket>>) -> Self {
        let (folder, name) = path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new("")));
        Self { folder: Folder::new(folder, bucket), name: name.into() }
    }

    /// The local path, or the path inside the bucket.
    pub fn path(&self) -> PathBuf {
        let folder = &self.folder.0.path;
        if self.name.is_empty() { folder.clone() } else { folder.join(&*self.name) }
    }

    fn bucket(&self) -> Option<&Arc<Bucket>> {
        self.folder.0.bucket.as_ref()
    }

    /// Whether this lies in a bucket or on a web server.
    #[inline]
    pub fn is_url(&self) -> bool {
        self.folder.0.bucket.is_some()
    }

    /// Starts fetching these bytes of an object, without waiting for it to be opened.
    pub fn advise_url(&self, offset: u64, len: u64) {
        if let Some(bucket) = self.bucket() {
            bucket.advise(&self.path(), offset, len);
        }
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.name.to_string_lossy()
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn as_folder(&self) -> Folder {
        Folder::new(self.path(), self.bucket().cloned())
    }

    /// Whether this is a file or a folder. `None` if it does not exist.
    pub fn kind(&self) -> Result<Option<EntryKind>> {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        if let Some(bucket) = self.bucket() {
            return bucket.kind(&self.path());
        }
        match fs::metadata(self.path()) {
            Ok(metadata) => Ok(Some(if metadata.is_dir() { EntryKind::Folder } else { EntryKind::File })),
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
            Err(cause) => Err(Error::io(self, cause)),
        }
    }

    /// The size of a local file, which must exist. `None` for an object, where asking would cost a request.
    pub fn local_size(&self) -> Result<Option<u64>> {
        if self.is_url() {
            return Ok(None);
        }
        fs::metadata(self.path()).map(|metadata| Some(metadata.len())).map_err(|cause| Error::io(self, cause))
    }

    pub fn open(&self) -> Result<OpenFile> {
        if let Some(bucket) = self.bucket() {
            return Ok(OpenFile::remote(self, bucket.open(&self.path())?));
        }
        let open = os::open_without_blocking(&self.path()).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = open.map_err(|cause| Error::io(self, cause))?;
        if !metadata.is_file() {
            return Err(Error::unusable(self, "is not a regular file; save the tokens to a file first"));
        }
        Ok(OpenFile::local(self, file, metadata))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.bucket.iter().try_for_each(|bucket| bucket.fmt(f))?;
        self.0.path.display().fmt(f)
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl PartialEq for Folder {
    fn eq(&self, other: &Self) -> bool {
        let bucket = |folder: &Self| folder.0.bucket.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.0, &other.0) || bucket(self) == bucket(other) && self.0.path == other.0.path
    }
}

impl Eq for Folder {}

impl Hash for Folder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.path.hash(state);
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket().iter().try_for_each(|bucket| bucket.fmt(f))?;
        self.path().display().fmt(f)
    }
}
