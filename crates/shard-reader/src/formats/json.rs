//! The JSON files in which datasets describe themselves.

use std::io::Read;

use serde::de::DeserializeOwned;

use super::stream;
use crate::storage::{Folder, Location, OpenFile};
use crate::text::{HEAD_BYTES, Peeked};
use crate::types::{Error, Result, is_inside_folder};

/// Room for the index of a million shards.
pub(super) const MAX_SIZE: u64 = 1 << 30;

/// The whole file as UTF-8.
pub(super) fn read(file: &OpenFile) -> Result<Vec<u8>> {
    if file.size() > MAX_SIZE {
        return Err(Error::damaged(file, format!("has {} bytes, past the limit of {MAX_SIZE}", file.size())));
    }
    let mut text = Vec::with_capacity(file.size() as usize);
    Peeked::new(file.reader(0), HEAD_BYTES)
        .and_then(Peeked::into_text)
        .and_then(|mut input| input.read_to_end(&mut text))
        .map_err(|cause| stream::failure(file, cause))?;
    Ok(text)
}

/// Whether `key` appears in quotes, which tells one tool's file from another's even when it is cut short.
pub(super) fn mentions(text: &[u8], key: &str) -> bool {
    memchr::memmem::find(text, format!("\"{key}\"").as_bytes()).is_some()
}

pub(super) fn parse<T: DeserializeOwned>(file: &OpenFile, text: &[u8]) -> Result<T> {
    serde_json::from_slice(text)
        .map_err(|cause| Error::damaged(file, format!("its JSON cannot be read: {:.300}", cause.to_string())))
}

/// The shard that `index` lists as `name`, which must lie in or below the index's own folder.
pub(super) fn listed(index: &OpenFile, folder: &Folder, name: &str) -> Result<Location> {
    if !is_inside_folder(name) {
        return Err(Error::damaged(index, format!("lists {name:?}, which is not a file in its folder")));
    }
    Ok(folder.join(name))
}
