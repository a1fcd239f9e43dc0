//! Recognises a single file by its first bytes, by the files beside it and, failing those, by its name.

use std::io::Read;

use super::file_types::{FileType, begins_like_arrow_stream, format_by_magic};
use super::stream;
use super::{
    Context, WantedColumns, datatrove, dolma, framed, json, jsonl, litpkds, llmc, mask_files, mds, megatron,
    npy, open, raw, sidecar, text, unsupported_kind,
};
use crate::shard::ShardSpec;
use crate::storage::{Location, Neighbours, OpenFile};
use crate::text::{Codec, HEAD_BYTES, Peeked, json_lines};
use crate::types::{Error, Format, Result, extension_of, stem, without_compression_suffix};

pub(super) fn is_named_text(name: &str) -> bool {
    matches!(FileType::by_name(name), Some(FileType::Text | FileType::Csv))
}

/// Whether a file is decimal text or JSON Lines. Its content decides, and failing that its name. But a file that
/// is named like tokens, where a `dtype` is set, holds tokens whatever its bytes look like.
fn as_text(head: &[u8], name: &str, context: &Context<'_>) -> Option<Format> {
    let by_name = FileType::by_name(name);
    if context.dtype().is_some() && by_name == Some(FileType::Tokens) {
        return None;
    }
    // Byte tokens stored in 16 bits look just like UTF-16, so that is decoded only if the name says text.
    let decoded = Peeked::new(head, HEAD_BYTES).and_then(Peeked::into_text).ok();
    let decoded = decoded.as_ref().map(Peeked::head).filter(|_| is_named_text(name) || !head.contains(&0));
    let head = decoded.unwrap_or(head);
    if (json_lines::is_json_lines(head) || json_lines::is_array_of_records(head)) && !head.contains(&0) {
        Some(Format::Jsonl)
    } else if is_named_text(name) || text::is_numbers(head) {
        Some(Format::Text)
    } else {
        (by_name == Some(FileType::Json)).then_some(Format::Jsonl)
    }
}

fn is_arrow_stream(file: &OpenFile, head: &[u8]) -> bool {
    const END: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
    begins_like_arrow_stream(head)
        && file.size() >= 64
        && file.bytes_at(file.size() - 8, 8).is_ok_and(|end| end == END)
}

/// Opens a file, and gives the first bytes of its content. Compressed text is left for its parser to decompress.
/// Any other compressed file is replaced by a decompressed copy in the cache, which can be read at an offset.
fn open_content(
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<(OpenFile, Vec<u8>)> {
    let (file, stored_head) = open(location)?;
    let (name, given) = (location.name(), context.options.format);
    let is_named_compressed = without_compression_suffix(&name) != name;
    let format_of = |head: &[u8]| given.or(format_by_magic(head)).or_else(|| as_text(head, &name, context));

    let may_be_compressed =
        Codec::of(&stored_head).is_some() && (is_named_compressed || given != Some(Format::Raw));
    let decompressed_head = match may_be_compressed.then(|| stream::decompressed_head(&file)) {
        // Two raw tokens can spell gzip's magic number by chance, but what follows then fails to decode.
        Some(Err(Error::Damaged { .. })) if !is_named_compressed => None,
        head => head.transpose()?,
    };
    if given != Some(Format::Raw) {
        refuse_other_kinds(location, decompressed_head.as_ref().unwrap_or(&stored_head))?;
    }
    let Some(head) = decompressed_head else {
        if is_named_compressed && format_of(&stored_head).is_none() {
            return Err(Error::damaged(
                &file,
                "is named like a compressed file, but does not begin like one",
            ));
        }
        return Ok((file, stored_head));
    };
    if matches!(format_of(&head), Some(Format::Text | Format::Jsonl)) {
        return Ok((file, head));
    }
    let limit = if given == Some(Format::Raw) { None } else { declared_size(location, neighbours, &head)? };
    Ok((stream::inflate(&file, limit.unwrap_or(u64::MAX), context)?, head))
}

/// Refuses a file that would otherwise be taken for raw tokens, headers and all.
fn refuse_other_kinds(location: &Location, head: &[u8]) -> Result<()> {
    let name = location.name();
    let problem = match unsupported_kind(&name, head) {
        Some(problem) => problem,
        None if mask_files::is_olmo_mask(&name) => {
            "is one of OLMo's masks; name the token_ids files, and their masks are found"
        }
        None => return Ok(()),
    };
    Err(Error::unusable(location, format!("{problem} (if it does hold bare tokens, set format = \"raw\")")))
}

/// The size of a compressed file's content, if its header or a file beside it declares one.
fn declared_size(location: &Location, neighbours: &Neighbours, head: &[u8]) -> Result<Option<u64>> {
    let name = location.name();
    if let Some(size) =
        npy::declared_size(head).or(llmc::declared_size(head)).or(litpkds::declared_size(head))
    {
        return Ok(Some(size));
    } else if extension_of(&name) == "mds" {
        return Ok(Some(framed::MAX_SIZE));
    }
    match neighbours.find(location.folder(), &format!("{}.idx", stem(&name)))? {
        Some(index) => Ok(megatron::Index::open(&index).ok().map(|index| index.data_bytes)),
        None => Ok(sidecar::find(location, neighbours)?.and_then(|sidecar| sidecar.data_bytes())),
    }
}

/// Describes one file, in the format that the settings give or that it is recognised to have.
pub(super) fn describe(
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<ShardSpec> {
    let (file, head) = open_content(location, neighbours, context)?;
    let (name, given) = (location.name(), context.options.format);
    let extension = extension_of(&name);
    let beside = |name: String| neighbours.find(location.folder(), &name);
    let megatron_index = || {
        if extension == "bin" || given.is_some() { beside(format!("{}.idx", stem(&name))) } else { Ok(None) }
    };
    let format = match given.or(format_by_magic(&head)) {
        Some(format) => format,
        None if megatron_index()?.is_some() => Format::Megatron,
        None if extension == "ds" => Format::Datatrove,
        None if extension == "parquet" => Format::Parquet,
        None if extension == "arrow" || is_arrow_stream(&file, &head) => Format::Arrow,
        None if extension == "mds" => Format::Mds,
        None => match as_text(&head, &name, context).or_else(|| framed::recognise(&file, &head)) {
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
        Format::Npy | Format::Dolma => {
            let shard = match format == Format::Npy || head.starts_with(npy::MAGIC) {
                true => npy::describe(&file, &head, context)?,
                false => dolma::describe(&file, location, neighbours, context)?,
            };
            mask_files::add_olmo_mask(shard, location, neighbours, context)
        }
        Format::Litpkds => litpkds::describe(&file, &head, context),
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

pub(crate) fn is_megatron_index(location: &Location) -> bool {
    open(location).is_ok_and(|(_, head)| head.starts_with(megatron::MAGIC))
}

/// Whether a file whose name says nothing is a shard by its content.
pub(crate) fn shows_tokens(location: &Location, context: &Context<'_>) -> bool {
    let Ok((file, head)) = open(location) else { return false };
    if extension_of(&location.name()) != "json" {
        return format_by_magic(&head).is_some() || is_arrow_stream(&file, &head);
    }
    let key = WantedColumns::of(context).ids_name().rsplit('.').next().unwrap_or_default();
    let start_of = |text: &mut dyn Read| {
        let mut start = Vec::new();
        text.take(stream::CHUNK as u64).read_to_end(&mut start).ok().map(|_| start)
    };
    // Records have their ids in the first of them, and settings do not.
    if let Some(start) = stream::json_lines(&file, None).ok().and_then(|mut lines| start_of(&mut lines)) {
        let line = start.trim_ascii_start().split(|&byte| byte == b'\n').next();
        return line.is_some_and(|line| json::mentions(line, key));
    }
    // A damaged file that may have held ids is taken, so that it is reported and not skipped.
    let start = stream::text(&file, None).ok().and_then(|mut text| start_of(&mut text));
    start.is_none_or(|start| json::mentions(&start, key))
}
