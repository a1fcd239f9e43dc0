//! Token files in any format that the loader reads, with their documents, rows and masks.

use std::path::{Path, PathBuf};

use serde_json::value::RawValue;
use shard_reader::internal::{
    self, DocumentEnds, Documents, OriginReader, PADDING, SavedSource, Scratch, TokenAccess, Warnings,
};
use shard_reader::{Format, Io, Origin, Source, Store, StoreOptions};
use xxhash_rust::xxh3::Xxh3;

use super::Reader;
use super::feed::{Feed, InputName, Item};
use crate::error::{Error, Result};
use crate::options::{BuildOptions, Part};
use crate::recipe::whole_documents;
use crate::record::{CHUNK_BYTES, Chunk, Content, Encoded, Entry, RecordOrigin, Tokens};

const CHUNK_TOKENS: u64 = (CHUNK_BYTES / size_of::<i64>()) as u64;

/// Where documents end.
enum Ends {
    Listed(DocumentEnds),
    /// Rows of this length, counted from this token.
    Every(u64, u64),
    Nowhere,
}

type FindOrigin = fn(&mut OriginReader, &Source, u64) -> shard_reader::Result<Origin>;

struct TokenReader {
    source: Source,
    scratch: Scratch,
    ends: Ends,
    origins: Option<(OriginReader, FindOrigin)>,
    /// That of the document which the last piece left unfinished.
    open_origin: RecordOrigin,
    /// The number of the next document to end.
    document: usize,
    /// Whether rows are to be fitted to another length, so that their padding goes.
    removes_padding: bool,
    /// Whether the last document is unfinished.
    in_document: bool,
    /// Ends of the source's shards that are still to come, the next one last.
    shard_ends_left: Vec<u64>,
    start: u64,
    at: u64,
    end: u64,
    /// Whether `end` is the end of all, and not only of this part.
    is_last_part: bool,
    is_done: bool,
}

pub(super) fn open<'a>(
    inputs: &[PathBuf],
    cache: &Path,
    options: &BuildOptions,
    warnings: &Warnings,
) -> Result<(Content, Feed<'a>)> {
    if inputs.iter().any(|input| input == Path::new("-")) {
        return Err(Error::input("stdin", "token files cannot be read from a pipe; save it to a file"));
    }
    if options.chat.is_some() {
        return Err(Error::option(
            "chat",
            "the input holds ids, which are stored as they are; leave the option out",
        ));
    } else if !options.keep.is_empty() {
        return Err(Error::option(
            "keep",
            "other columns can be kept beside ids only from JSON Lines; leave the option out",
        ));
    }
    let mut store = StoreOptions::default();
    // Each token is read once, and mapped pages would count as the build's memory.
    store.io = Io::Read;
    store.cache_dir = Some(cache.to_owned());
    let mut wanted = options.source.clone();
    wanted.path = inputs.iter().map(|input| input.clone().into()).collect();
    wanted.column.clone_from(&options.column);
    wanted.eos_id = options.eos_id.map(u64::from);
    wanted.bos_id = options.bos_id.map(u64::from);
    let mut store = Store::new(&store)?;
    store.warnings = warnings.clone();
    // A stopped build goes on by the number of documents, which was that of the rows in the first release.
    let source =
        Source::open_as(&wanted, &SavedSource { keeps_rows_whole: true, ..Default::default() }, &store)?;

    let range = source.range();
    let listed = if source.row_len().is_some() {
        None
    } else {
        Documents::of(&source).map(Documents::ends).transpose()?
    };
    let ends = match (listed, source.row_len(), options.row_len) {
        (Some(ends), ..) => Ends::Listed(ends),
        (_, Some(row_len), _) => Ends::Every(row_len, 0),
        (_, _, Some(row_len)) => Ends::Every(row_len, range.start),
        _ => Ends::Nowhere,
    };
    let find_origin: Option<FindOrigin> = match source.format() {
        _ if OriginReader::has_any(&source) => Some(OriginReader::at),
        Format::Parquet | Format::Arrow => Some(OriginReader::row_at),
        _ => None,
    };
    let content = Content {
        lacks_origins: find_origin.is_none(),
        tokenizer_files: internal::stored_tokenizer(&source)?,
        holds_ids: true,
        is_masked: source.has_mask(),
        default_masks: internal::default_masks(&source),
        is_flat: matches!(ends, Ends::Nowhere),
        has_shards: options.shard_tokens.is_none(),
        dtype: Some(source.dtype()).filter(|_| !matches!(source.format(), Format::Text | Format::Jsonl)),
        row_len: source.row_len(),
        tokenizer: internal::tokenizer(&source).cloned(),
        eos_id: source.eos_id(),
        bos_id: source.bos_id(),
    };

    // A part starts at a shard's start, or at the next document's where those must stay whole.
    let next_end = |token: u64| match &ends {
        Ends::Listed(ends) if token > 0 => ends.get(ends.partition_point(|&end| end < token)).copied(),
        Ends::Every(row_len, first) => Some(first + (token - first).next_multiple_of(*row_len)),
        _ => None,
    };
    let next_document_end = |token| next_end(token).unwrap_or(token).min(source.token_count());
    let range = if content.row_len.is_some() {
        next_document_end(range.start)..next_document_end(range.end)
    } else {
        range
    };
    let shard_ends = || source.shards().iter().map(|shard| shard.start() + shard.token_count());
    let part_boundary = |offset: u64| {
        let token = range.start + offset;
        let token = if offset == 0 { token } else { shard_ends().find(|&end| end >= token).unwrap_or(token) };
        if offset > 0 && whole_documents(options, &content) { next_document_end(token) } else { token }
            .min(range.end)
    };
    let share = options.part.unwrap_or(Part::WHOLE).share(range.end - range.start);
    let (start, end) = (part_boundary(share.start), part_boundary(share.end));
    // What lies exactly at a part's start, such as an empty document, is the earlier part's.
    let is_first = start == range.start && start < end;
    let is_mine = |token: u64| token > start || (token == 0 && is_first);
    let mut shard_ends_left: Vec<_> =
        shard_ends().filter(|&token| content.has_shards && is_mine(token) && token <= end).collect();
    shard_ends_left.reverse();

    let mut digest = Xxh3::new();
    for shard in internal::fingerprints(&source, range.clone())? {
        digest.update(bytemuck::bytes_of(&[shard.tokens, shard.hash, shard.mask_hash.unwrap_or(0)]));
    }
    let listing = digest.digest();
    // The fingerprint reads few tokens, so a continued build also wants the files untouched.
    for shard in source.shards() {
        let modified = std::fs::metadata(shard.to_string()).and_then(|metadata| metadata.modified());
        digest.update(format!("{:?}", modified.ok()).as_bytes());
    }
    // The source's own paths, since a URL as it was given may hold a secret.
    let name = match source.shards() {
        [only] => only.to_string(),
        shards => format!("{} or a later shard", shards[0]),
    };
    let bytes = (end - start) * source.dtype().size() as u64;
    let reader = TokenReader {
        document: if let Ends::Listed(ends) = &ends { ends.partition_point(|&end| !is_mine(end)) } else { 0 },
        removes_padding: content.row_len.is_some()
            && options.row_len.is_some_and(|row_len| Some(row_len) != content.row_len),
        origins: find_origin.map(|find| (OriginReader::default(), find)),
        open_origin: RecordOrigin::default(),
        in_document: false,
        is_last_part: end == range.end,
        is_done: start == end,
        scratch: Scratch::default(),
        at: start,
        source,
        ends,
        shard_ends_left,
        start,
        end,
    };
    let open = move || Ok((Box::new(reader) as Box<dyn Reader>, InputName::new(name, "token", None)));
    let item = Item { identity: Some(digest.digest()), bytes: Some(bytes), open: Box::new(open) };
    Ok((content, Feed::new(vec![item], if options.part.is_some() { listing } else { 0 })))
}

impl TokenReader {
    /// The next document's end, given that reading stands at `at`.
    fn next_end(&self) -> Option<u64> {
        match &self.ends {
            Ends::Listed(ends) => ends.get(self.document).copied(),
            Ends::Every(row_len, first) => Some(self.at + row_len - (self.at - first) % row_len),
            Ends::Nowhere => None,
        }
    }

    /// The entries from `at` to `stop`. Where a document and a shard end at one token, the document comes first.
    fn entries(&mut self, stop: u64) -> Vec<Entry> {
        let mut entries = Vec::new();
        loop {
            let shard_end = self.shard_ends_left.last().copied().filter(|&shard_end| shard_end <= stop);
            let until = shard_end.unwrap_or(stop);
            let len = |to: u64| (to - self.at) as usize;
            if let Some(end) = self.next_end().filter(|&end| end <= until) {
                entries.push(Entry::Document(len(end)));
                (self.at, self.document, self.in_document) = (end, self.document + 1, false);
            } else if self.at < until {
                entries.push(Entry::Piece(len(until)));
                (self.at, self.in_document) = (until, true);
            } else if shard_end.is_none() {
                return entries;
            } else {
                // Where `range` ends inside a document, that ends too.
                if until == self.end && self.is_last_part && std::mem::take(&mut self.in_document) {
                    entries.push(Entry::Document(0));
                }
                entries.push(Entry::ShardEnd);
                self.shard_ends_left.pop();
            }
        }
    }

    /// The origin of each document or piece among `entries`, which start at the token `at`.
    fn origins(&mut self, entries: &[Entry], mut at: u64) -> Result<Vec<RecordOrigin>> {
        let Some((reader, find)) = &mut self.origins else { return Ok(Vec::new()) };
        let mut origins = Vec::new();
        for entry in entries {
            let (&Entry::Document(len) | &Entry::Piece(len)) = entry else { continue };
            if len > 0 {
                let Origin { file, record, fields, .. } = find(reader, &self.source, at)?;
                let fields = fields.and_then(|json| RawValue::from_string(json).ok());
                self.open_origin = RecordOrigin { file: file.map(Into::into), record, fields };
            }
            let goes_on = matches!(entry, Entry::Piece(_));
            origins.push(if goes_on {
                self.open_origin.clone()
            } else {
                std::mem::take(&mut self.open_origin)
            });
            at += len as u64;
        }
        Ok(origins)
    }
}

impl Reader for TokenReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        if self.is_done {
            return Ok(None);
        }
        let (start, stop) = (self.at, self.end.min(self.at + CHUNK_TOKENS));
        TokenAccess::of(&self.source).advise(stop..self.end.min(stop + 4 * CHUNK_TOKENS));
        let mut tokens = vec![0; (stop - start) as usize];
        let mut mask = vec![0; if self.source.has_mask() { tokens.len() } else { 0 }];
        self.source.read(start, &mut tokens)?;
        TokenAccess::of(&self.source).read_mask(start, &mut mask, &mut self.scratch)?;
        let mut entries = self.entries(stop);
        self.is_done = stop == self.end;
        if self.is_done && self.is_last_part && self.in_document {
            entries.push(Entry::Document(0));
        }
        let origins = self.origins(&entries, start)?;
        if self.removes_padding {
            unpad(&mut tokens, &mut mask, &mut entries);
        }
        Ok(Some(Chunk::Ids(Encoded {
            tokens: Tokens::Wide(tokens),
            mask,
            entries,
            origins,
            ..Encoded::default()
        })))
    }

    fn bytes_read(&self) -> u64 {
        (self.at - self.start) * self.source.dtype().size() as u64
    }
}

/// Takes the padding out of rows.
fn unpad(tokens: &mut Vec<i64>, mask: &mut Vec<u8>, entries: &mut [Entry]) {
    let mut rest = &tokens[..];
    for entry in entries {
        if let Entry::Document(len) | Entry::Piece(len) = entry {
            let row;
            (row, rest) = rest.split_at(*len);
            *len = row.iter().filter(|&&token| token != PADDING).count();
        }
    }
    let mut flagged = tokens.iter();
    mask.retain(|_| flagged.next() != Some(&PADDING));
    tokens.retain(|&token| token != PADDING);
}
