//! litdata chunks written for its `TokensLoader`: bare tokens, one item for each document.

use serde::Deserialize;

use super::framed::{self, Frame};
use super::{Candidate, Context, Opener, json};
use crate::column::Column;
use crate::shard::{DocumentIndex, Rule, ShardSpec};
use crate::storage::{DataFile, Folder, Location, OpenFile};
use crate::types::{Dtype, Error, Format, Result};

#[derive(Deserialize)]
struct Listing {
    config: Config,
    chunks: Vec<Chunk>,
}

#[derive(Deserialize)]
struct Config {
    item_loader: Option<String>,
    data_format: Vec<String>,
    compression: Option<String>,
    encryption: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Chunk {
    filename: String,
    chunk_bytes: u64,
    chunk_size: u64,
    dim: Option<u64>,
}

/// The type that litdata's `data_format` names, by its place in litdata's own lists of types.
fn dtype(data_format: &str) -> Option<Dtype> {
    use Dtype::{I8, I16, I32, I64, U8, U16, U32, U64};
    let (table, code) = data_format.split_once(':')?;
    match (table, code.parse::<usize>().ok()?) {
        ("no_header_numpy", code) => [I8, I16, I32, I64, U8, U16, U32, U64].get(code).copied(),
        ("no_header_tensor", code @ 11..=18) => Some([U8, I8, I16, I16, I32, I32, I64, I64][code - 11]),
        ("no_header_tensor", 20) => Some(U16),
        _ => None,
    }
}

pub(super) fn shards(folder: &Folder, index: &OpenFile, text: &[u8]) -> Result<Vec<Candidate>> {
    let Listing { config, chunks } = json::parse(index, text)?;
    // Early versions do not record the loader. Only `TokensLoader` gives a chunk a `dim`.
    let is_tokens_loader = match &config.item_loader {
        Some(name) => name == "TokensLoader",
        None => chunks.iter().all(|chunk| chunk.dim.is_some()),
    };
    let holds_tokens = is_tokens_loader && config.encryption.is_none();
    let dtype = if let ([only], true) = (&config.data_format[..], holds_tokens) { dtype(only) } else { None };
    let Some(dtype) = dtype else {
        let problem = format!(
            "its items are {:.200}, not bare integer tokens; write them unencrypted, with item_loader=TokensLoader()",
            config.data_format.join(", ")
        );
        return Err(Error::unusable(index, problem));
    };
    let candidate = |chunk: Chunk| {
        let (location, codec) = (json::listed(index, folder, &chunk.filename)?, config.compression.clone());
        let opener = Opener::Listed(Box::new(move |location, context| {
            describe(location, &chunk, dtype, codec.as_deref(), context)
        }));
        Ok(Candidate { location, opener })
    };
    chunks.into_iter().map(candidate).collect()
}

fn describe(
    location: &Location,
    chunk: &Chunk,
    dtype: Dtype,
    codec: Option<&str>,
    context: &Context<'_>,
) -> Result<ShardSpec> {
    // `chunk_bytes` includes the header only in later versions.
    let header = chunk.chunk_size.saturating_add(2).saturating_mul(4);
    let token_bytes = chunk.dim.map_or(chunk.chunk_bytes, |dim| dim.saturating_mul(dtype.width()));
    let file = framed::open(location, codec, token_bytes.saturating_add(header), context)?;
    if codec.is_none()
        && ![chunk.chunk_bytes, chunk.chunk_bytes.saturating_add(header)].contains(&file.size())
    {
        return Err(framed::wrong_size(&file, chunk.chunk_bytes));
    }
    let Frame { records, table_end, first } = Frame::read(&file)?;
    let (held, width) = (file.size() - first, dtype.width());
    if first != table_end
        || records != chunk.chunk_size
        || held % width != 0
        || chunk.dim.is_some_and(|dim| dim != held / width)
    {
        let problem = format!(
            "its {records} items in {held} bytes are not the {dtype} tokens that index.json declares"
        );
        return Err(Error::damaged(&file, problem));
    }
    context.check_dtype(&file, dtype)?;
    let data = DataFile::of(&file);
    Ok(ShardSpec {
        index: Some(DocumentIndex::derived(
            Column::flat(data.clone(), 8, Dtype::U32),
            records,
            Rule::Bytes { first, width },
        )),
        ..ShardSpec::in_file(Format::Litdata, &file, Column::flat(data, first, dtype), held / width)?
    })
}
