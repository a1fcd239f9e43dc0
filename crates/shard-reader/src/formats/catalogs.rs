//! The indexes that other tools keep in a folder of shards: `index.json` and `state.json`.

use serde::Deserialize;

use super::{Candidate, Catalog, Context, DatasetInfo, Opener, json, litdata, mds};
use crate::storage::{Folder, Neighbours, OpenFile};
use crate::types::{Format, HUGGING_FACE_STATE, Result, STREAMING_INDEX};

/// What Hugging Face's `save_to_disk` writes. Other Arrow files in the folder hold other data.
#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    filename: String,
}

/// The folder's shards, if it has an index of a format that the settings allow.
pub(super) fn read(
    folder: &Folder,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<Option<Catalog>> {
    let allows = |format| context.options.format.is_none_or(|given| given == format);
    let load = |name, wanted: bool| -> Result<Option<(OpenFile, Vec<u8>)>> {
        let Some(location) = (if wanted { neighbours.find(folder, name)? } else { None }) else {
            return Ok(None);
        };
        let (file, _) = super::open(&location)?;
        json::read(&file).map(|text| Some((file, text)))
    };
    let catalog = |shards| Ok(Some(Catalog { shards, info: DatasetInfo::default() }));
    if let Some((index, text)) = load(STREAMING_INDEX, allows(Format::Mds) || allows(Format::Litdata))? {
        if allows(Format::Mds) && json::mentions(&text, "column_encodings") {
            return catalog(mds::shards(folder, neighbours, &index, &text)?);
        } else if allows(Format::Litdata) && json::mentions(&text, "chunk_bytes") {
            return catalog(litdata::shards(folder, &index, &text)?);
        }
    }
    match load(HUGGING_FACE_STATE, allows(Format::Arrow))? {
        Some((index, text)) if json::mentions(&text, "_data_files") => {
            let candidate = |file: &DataFile| {
                let location = json::listed(&index, folder, &file.filename)?;
                Ok(Candidate { location, opener: Opener::Detect(neighbours.clone()) })
            };
            catalog(json::parse::<State>(&index, &text)?.files.iter().map(candidate).collect::<Result<_>>()?)
        }
        _ => Ok(None),
    }
}
