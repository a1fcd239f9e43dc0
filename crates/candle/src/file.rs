//! A run's tensors and its loader's state in one safetensors file, replaced atomically.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use candle_core::{Device, Error, Result, Tensor, bail, safetensors};
use tokenfeed::{Checkpoint, durable, paths};

/// The `u8` tensor that holds the checkpoint's bytes.
const KEY: &str = "tokenfeed.checkpoint";

/// Writes `tensors` and `checkpoint` to one safetensors file, atomically and durably: after a crash or an
/// error, `path` holds either all of the old state or all of the new.
///
/// One process at a time may save to a path. The file is prepared beside it, in the folder `.NAME.saving`,
/// which the next save clears if a crash left it behind.
pub fn save(
    path: impl AsRef<Path>,
    tensors: &HashMap<String, Tensor>,
    checkpoint: &Checkpoint,
) -> Result<()> {
    let path = path.as_ref();
    if tensors.contains_key(KEY) {
        bail!("{}: the name {KEY:?} is kept for the loader's state; rename that tensor", paths::show(path));
    }
    if let Some(problem) = checkpoint.data_change() {
        bail!(
            "{}: not saved, since the steps before it may have had wrong tokens: {problem}",
            paths::show(path)
        );
    }
    let mut tensors = tensors.clone();
    tensors.insert(KEY.into(), Tensor::new(checkpoint.to_bytes(), &Device::Cpu)?);
    replace(path, &tensors)
        .map_err(|cause| Error::Msg(format!("{}: cannot save: {cause}", paths::show(path))))
}

/// Reads what [`save`] wrote, with the tensors on `device`.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<(HashMap<String, Tensor>, Checkpoint)> {
    let path = path.as_ref();
    let read = || {
        let mut tensors = safetensors::load(paths::local(path)?, device)?;
        let Some(bytes) = tensors.remove(KEY) else {
            bail!("it holds no loader state; give a file that tokenfeed_candle::save wrote");
        };
        Ok((tensors, Checkpoint::from_bytes(&bytes.to_vec1::<u8>()?).map_err(Error::wrap)?))
    };
    read().map_err(|cause| Error::Msg(format!("{}: cannot load: {cause}", paths::show(path))))
}

fn replace(path: &Path, tensors: &HashMap<String, Tensor>) -> Result<()> {
    let path = paths::to_replace(path)?;
    let Some((folder, name)) = path.parent().zip(path.file_name()) else {
        bail!("it is not a regular file; name one");
    };
    let staging = folder.join(OsString::from_iter([".".as_ref(), name, ".saving".as_ref()]));
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    fs::create_dir(&staging)?;
    let write = || {
        let draft = staging.join(name);
        safetensors::save(tensors, &draft)?;
        // safetensors makes the file private. The new folder's mode shows what the user's umask allows.
        let mode = fs::metadata(&staging)?.permissions().mode() & 0o666;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &path)?;
        Ok(durable::sync_folder(folder)?)
    };
    let written = write();
    // If this fails, the next save removes the folder.
    let _ = fs::remove_dir_all(&staging);
    written
}
