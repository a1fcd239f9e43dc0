//! Opens the sources of a config, before any sample is cut from them.

use std::ops::Range;

use shard_reader::internal::{
    self, Boundaries, DocumentEnds, Documents, FileChange, ListedSource, SavedSource, Warnings,
};
use shard_reader::{Input, ShardInfo, Source, Store, Warning};

use crate::error::{Error, Result};
use crate::settings::{DocumentRules, Layout, ResolvedSource, Settings, Split, limits};
use crate::source::holdout;
use crate::source::markers::{self, MarkerUse};
use crate::source::numbering::StoredDocument;
use crate::source::record::{SourceRecord, find_record};

/// The stored tokens of one source of a config. Opening it needs no `seq_len`.
#[derive(Debug)]
pub struct Corpus {
    pub(super) name: String,
    pub(super) source: Source,
    pub(super) tokens: Range<u64>,
    pub(crate) layout: Layout,
    /// Whether no setting chose the layout.
    pub(crate) has_default_layout: bool,
    pub(super) stride: Option<u64>,
    pub(super) document_rules: DocumentRules,
    pub(super) max_epochs: Option<f64>,
    /// The numbers in `exclude_documents`, in rising order.
    pub(super) banned_documents: Vec<u64>,
    /// How many tokens of its `range` are set aside for validation.
    pub(crate) holdout_tokens: u64,
    /// Where each document in the range ends. Present under the layouts `documents` and `best-fit`.
    pub(super) document_ends: Option<DocumentEnds>,
    /// Whether a setting needs the document boundaries inside its samples.
    pub(super) needs_boundaries: bool,
    /// What to call its data in an error.
    pub(super) display_path: String,
    warnings: Warnings,
}

impl Corpus {
    /// Opens every source of `settings`, in the config's order.
    pub fn open_all(settings: &impl AsRef<Settings>) -> Result<Vec<Self>> {
        let settings = settings.as_ref();
        settings.with_store(|store| Self::open_all_in(settings, store, &[]))
    }

    /// The source's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its shards, joined into one sequence of tokens.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The part of that sequence which `range`, `holdout` and `split` keep. Under a layout of rows or documents, both ends are
    /// moved forward to the next row or document.
    pub fn tokens(&self) -> Range<u64> {
        self.tokens.clone()
    }

    /// The document with this number, as [`DocumentSpan`](crate::DocumentSpan) counts them: from the start of the whole
    /// source, whatever `range` keeps.
    pub fn document(&self, number: u64) -> Result<StoredDocument> {
        StoredDocument::read(&self.name, &self.source, number)
    }

    /// The warnings so far, about this source and all that were opened with it.
    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.given(0)
    }

    /// Fails if a file that holds any of `tokens` has changed since it was mapped.
    #[doc(hidden)]
    pub fn check_unchanged(&self, tokens: Range<u64>) -> Result<()> {
        let shards = self.source.shards();
        let first = shards.partition_point(|shard| shard.start() + shard.token_count() <= tokens.start);
        let mut numbers = first..shards.partition_point(|shard| shard.start() < tokens.end);
        let change = numbers.find_map(|shard| FileChange::of(&self.source, shard));
        change.map_or(Ok(()), |change| Err(Error::Data(change.into())))
    }

    /// `saved` holds the sources of the checkpoint, if this is a resume.
    pub(crate) fn open_all_in(
        settings: &Settings,
        store: &Store,
        saved: &[SourceRecord],
    ) -> Result<Vec<Self>> {
        limits::check(settings)?;
        let sources = ResolvedSource::all(settings)?;
        let listed = list_sources(&sources, store, saved)?;
        let corpora = sources.iter().zip(listed).map(|(source, listed)| {
            Self::new(source, listed.open()?, settings, find_record(saved, &source.name), &store.warnings)
        });
        let corpora = corpora.collect::<Result<Vec<_>>>()?;
        check_tokenizers(&corpora)?;
        Ok(corpora)
    }

    fn new(
        settings: &ResolvedSource,
        source: Source,
        run: &Settings,
        saved: Option<&SourceRecord>,
        warnings: &Warnings,
    ) -> Result<Self> {
        let &ResolvedSource { ref reader_options, layout, stride, has_own_stride, document_rules, .. } =
            settings;
        let name = settings.name.clone();
        let layout = layout.unwrap_or(if source.row_len().is_some() { Layout::Rows } else { Layout::Packed });
        if has_own_stride && layout != Layout::Packed {
            let message = format!(
                "stride of source {name:?} has no effect, since its layout is {layout}, not packed; remove it"
            );
            warnings.add("stride-unused", message);
        }
        if !settings.banned_documents.is_empty() {
            check_can_ban(settings, &source)?;
        }
        let needs_boundaries = run.needs_boundaries();
        let usage = MarkerUse {
            cuts_documents: matches!(layout, Layout::Documents | Layout::BestFit),
            needs_boundaries: needs_boundaries || !settings.banned_documents.is_empty(),
            vocab_size: run.vocab_size,
            is_resumed: saved.is_some(),
        };
        markers::check(&name, &source, reader_options, usage, warnings)?;

        let (whole, is_training) = (source.range(), run.split == Split::Train);
        let holdout_start = match settings.holdout {
            Some(holdout) => holdout::start(&name, &source, holdout, layout, saved.filter(|_| is_training))?,
            None => whole.end,
        };
        let range = if is_training { whole.start..holdout_start } else { holdout_start..whole.end };
        let mut document_ends = None;
        let tokens = match layout {
            Layout::Packed => range,
            Layout::Rows => {
                let row_len = required_row_len(&name, &source)?;
                range.start.next_multiple_of(row_len)..range.end.next_multiple_of(row_len)
            }
            Layout::Documents | Layout::BestFit => {
                document_ends.insert(required_document_ends(&name, &source, range, layout)?).tokens()
            }
        };
        tracing::debug!(source = name, shards = source.shards().len(), ?tokens, %layout, "opened a source");
        let display_path = match reader_options.path.first() {
            // A URL may hold a secret, so for that we use the reader's own way to show it.
            Some(Input::Path(path)) if !path.to_string_lossy().contains("://") => path.display().to_string(),
            _ if source.shards().is_empty() => name.clone(),
            _ => source.shards()[0].to_string(),
        };
        Ok(Self {
            name,
            source,
            tokens,
            layout,
            has_default_layout: settings.layout.is_none(),
            stride,
            document_rules,
            max_epochs: settings.max_epochs,
            banned_documents: settings.banned_documents.clone(),
            holdout_tokens: whole.end - holdout_start,
            document_ends,
            needs_boundaries,
            display_path,
            warnings: warnings.clone(),
        })
    }

    /// The number of documents that start in its range, if it has boundaries. If counting them means reading
    /// every token, that is done only with `scan`.
    pub(crate) fn document_count(&self, scan: bool) -> Result<Option<u64>> {
        let ends = match (&self.document_ends, Documents::of(&self.source)) {
            (None, Some(documents)) if scan || documents.boundaries() == Boundaries::Index => {
                Some(documents.ends_in(self.tokens())?)
            }
            (known, _) => known.clone(),
        };
        // The empty documents at the end of the source count only if the range reaches there.
        let reaches_the_end = self.tokens.end == self.source.token_count();
        let starting_inside =
            |ends: &[u64]| ends.partition_point(|&end| reaches_the_end || end < self.tokens.end) + 1;
        Ok(ends.map(|ends| starting_inside(&ends).min(ends.len()) as u64))
    }
}

/// Lists the shards of every source, and checks `exclude` against them all. `saved` holds the sources of the
/// checkpoint, if this is a resume.
pub(crate) fn list_sources<'a>(
    sources: &'a [ResolvedSource],
    store: &'a Store,
    saved: &[SourceRecord],
) -> Result<Vec<ListedSource<'a>>> {
    let mut listed = Vec::new();
    for ResolvedSource { name, reader_options, .. } in sources {
        let record = find_record(saved, name);
        let mut known = SavedSource::default();
        if let Some(record) = record {
            known.applies_only_labels = record.applies_only_labels;
            known.keeps_rows_whole = record.applies_only_labels;
            if !reader_options.exclude.is_empty() {
                // An excluded shard is never opened. With its old size, the reader can keep its place.
                let inside = record.shards.iter().map(|shard| (shard.name.clone(), shard.tokens));
                known.shards = inside.chain(record.shards_outside.iter().cloned()).collect();
            }
        }
        listed.push(ListedSource::new(reader_options, &known, store)?);
    }
    internal::check_excludes(&listed)?;
    Ok(listed)
}

/// The default `seq_len`: the ids in the longest stored row, if every source has the layout `rows`.
pub(crate) fn implied_seq_len(corpora: &[Corpus]) -> Option<usize> {
    let mut seq_len = 1;
    for corpus in corpora {
        let row_len = corpus.source.row_len().filter(|_| corpus.layout == Layout::Rows)?;
        seq_len = seq_len.max(row_len as usize - 1);
    }
    Some(seq_len)
}

pub(super) fn required_row_len(name: &str, source: &Source) -> Result<u64> {
    let problem = "is rows, but its files do not state a row length; set row_len, or use layout = \"packed\"";
    source.row_len().ok_or_else(|| Error::of_source(name, "layout", problem))
}

fn required_document_ends(
    name: &str,
    source: &Source,
    range: Range<u64>,
    layout: Layout,
) -> Result<DocumentEnds> {
    let is_in_range =
        |shard: &ShardInfo| shard.start() < range.end && range.start < shard.start() + shard.token_count();
    if let Some(excluded) = source.shards().iter().find(|shard| shard.is_excluded() && is_in_range(shard)) {
        return Err(Error::resume(format!(
            "exclude names {}, but under layout {layout} no shard of source {name:?} can be excluded \
             mid-run; restore the file, or remove the source",
            excluded.name()
        )));
    }
    let documents = Documents::of(source)
        .ok_or_else(|| no_boundaries(name, source, &format!("layout = \"{layout}\"")))?;
    Ok(documents.ends_in(range)?)
}

fn check_can_ban(settings: &ResolvedSource, source: &Source) -> Result<()> {
    let exclude = &settings.reader_options.exclude;
    if !exclude.is_empty() {
        let problem = format!(
            "cannot be used together with exclude = {exclude:?}, since documents cannot be numbered without those \
             shards; restore the shards, or remove one of the two keys"
        );
        return Err(Error::of_source(&settings.name, "exclude_documents", problem));
    }
    Documents::of(source).map(drop).ok_or_else(|| no_boundaries(&settings.name, source, "exclude_documents"))
}

/// The error for a `setting` that needs document boundaries in a `source` that has none.
pub(super) fn no_boundaries(name: &str, source: &Source, setting: &str) -> Error {
    if let Some(first) = source.shards().first().filter(|_| source.token_count() == 0) {
        return Error::of_source(name, "path", format!("{first} has 0 tokens; add data"));
    }
    let problem = format!(
        "needs document boundaries, but the files of source {name:?} store none; set its eos_id or bos_id"
    );
    Error::setting(setting, problem)
}

/// Refuses sources whose manifests name different tokenizers.
fn check_tokenizers(corpora: &[Corpus]) -> Result<()> {
    let mut known =
        corpora.iter().filter_map(|corpus| Some((&corpus.name, internal::tokenizer(&corpus.source)?)));
    let Some((first, expected)) = known.next() else { return Ok(()) };
    let Some((other, found)) = known.find(|(_, tokenizer)| tokenizer.digest != expected.digest) else {
        return Ok(());
    };
    let problem = format!(
        "{first:?} was built with the tokenizer {} ({}) and {other:?} with {} ({}), so their ids mean \
         different things; build both with one tokenizer",
        expected.name, expected.digest, found.name, found.digest
    );
    Err(Error::setting("source", problem))
}
