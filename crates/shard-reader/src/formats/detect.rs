//! Recognises a single file by its first bytes, by the files beside it and, failing those, by its name.

use std::io::Read;

use super::stream;
use super::{
    Context, WantedColumns, datatrove, dolma, framed, json, jsonl, llmc, mds, megatron, npy, open, raw,
    sidecar, text,
};
use crate::shard::ShardSpec;
use crate::storage::{Location, Neighbours, OpenFile};
use crate::text::{Codec, HEAD_BYTES, Peeked, json_lines};
use crate::types::{Dtype, Error, Format, Result, extension_of, stem, without_compression_suffix};

const TEXT_EXTENSIONS: [&str; 3] = ["txt", "csv", "tsv"];

/// The format that a magic number shows.
fn by_magic(head: &[u8]) -> Option<Format> {
    let magics = [(npy::MAGIC, Format::Npy), (b"PAR1\x15", Format::Parquet), (b"ARROW1\0\0", Format::Arrow)];
    let found = magics.into_iter().find(|(magic, _)| head.starts_with(magic));
    found.map(|(_, format)| format).or(llmc::has_magic(head).then_some(Format::Llmc))
}

/// Text or JSON Lines, by content unless a `dtype` suggests that those bytes are tokens, else by name.
fn as_text(head: &[u8], extension: &str, context: &Context<'_>) -> Option<Format> {
    if context.dtype().is_none() || !["bin", "npy", "ds"].contains(&extension) {
        let is_named_text = TEXT_EXTENSIONS.contains(&extension);
        // Byte tokens stored in 16 bits look just like UTF-16, so that needs the name to agree.
        let decoded = Peeked::new(head, HEAD_BYTES).and_then(Peeked::into_text).ok();
        let head = decoded
            .as_ref()
            .map(Peeked::head)
            .filter(|_| is_named_text || !head.contains(&0))
            .unwrap_or(head);
        if json_lines::is_json_lines(head) && !head.contains(&0) {
            return Some(Format::Jsonl);
        } else if is_named_text || text::is_numbers(head) {
            return Some(Format::Text);
        }
    }
    ["jsonl", "ndjson", "json"].contains(&extension).then_some(Format::Jsonl)
}

fn is_arrow_stream(file: &OpenFile, head: &[u8]) -> bool {
    const END: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
    head.starts_with(&END[..4])
        && !head[4..].starts_with(&END[..4])
        && file.size() >= 64
        && file.bytes_at(file.size() - 8, 8).is_ok_and(|end| end == END)
}

pub(super) fn describe(
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<ShardSpec> {
    let (mut file, mut head) = open(location)?;
    let (name, given) = (location.name(), context.options.format);
    let extension = extension_of(&name);
    let is_named_compressed = without_compression_suffix(&name) != name;
    let inner = Codec::of(&head).filter(|_| is_named_compressed || given != Some(Format::Raw));
    let inner = inner.map(|_| stream::decompressed_head(&file));
    // Two raw tokens can spell gzip's magic number by chance, but what follows then fails to decode.
    if let Some(inner) =
        inner.filter(|inner| is_named_compressed || !matches!(inner, Err(Error::Damaged { .. })))
    {
        head = inner?;
        // Text is decompressed as it is parsed. Anything else is addressed in a decompressed copy.
        let format = given.or(by_magic(&head)).or_else(|| as_text(&head, &extension, context));
        if !matches!(format, Some(Format::Text | Format::Jsonl)) {
            file = stream::inflate(&file, location, u64::MAX, context)?;
        }
    } else if is_named_compressed
        && given.is_none()
        && by_magic(&head).is_none()
        && as_text(&head, &extension, context).is_none()
    {
        return Err(Error::damaged(&file, "is named like a compressed file, but does not begin like one"));
    }

    let beside = |name: String| neighbours.find(location.folder(), &name);
    let megatron_index = || {
        if extension == "bin" || given.is_some() { beside(format!("{}.idx", stem(&name))) } else { Ok(None) }
    };
    let format = match given.or(by_magic(&head)) {
        Some(format) => format,
        None if megatron_index()?.is_some() => Format::Megatron,
        None if extension == "ds" => Format::Datatrove,
        None if extension == "parquet" => Format::Parquet,
        None if extension == "arrow" || is_arrow_stream(&file, &head) => Format::Arrow,
        None if extension == "mds" => Format::Mds,
        None => match as_text(&head, &extension, context).or_else(|| framed::recognise(&file, &head)) {
            Some(format) => format,
            None => match sidecar::describe(&file, location, neighbours, context)? {
                Some(shard) => return Ok(shard),
                None if extension == "npy" => Format::Dolma,
                None => Format::Raw,
            },
        },
    };
    let lacks = |what: &str| {
        Error::unusable(
            location,
            format!("cannot be read as {format} without {what}; copy that too, or correct format"),
        )
    };
    match format {
        Format::Raw => raw::describe(&file, format, context),
        Format::Sidecar => {
            sidecar::describe(&file, location, neighbours, context)?.ok_or_else(|| lacks("its JSON file"))
        }
        Format::Npy => npy::describe(&file, &head, context),
        Format::Dolma if head.starts_with(npy::MAGIC) => npy::describe(&file, &head, context),
        Format::Dolma => dolma::describe(&file, location, neighbours, context),
        Format::Llmc => llmc::describe(&file, &head, context),
        Format::Megatron => {
            megatron::describe(&file, &megatron_index()?.ok_or_else(|| lacks("its .idx file"))?, context)
        }
        Format::Datatrove => datatrove::describe(&file, location, neighbours, context),
        Format::Mds => mds::describe_alone(&file, context),
        Format::Litdata => Err(lacks("an index.json that lists it")),
        Format::Tokenfeed => Err(lacks("a tokenfeed.json that lists it")),
        #[cfg(feature = "arrow")]
        Format::Arrow => super::arrow::describe(&file, &head, context),
        #[cfg(not(feature = "arrow"))]
        Format::Arrow => Err(Error::FeatureNeeded { path: file.to_string(), feature: "arrow" }),
        #[cfg(feature = "parquet")]
        Format::Parquet => super::parquet::describe(file, context),
        #[cfg(not(feature = "parquet"))]
        Format::Parquet => Err(Error::FeatureNeeded { path: file.to_string(), feature: "parquet" }),
        Format::Text => text::describe(&file, context),
        Format::Jsonl => jsonl::describe(&file, context),
        Format::Memory | Format::Custom => {
            Err(Error::setting("format", format!("{format} is not a format of files; remove it")))
        }
    }
}

/// Describes a file with one mask value for each of `count` tokens.
pub(crate) fn mask_file(location: &Location, count: u64, context: &Context<'_>) -> Result<ShardSpec> {
    let (file, head) = open(location)?;
    if head.starts_with(npy::MAGIC) {
        return npy::describe_array(&file, &npy::Header::read(&file, &head)?, context);
    }
    if TEXT_EXTENSIONS.contains(&&*extension_of(&location.name())) {
        return text::describe(&file, context);
    }
    // The shard's count gives a raw mask its width.
    let width = if count > 0 && file.size() % count == 0 { file.size() / count } else { 1 };
    let dtype = Dtype::of(width, true).unwrap_or(Dtype::U8);
    ShardSpec::flat(Format::Raw, &file, 0, dtype, file.size() / dtype.width())
}

pub(crate) fn is_megatron_index(location: &Location) -> bool {
    open(location).is_ok_and(|(_, head)| head.starts_with(megatron::MAGIC))
}

/// Whether a file whose name says nothing is a shard by its content.
pub(crate) fn shows_tokens(location: &Location, context: &Context<'_>) -> bool {
    let Ok((file, head)) = open(location) else { return false };
    if extension_of(&location.name()) != "json" {
        return by_magic(&head).is_some() || is_arrow_stream(&file, &head);
    }
    // Settings are written over many lines, and JSON Lines has its ids on the first.
    let mut start = Vec::new();
    let is_text = stream::text(&file, None)
        .is_ok_and(|text| text.take(stream::CHUNK as u64).read_to_end(&mut start).is_ok());
    let line = start.trim_ascii_start().split(|&byte| byte == b'\n').next();
    is_text && line.is_some_and(|line| json::mentions(line, WantedColumns::of(context).ids_name()))
}
