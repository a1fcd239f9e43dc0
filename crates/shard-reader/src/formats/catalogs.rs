//! The indexes that other tools keep in a folder of shards: `index.json` and `state.json`.

use serde::Deserialize;

use super::{Candidate, Catalog, Context, DatasetInfo, Opener, json, litdata, mds};
use crate::storage::{Folder, Location, Neighbours, OpenFile};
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
    let catalog = |shards| Ok(Some(Catalog { shards, info: DatasetInfo::default() }));
    if (allows(Format::Mds) || allows(Format::Litdata))
        && let Some((index, text)) = load(folder, neighbours, STREAMING_INDEX)?
    {
        if allows(Format::Mds) && json::mentions(&text, "column_encodings") {
            return catalog(mds::shards(folder, neighbours, &index, &text)?);
        } else if allows(Format::Litdata) && json::mentions(&text, "chunk_bytes") {
            return catalog(litdata::shards(folder, &index, &text)?);
        }
    }
    let files = if allows(Format::Arrow) { saved_dataset_files(folder, neighbours)? } else { None };
    let candidate = |location| Candidate { location, opener: Opener::Detect(neighbours.clone()) };
    files.map_or(Ok(None), |files| catalog(files.into_iter().map(candidate).collect()))
}

/// The data files of a folder that Hugging Face's `save_to_disk` wrote. `None` for any other folder.
pub(crate) fn saved_dataset_files(folder: &Folder, neighbours: &Neighbours) -> Result<Option<Vec<Location>>> {
    let state = load(folder, neighbours, HUGGING_FACE_STATE)?;
    let Some((index, text)) = state.filter(|(_, text)| json::mentions(text, "_data_files")) else {
        return Ok(None);
    };
    let State { files } = json::parse(&index, &text)?;
    files.iter().map(|file| json::listed(&index, folder, &file.filename)).collect::<Result<_>>().map(Some)
}

/// The JSON file of that name with its text, if the folder has one.
fn load(folder: &Folder, neighbours: &Neighbours, name: &str) -> Result<Option<(OpenFile, Vec<u8>)>> {
    let Some(location) = neighbours.find(folder, name)? else { return Ok(None) };
    let (file, _) = super::open(&location)?;
    json::read(&file).map(|text| Some((file, text)))
}
