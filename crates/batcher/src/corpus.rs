//! Opens the sources of a config, before any sample is cut from them.

use std::collections::BTreeSet;
use std::ops::Range;

use checkpoint::state::State;
use shard_reader::{Input, Report, Source, SourceOptions, Store, StoreOptions, Words};

use crate::layout::document_start;
use crate::{Error, Layout, LongDocuments, Result, Settings, SourceSettings, limits};

/// One source of a config, opened: its stored tokens, with no `seq_len` needed.
#[derive(Debug)]
pub struct Corpus {
    pub(crate) name: String,
    pub(crate) source: Source,
    pub(crate) tokens: Range<u64>,
    pub(crate) layout: Layout,
    pub(crate) stride: Option<u64>,
    pub(crate) long_documents: LongDocuments,
    /// Where the layout is made of documents, the ends of all the source's.
    pub(crate) document_ends: Option<Words>,
    /// The paths as given, for errors.
    pub(crate) origin: String,
}

impl Corpus {
    /// Opens every source of `settings`, in their order.
    pub fn open_all(settings: &impl AsRef<Settings>) -> Result<Vec<Self>> {
        let settings = settings.as_ref();
        Self::open_in(settings, &store(settings)?, None)
    }

    /// The source's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its shards, as one run of tokens.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The part of that run which `range` keeps, cut where the layout cuts.
    pub fn tokens(&self) -> Range<u64> {
        self.tokens.clone()
    }

    pub(crate) fn open_in(settings: &Settings, store: &Store, saved: Option<&State>) -> Result<Vec<Self>> {
        limits::check(settings)?;
        check_names(&settings.sources)?;
        let open = |source| Self::open(source, settings, store, saved);
        let all = settings.sources.iter().map(open).collect::<Result<Vec<_>>>()?;
        check_excludes(&settings.sources, &all)?;
        check_tokenizers(&all)?;
        Ok(all)
    }

    fn open(own: &SourceSettings, settings: &Settings, store: &Store, saved: Option<&State>) -> Result<Self> {
        let (name, defaults) = (source_name(own), &settings.defaults);
        let mut options = source_options(own, settings);
        let layout = own.layout.or(defaults.layout);
        let by_document = matches!(layout, Some(Layout::Documents | Layout::BestFit));
        let known = saved.and_then(|saved| saved.sources.iter().find(|source| source.name == name));
        if let Some(known) = known.filter(|_| !own.exclude.is_empty()) {
            options.known = known.shards.iter().map(|shard| (shard.name.clone(), shard.tokens)).collect();
        }
        let source = Source::open(&options, store)?;
        let layout = layout.unwrap_or(if source.row_len().is_some() { Layout::Rows } else { Layout::Packed });
        if own.stride.is_some() && layout != Layout::Packed {
            tracing::warn!(
                "stride of source {name:?} has no effect, since its layout is {layout}, not packed"
            );
        }

        let mut tokens = source.range();
        let mut document_ends = None;
        if by_document {
            if let Some(hole) = source.shards().iter().find(|shard| shard.is_excluded()) {
                return Err(Error::resume(format!(
                    "exclude names {}, but under layout {layout} no shard of source {name:?} can be excluded \
                     mid-run; restore the file, or remove the source",
                    hole.name()
                )));
            }
            let ends =
                source.document_ends()?.ok_or_else(|| no_edges(name, &format!("layout = \"{layout}\"")))?;
            tokens = document_start(&ends, tokens.start)..document_start(&ends, tokens.end);
            document_ends = Some(ends);
        } else if layout == Layout::Rows {
            let problem =
                "is rows, but its files do not state a row length; set row_len, or use layout = \"packed\"";
            let row_len = source.row_len().ok_or_else(|| Error::of_source(name, "layout", problem))?;
            tokens = tokens.start.next_multiple_of(row_len)..tokens.end.next_multiple_of(row_len);
        }
        tracing::debug!(source = name, shards = source.shards().len(), ?tokens, %layout, "opened a source");
        let origin = match own.path.first() {
            Some(Input::Path(path)) if !path.to_string_lossy().contains("://") => path.display().to_string(),
            _ if source.shards().is_empty() => name.to_owned(),
            _ => source.path(0),
        };
        Ok(Self {
            name: name.to_owned(),
            source,
            tokens,
            layout,
            stride: own.stride.or(defaults.stride),
            long_documents: own.long_documents.or(defaults.long_documents).unwrap_or_default(),
            document_ends,
            origin,
        })
    }
}

/// Reads all of every source: checksums, indexes, masks and the range of the tokens.
///
/// Gives a report for each source, by name, with a problem for each bad file.
pub fn verify(settings: &impl AsRef<Settings>) -> Result<Vec<(String, Report)>> {
    let settings = settings.as_ref();
    check_names(&settings.sources)?;
    let store = store(settings)?;
    let report = |source| {
        let report = shard_reader::verify(&source_options(source, settings), &store, settings.vocab_size)?;
        Ok((source_name(source).to_owned(), report))
    };
    settings.sources.iter().map(report).collect()
}

pub(crate) fn source_name(source: &SourceSettings) -> &str {
    source.name.as_deref().unwrap_or("data")
}

pub(crate) fn store(settings: &Settings) -> Result<Store> {
    let mut options = StoreOptions::default();
    options.io = settings.io;
    options.max_open_shards = settings.max_open_shards;
    options.cache_dir = settings.cache_dir.clone();
    options.cache_size = settings.cache_size;
    Ok(Store::new(&options)?)
}

pub(crate) fn no_edges(source: &str, wanted_by: &str) -> Error {
    let problem = format!(
        "needs document edges, but the files of source {source:?} store none; set its eos_id or bos_id"
    );
    Error::setting(wanted_by, problem)
}

fn source_options(own: &SourceSettings, settings: &Settings) -> SourceOptions {
    let (mut options, defaults) = (SourceOptions::default(), &settings.defaults);
    options.path = own.path.clone();
    options.base_dir = own.base_dir.clone();
    options.range = own.range.clone();
    options.exclude = own.exclude.clone();
    let is_shared = |name: &&String| excluders(&settings.sources, name) > 1;
    options.shared_excludes = own.exclude.iter().filter(is_shared).cloned().collect();
    options.format = own.format.or(defaults.format);
    options.dtype = own.dtype;
    options.default_dtype = defaults.dtype;
    options.column = own.column.clone().or_else(|| defaults.column.clone());
    options.mask = if own.mask.is_empty() { &defaults.mask } else { &own.mask }.clone();
    options.row_len = own.row_len.or(defaults.row_len);
    options.eos_id = own.eos_id.or(defaults.eos_id);
    options.bos_id = own.bos_id.or(defaults.bos_id);
    options
}

fn excluders(sources: &[SourceSettings], shard: &String) -> usize {
    sources.iter().filter(|source| source.exclude.contains(shard)).count()
}

/// A flag gives every source the same `exclude`, and then one of them having the shard is enough.
fn check_excludes(sources: &[SourceSettings], all: &[Corpus]) -> Result<()> {
    let misses = |name| all.iter().filter(|corpus| corpus.source.unmatched_excludes().contains(name)).count();
    let mut unmatched = all.iter().flat_map(|corpus| corpus.source.unmatched_excludes());
    unmatched.find(|&name| misses(name) == excluders(sources, name)).map_or(Ok(()), |name| {
        Err(Error::setting("exclude", format!("no shard is named {name:?}; correct the name or remove it")))
    })
}

fn check_names(sources: &[SourceSettings]) -> Result<()> {
    if sources.is_empty() {
        return Err(Error::setting("source", "there is none; add a [[source]] with a path"));
    }
    let mut seen = BTreeSet::new();
    for (i, source) in sources.iter().enumerate() {
        let name = source_name(source);
        if name.is_empty() || (source.name.is_none() && sources.len() > 1) {
            return Err(Error::setting(
                format!("name of source {}", i + 1),
                "is missing; give each source its own name",
            ));
        }
        if !seen.insert(name) {
            return Err(Error::setting(
                "name",
                format!("two sources are named {name:?}; give each its own name"),
            ));
        }
        if source.path.is_empty() {
            return Err(Error::of_source(name, "path", "is missing; give a file, folder or glob"));
        }
    }
    Ok(())
}

fn check_tokenizers(all: &[Corpus]) -> Result<()> {
    let mut named = all.iter().filter_map(|corpus| Some((&corpus.name, corpus.source.tokenizer()?)));
    let Some((first, expected)) = named.next() else { return Ok(()) };
    match named.find(|(_, tokenizer)| tokenizer.digest != expected.digest) {
        None => Ok(()),
        Some((other, found)) => Err(Error::setting(
            "source",
            format!(
                "{first:?} was built with the tokenizer {} ({}) and {other:?} with {} ({}), so their ids mean \
                 different things; build both with one tokenizer",
                expected.name, expected.digest, found.name, found.digest
            ),
        )),
    }
}
