//! One source of a run: its data, how it is cut, its order, and what a checkpoint says of it.

use std::ops::Range;

use checkpoint::state::{ShardState, SourceState, Value, Values};
use shard_reader::{Edges, ShardPrint, Source, Store};

use crate::corpus::{Corpus, no_edges};
use crate::layout::{Cutter, Packing, Windows};
use crate::order::permutation::Key;
use crate::order::{Scheme, Sequence};
use crate::{Error, Layout, LongDocuments, Result, Settings, Tail};

/// A track outlives its data: a source removed at a resume is rebuilt from the checkpoint, so that past
/// steps can still be explained.
#[derive(Debug)]
pub(crate) struct Track {
    /// Its `position` is not kept up to date.
    pub state: SourceState,
    pub sequence: Sequence,
    /// Unknown only for a removed source of documents.
    pub cutter: Option<Cutter>,
    pub data: Option<Data>,
    /// Each shard's first token within the range, then the range's length.
    starts: Vec<u64>,
    /// Each shard's first sample, then the number of samples.
    firsts: Vec<u64>,
}

#[derive(Debug)]
pub(crate) struct Data {
    pub source: Source,
    /// Where the range starts in the source.
    pub base: u64,
    /// Indexes into the track's shards.
    pub excluded: Vec<u64>,
    /// The edges that have to be found inside spans; none if nothing needs them or spans are documents.
    pub inner_edges: Option<Edges>,
    /// The `bos_id` whose prediction is the model's only way to stop.
    pub stop_id: Option<u64>,
    pub has_mask: bool,
}

impl Data {
    /// Whether its spans need only be widened.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.inner_edges.is_none() && !self.has_mask
    }
}

impl Track {
    pub fn open(
        corpus: Corpus,
        settings: &Settings,
        seq_len: usize,
        scheme: Scheme,
        store: &Store,
    ) -> Result<Self> {
        let cutter = cutter(&corpus, seq_len as u64, settings.tail, store)?;
        let inner_edges = inner_edges(&corpus, settings)?;
        let stop_id = corpus.source.bos_id().filter(|_| corpus.source.eos_id().is_none());

        let (mut excluded, mut end, mut samples) = (Vec::new(), 0, 0);
        let describe = |(index, print): (usize, ShardPrint)| {
            let shard = &corpus.source.shards()[print.shard];
            if shard.is_excluded() {
                excluded.push(index as u64);
            }
            end += print.tokens;
            let before = std::mem::replace(&mut samples, cutter.samples_before(end));
            ShardState {
                name: shard.name().to_owned(),
                tokens: shard.token_count(),
                offset: print.offset,
                used: print.tokens,
                samples: samples - before,
                hash: print.hash,
                mask_hash: print.mask_hash,
            }
        };
        let shards =
            corpus.source.fingerprint(corpus.tokens())?.into_iter().enumerate().map(describe).collect();
        let state = SourceState {
            name: corpus.name.clone(),
            samples,
            settings: shaping_settings(&corpus, settings, seq_len as u64, stop_id),
            documents: if let Cutter::Documents(packing) = &cutter {
                Some(packing.fingerprint())
            } else {
                None
            },
            shards,
            ..SourceState::default()
        };
        let Corpus { source, tokens, .. } = corpus;
        let data =
            Data { has_mask: source.has_mask(), source, base: tokens.start, excluded, inner_edges, stop_id };
        Ok(Self { cutter: Some(cutter), data: Some(data), ..Self::bare(state, settings.seed, scheme) })
    }

    /// A source that only the checkpoint still knows.
    pub fn removed(saved: &SourceState, settings: &Settings, seq_len: usize, scheme: Scheme) -> Self {
        let track = Self::bare(SourceState { removed: true, ..saved.clone() }, settings.seed, scheme);
        let positive = |name| number(&saved.settings, name).filter(|&number| number > 0);
        let (tokens, seq_len) = (track.tokens(), seq_len as u64);
        let windows = match (positive("stride"), positive("row_len")) {
            (Some(stride), _) => Some(Windows::new(tokens, stride, seq_len, settings.tail == Tail::Pad)),
            (_, Some(row_len)) => Some(Windows::new(tokens, row_len, seq_len.min(row_len - 1), false)),
            _ => None,
        };
        Self {
            cutter: windows.map(Cutter::Windows).filter(|cutter| cutter.samples() == saved.samples),
            ..track
        }
    }

    fn bare(state: SourceState, seed: u64, scheme: Scheme) -> Self {
        let running = |size: fn(&ShardState) -> u64| {
            let mut sums = vec![0];
            state.shards.iter().for_each(|shard| sums.push(sums[sums.len() - 1] + size(shard)));
            sums
        };
        let (starts, firsts) = (running(|shard| shard.used), running(|shard| shard.samples));
        let sequence = Sequence::new(scheme, Key::new(seed, &state.name), &firsts);
        Self { state, sequence, cutter: None, data: None, starts, firsts }
    }

    /// The layout and data of a source that the run still draws from.
    #[inline]
    pub fn live(&self) -> (&Cutter, &Data) {
        self.cutter.as_ref().zip(self.data.as_ref()).expect("no step after its removal picks a source")
    }

    /// Tokens inside the range.
    pub fn tokens(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub fn shard_tokens(&self, shard: usize) -> Range<u64> {
        self.starts[shard]..self.starts[shard + 1]
    }

    /// The shard that holds `token`, and the offset there.
    pub fn locate(&self, token: u64) -> (usize, u64) {
        let shard = self.starts.partition_point(|&start| start <= token) - 1;
        (shard, self.state.shards[shard].offset + token - self.starts[shard])
    }

    /// The shard where `sample` starts, and the offset there if the layout is known.
    pub fn locate_sample(&self, sample: u64) -> (usize, Option<u64>) {
        let offset = self.cutter.as_ref().map(|cutter| self.locate(cutter.extent(sample).start).1);
        (self.firsts.partition_point(|&first| first <= sample) - 1, offset)
    }

    /// Whether `tokens` reach into any of the shards `excluded`.
    #[inline]
    pub fn touches(&self, excluded: &[u64], tokens: &Range<u64>) -> bool {
        let overlaps = |shard: Range<u64>| shard.start < tokens.end && tokens.start < shard.end;
        excluded.iter().any(|&shard| overlaps(self.shard_tokens(shard as usize)))
    }
}

pub(crate) fn number(values: &Values, name: &str) -> Option<u64> {
    match values.get(name) {
        Some(&Value::Number(number)) => number.try_into().ok(),
        _ => None,
    }
}

fn cutter(corpus: &Corpus, seq_len: u64, tail: Tail, store: &Store) -> Result<Cutter> {
    let tokens = corpus.tokens.end - corpus.tokens.start;
    let (cutter, fix) = if let Some(ends) = &corpus.document_ends {
        let share_rows = corpus.layout == Layout::BestFit;
        let packing =
            Packing::new(ends.clone(), &corpus.tokens, seq_len, corpus.long_documents, share_rows, store)?;
        (
            Cutter::Documents(packing),
            "add data, widen range, or keep long documents with long_documents = \"split\"",
        )
    } else if let Some(row_len) = corpus.source.row_len().filter(|_| corpus.layout == Layout::Rows) {
        if row_len - 1 > seq_len && corpus.long_documents != LongDocuments::Truncate {
            return Err(Error::setting(
                "seq_len",
                format!(
                    "is {seq_len}, but the rows of {} (source {:?}) hold {} ids; raise it, or set \
                     long_documents = \"truncate\" or layout = \"packed\"",
                    corpus.origin,
                    corpus.name,
                    row_len - 1
                ),
            ));
        }
        let windows =
            Windows::new(if row_len > 1 { tokens } else { 0 }, row_len, seq_len.min(row_len - 1), false);
        (Cutter::Windows(windows), "it takes at least one row, with a row_len of 2 or more")
    } else {
        let windows = Windows::new(tokens, corpus.stride.unwrap_or(seq_len), seq_len, tail == Tail::Pad);
        let fix = if tokens > 1 {
            "one takes seq_len + 1, so lower seq_len, add data, or set tail = \"pad\""
        } else {
            "add data, or widen range"
        };
        (Cutter::Windows(windows), fix)
    };
    if cutter.samples() == 0 {
        let problem = format!(
            "{} has {tokens} tokens, which give no sample at seq_len {seq_len}; {fix}",
            corpus.origin
        );
        return Err(Error::setting(format!("source {:?}", corpus.name), problem));
    }
    Ok(cutter)
}

fn inner_edges(corpus: &Corpus, settings: &Settings) -> Result<Option<Edges>> {
    let wanted_by = match settings.segment_extra() {
        _ if corpus.document_ends.is_some() => return Ok(None),
        _ if settings.mask_across_documents => "mask_across_documents".to_owned(),
        // A stored row with no edges inside it is one document.
        Some(_) if corpus.layout == Layout::Rows => return Ok(corpus.source.edges()),
        Some(extra) => format!("{extra} in extras"),
        None => return Ok(None),
    };
    corpus.source.edges().map(Some).ok_or_else(|| no_edges(&corpus.name, &wanted_by))
}

/// Only what takes part in this layout, so that the rest stays free to change.
fn shaping_settings(corpus: &Corpus, settings: &Settings, seq_len: u64, stop_id: Option<u64>) -> Values {
    let by_document = corpus.document_ends.is_some();
    let edges = corpus.source.edges().filter(|_| by_document || settings.mask_across_documents);
    let numbers = [
        ("stride", (corpus.layout == Layout::Packed).then(|| corpus.stride.unwrap_or(seq_len))),
        ("row_len", corpus.source.row_len().filter(|_| corpus.layout == Layout::Rows)),
        ("eos_id", if let Some(Edges::Eos(id)) = edges { Some(id) } else { None }),
        ("bos_id", edges.and(stop_id)),
    ];
    let numbers = numbers.into_iter().filter_map(|(name, value)| Some((name, Value::Number(value?.into()))));
    let others =
        [("layout", Value::Text(corpus.layout.to_string())), ("mask", Value::Flag(corpus.source.has_mask()))];
    let long = by_document.then(|| ("long_documents", Value::Text(corpus.long_documents.to_string())));
    numbers.chain(others).chain(long).map(|(name, value)| (name.to_owned(), value)).collect()
}
