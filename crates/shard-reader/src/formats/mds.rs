//! Mosaic's MDS shards, addressed in place through a table of where each sample's tokens lie.

use std::sync::Arc;

use serde::Deserialize;

use super::columns::{self, Holds};
use super::framed::{self, Frame};
use super::mds_samples::{Encoding, SampleScan};
use super::{Candidate, Context, Opener, json, raw, stream};
use crate::shard::{DocumentIndex, FullCheck, Mask, MaskColumn, ShardSpec};
use crate::storage::{DataFile, Folder, Location, Neighbours, OpenFile};
use crate::types::{Dtype, Error, Format, Result};

const MAX_SETTINGS: u64 = 1 << 20;

#[derive(Deserialize)]
struct Listing {
    version: u64,
    shards: Vec<Settings>,
}

/// A shard's entry in `index.json`. The shard's own copy has only the columns.
#[derive(Deserialize)]
struct Settings {
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    column_sizes: Vec<Option<u32>>,
    compression: Option<String>,
    samples: Option<u64>,
    raw_data: Option<Stored>,
    zip_data: Option<Stored>,
}

#[derive(Deserialize)]
struct Stored {
    basename: String,
    bytes: u64,
    #[serde(default)]
    hashes: Hashes,
}

#[derive(Default, Deserialize)]
struct Hashes {
    xxh64: Option<String>,
}

pub(super) fn shards(
    folder: &Folder,
    neighbours: &Neighbours,
    index: &OpenFile,
    text: &[u8],
) -> Result<Vec<Candidate>> {
    let Listing { version, shards } = json::parse(index, text)?;
    if version != 2 {
        return Err(Error::unusable(
            index,
            format!("has version {version}, and only 2 is known; write the dataset again"),
        ));
    }
    let candidate = |mut settings: Settings| {
        let raw = settings
            .raw_data
            .as_ref()
            .ok_or_else(|| Error::damaged(index, "lists a shard with no raw_data"))?;
        let mut location = json::listed(index, folder, &raw.basename)?;
        match &settings.zip_data {
            // Mosaic's own loader leaves decompressed shards in place of compressed ones.
            Some(zip) if neighbours.find(folder, &raw.basename)?.is_none() => {
                location = json::listed(index, folder, &zip.basename)?
            }
            _ => settings.compression = None,
        }
        let opener = Opener::Listed(Box::new(move |location: &Location, context| {
            let size = settings.raw_data.as_ref().map_or(0, |raw| raw.bytes);
            let file = framed::open(location, settings.compression.as_deref(), size, context)?;
            if file.size() != size {
                return Err(framed::wrong_size(&file, size));
            }
            describe(&file, &settings, context)
        }));
        Ok(Candidate { location, opener })
    };
    shards.into_iter().map(candidate).collect()
}

/// A shard that no index lists, by its own copy of the settings.
pub(super) fn describe_alone(file: &OpenFile, context: &Context<'_>) -> Result<ShardSpec> {
    let frame = Frame::read(file)?;
    let text = file.bytes_at(frame.table_end, (frame.first - frame.table_end).min(MAX_SETTINGS))?;
    describe(file, &json::parse(file, &text)?, context)
}

fn describe(file: &OpenFile, settings: &Settings, context: &Context<'_>) -> Result<ShardSpec> {
    let (frame, sizes) = (Frame::read(file)?, &settings.column_sizes);
    if settings.samples.is_some_and(|samples| samples != frame.records) {
        return Err(Error::damaged(
            file,
            format!("has {} samples, unlike what index.json declares", frame.records),
        ));
    } else if [settings.column_names.len(), settings.column_encodings.len()] != [sizes.len(); 2] {
        return Err(Error::damaged(file, "its lists of column names, encodings and sizes differ in length"));
    }
    let encodings: Vec<_> = settings.column_encodings.iter().map(|text| Encoding::parse(text)).collect();
    let may_be_list =
        |text: &str| ["ndarray", "list", "json", "pkl"].iter().any(|kind| text.starts_with(kind));
    let names: Vec<_> = settings
        .column_names
        .iter()
        .zip(&encodings)
        .zip(&settings.column_encodings)
        .map(|((name, encoding), text)| (&**name, Holds::new(may_be_list(text), encoding.is_some())))
        .collect();
    let chosen = columns::choose(file, &names, context)?;
    if chosen.lengths.is_some() {
        super::warn_of_packed_rows(file, &context.store.warnings);
    }
    let encoding = |column: usize| encodings[column].unwrap_or(Encoding::Bytes);
    let data = DataFile::of(file);
    // The ids and their masks are equally long, but any other column need not be.
    let type_if_read = |column: usize| {
        let is_read = column == chosen.ids || chosen.masks.iter().any(|&(mask, _)| mask == column);
        if let (true, Encoding::Array(dtype)) = (is_read, encoding(column)) { dtype } else { None }
    };
    let variable_types: Option<Vec<_>> =
        (0..sizes.len()).filter(|&column| sizes[column].is_none()).map(type_if_read).collect();
    let presumable = variable_types.as_deref().filter(|_| file.stored_at().is_url() && !context.is_verifying);
    let locate = |column: usize, dtype: Dtype| {
        let presumable = presumable.filter(|_| sizes[column].is_none());
        SampleScan { file, frame, sizes, column, encoding: encoding(column), dtype, presumable }
            .locate(data.clone(), context)
    };

    let states_type = !matches!(encoding(chosen.ids), Encoding::Bytes);
    let sample = || {
        let (bytes, runs) = locate(chosen.ids, Dtype::U8)?;
        let mut values = vec![0; runs.total().min(3072) as usize];
        bytes.read_from(file, 0, &mut values)?;
        Ok::<_, Error>(values.into_iter().map(|byte| byte as u8).collect::<Vec<_>>())
    };
    let Some(dtype) = context.dtype().or(states_type.then_some(Dtype::U8)) else {
        return Err(Error::DtypeNeeded { path: file.to_string(), looks_like: raw::looks_like(&sample()?) });
    };
    let (tokens, runs) = locate(chosen.ids, dtype)?;
    if states_type && runs.total() > 0 {
        context.check_dtype(file, tokens.dtype)?;
    } else if !states_type && context.options.format != Some(Format::Mds) {
        let mut values = vec![0; runs.total().min(384) as usize];
        tokens.read_from(file, 0, &mut values)?;
        let sample: Vec<u8> =
            values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect();
        raw::check_plausible(file, &sample, dtype, Format::Mds)?;
    }
    let masks = chosen.masks.iter().map(|&(column, kind)| {
        // A mask in bare bytes does not state its type. Its size beside the number of ids gives the width.
        let bytes = if matches!(encoding(column), Encoding::Bytes) {
            locate(column, Dtype::U8)?.1.total()
        } else {
            0
        };
        let width = bytes.checked_div(runs.total()).and_then(|width| Dtype::of(width, true));
        let (values, mask_runs) = locate(column, width.unwrap_or(Dtype::I8))?;
        match (0..runs.count())
            .map(|run| (mask_runs.len_of(run), runs.len_of(run)))
            .find(|(mask, ids)| mask != ids)
        {
            Some((mask, ids)) => Err(Error::unusable(
                file,
                format!("a sample {}", columns::uneven(mask as usize, ids as usize)),
            )),
            None => Ok(MaskColumn { values, kind }),
        }
    });
    let row_len = if let Encoding::Row(_, len) = encoding(chosen.ids) { Some(len) } else { None };
    let checksum = settings.raw_data.as_ref().and_then(|raw| raw.hashes.xxh64.clone());
    Ok(ShardSpec {
        row_len,
        index: row_len.is_none().then(|| DocumentIndex::of_records(runs.clone())),
        mask: Mask::of(masks.collect::<Result<_>>()?),
        default_masks: chosen.default_masks,
        full_check: checksum
            .map(|checksum| full_check(data.clone(), file.to_string(), file.size(), checksum)),
        ..ShardSpec::in_file(Format::Mds, file, tokens, runs.total())?
    })
}

fn full_check(data: Arc<DataFile>, path: String, size: u64, checksum: String) -> FullCheck {
    Box::new(move |_| {
        let (file, mut hash) = (data.open_whole()?, xxhash_rust::xxh64::Xxh64::new(0));
        for offset in (0..size).step_by(stream::CHUNK) {
            hash.update(&file.bytes_at(offset, (size - offset).min(stream::CHUNK as u64))?);
        }
        if u64::from_str_radix(&checksum, 16) != Ok(hash.digest()) {
            return Err(Error::damaged(&path, "its xxh64 checksum is not the one in index.json"));
        }
        Ok(())
    })
}
