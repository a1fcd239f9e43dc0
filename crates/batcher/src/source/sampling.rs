//! Makes a [`SampledSource`], from an open corpus or from the record in a checkpoint.

use std::ops::Range;

use shard_reader::internal::{self, Boundaries, Identity, Wanted};
use shard_reader::{ShardInfo, Store};

use crate::error::{Error, Result};
use crate::layout::{DocumentSamples, Documents, ResolvedLayout, StridedSamples};
use crate::settings::{
    DocumentRules, Layout, LayoutSettings, LongDocuments, ResolvedSettings, SampleSettings, Split,
    StreamSettings,
};
use crate::source::corpus::{Corpus, no_boundaries, required_row_len};
use crate::source::{BannedTokens, SampledSource, ShardRecord, SourceData, SourceRecord};

/// What a source has to know of the run so far. The default is for a new run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past<'a> {
    /// The step that the run is resumed at.
    pub step: u64,
    /// The source's record in the checkpoint, if it has one.
    pub saved: Option<&'a SourceRecord>,
    /// Whether `mask_across_documents` was ever set. A scan of those steps needs the boundaries.
    pub has_masked_across_documents: bool,
}

impl SampledSource {
    pub fn open(corpus: Corpus, settings: &ResolvedSettings, store: &Store, past: Past<'_>) -> Result<Self> {
        let (saved, sample_len) = (past.saved, settings.sample_lens[&corpus.name]);
        let layout_settings = layout_settings(&corpus, sample_len, &settings.stream)?;
        let layout = cut_into_samples(&corpus, layout_settings, sample_len, &settings.stream, store)?;
        let inner_boundaries = inner_boundaries(&corpus, settings, past)?;
        let banned = banned_tokens(&corpus)?;
        let identity = record_shards(&corpus, &layout, wanted(&corpus, saved))?;
        let (excluded, shards_outside) = (excluded_shards(&corpus), shards_outside(&corpus));
        let Corpus { name, source: reader, tokens, document_ends, max_epochs, banned_documents, .. } = corpus;
        let id = settings.sample_lens.keys().take_while(|&other| *other < name).count() as i32;

        let stop_token = reader.bos_id().filter(|_| reader.eos_id().is_none());
        // Boundaries that only the extras use do not change the ids or the targets.
        let boundaries_shape_the_stream = document_ends.is_some() || settings.stream.mask_across_documents;
        let boundaries = internal::Documents::of(&reader)
            .map(internal::Documents::boundaries)
            .filter(|_| boundaries_shape_the_stream);
        let has_mask = reader.has_mask();
        let record = SourceRecord {
            name,
            is_removed: false,
            samples: layout.sample_count(),
            settings: SampleSettings {
                sample_len,
                layout: layout_settings,
                has_mask: identity.has_mask,
                eos_id: if let Some(Boundaries::Eos(id)) = boundaries { Some(id) } else { None },
                bos_id: boundaries.and(stop_token),
            },
            documents: match &layout {
                ResolvedLayout::Documents(samples) => Some(samples.documents.fingerprint()),
                ResolvedLayout::Strided(_) => None,
            },
            shards: identity.shards.into(),
            shards_outside,
            applies_only_labels: saved.is_some_and(|saved| saved.applies_only_labels),
            reads_mask: has_mask,
            max_epochs,
            bans: saved
                .map(|saved| saved.bans.clone())
                .unwrap_or_default()
                .continued(past.step, &banned_documents),
            banned_tokens_hash: banned.hash(),
        };
        let data = SourceData {
            reader,
            range: tokens,
            id,
            excluded,
            banned,
            inner_boundaries,
            stop_token,
            has_mask,
            document_rules: corpus.document_rules,
        };
        Ok(Self::new(record, Some(layout), Some(data), &settings.stream))
    }

    /// A source that is no longer in the config, and that only the checkpoint knows.
    pub fn removed(saved: &SourceRecord, settings: &StreamSettings) -> Self {
        let tokens = saved.shards.iter().map(|shard| shard.used_tokens).sum();
        let sample_len = saved.settings.sample_len;
        let samples = match saved.settings.layout {
            LayoutSettings::Packed { stride } => {
                Some(StridedSamples::packed(tokens, stride, sample_len, settings.tail))
            }
            LayoutSettings::Rows { row_len } => Some(StridedSamples::rows(tokens, row_len, sample_len)),
            LayoutSettings::Documents(_) | LayoutSettings::BestFit(_) => None,
        };
        // The counts differ only if the checkpoint contradicts itself. Lookups would then go out of bounds.
        let layout = samples.filter(|samples| samples.count() == saved.samples).map(ResolvedLayout::Strided);
        Self::new(SourceRecord { is_removed: true, ..saved.clone() }, layout, None, settings)
    }
}

/// The key that a user would change to get another `sample_len`.
fn length_key(sample_len: usize, settings: &StreamSettings) -> &'static str {
    if sample_len == settings.seq_len { "seq_len" } else { "sample_len" }
}

/// Fails if the layout cannot give samples of `sample_len`, or rows of `seq_len` from them.
fn layout_settings(corpus: &Corpus, sample_len: usize, settings: &StreamSettings) -> Result<LayoutSettings> {
    let (name, rules, seq_len) = (&corpus.name, document_rules(corpus, sample_len)?, settings.seq_len);
    let stride = corpus.stride.unwrap_or(sample_len as u64);
    if !seq_len.is_multiple_of(sample_len) && (corpus.layout, stride) != (Layout::Packed, sample_len as u64) {
        let cause = match corpus.layout {
            Layout::Packed => format!("stride {stride}"),
            layout => format!("layout {layout}"),
        };
        let problem = format!(
            "is {seq_len}, but with {cause} a row of source {name:?} must be whole samples, and its sample_len is \
             {sample_len}; use a multiple of that, such as {}",
            seq_len.next_multiple_of(sample_len)
        );
        return Err(Error::setting("seq_len", problem));
    }
    Ok(match corpus.layout {
        Layout::Packed => LayoutSettings::Packed { stride },
        Layout::Documents => LayoutSettings::Documents(rules),
        Layout::BestFit => LayoutSettings::BestFit(rules),
        Layout::Rows => {
            let row_len = required_row_len(name, &corpus.source)?;
            if row_len - 1 > sample_len as u64 && rules.long_documents != LongDocuments::Truncate {
                let problem = format!(
                    "is {sample_len}, but the rows of {} (source {name:?}) hold {} ids; raise it, or set \
                     long_documents = \"truncate\" or layout = \"packed\"",
                    corpus.display_path,
                    row_len - 1
                );
                return Err(Error::setting(length_key(sample_len, settings), problem));
            }
            LayoutSettings::Rows { row_len }
        }
    })
}

/// Fails if the layout or `sample_len` does not allow the settings for fixed shapes.
fn document_rules(corpus: &Corpus, sample_len: usize) -> Result<DocumentRules> {
    let (rules, layout) = (corpus.document_rules, corpus.layout);
    for (key, value) in
        [("max_documents", rules.max_documents), ("document_alignment", rules.document_alignment)]
    {
        if let (Some(value), Layout::Packed | Layout::Rows) = (value, layout) {
            let problem = format!(
                "is {value}, but the layout is {layout}; use best-fit or documents, or set it only on sources that do"
            );
            return Err(Error::of_source(&corpus.name, key, problem));
        }
    }
    if let Some(alignment) =
        rules.document_alignment.filter(|&alignment| !sample_len.is_multiple_of(alignment))
    {
        let problem = format!(
            "is {alignment}, which does not divide its sample_len of {sample_len}; change one of them"
        );
        return Err(Error::of_source(&corpus.name, "document_alignment", problem));
    }
    // An alignment of 1 gives the same stream as none, so a resume must not tell them apart.
    Ok(DocumentRules {
        document_alignment: rules.document_alignment.filter(|&alignment| alignment > 1),
        ..rules
    })
}

/// Fails if `exclude_documents` names a document that the source does not have.
fn banned_tokens(corpus: &Corpus) -> Result<BannedTokens> {
    let (Some(&last), Some(documents)) =
        (corpus.banned_documents.last(), internal::Documents::of(&corpus.source))
    else {
        return Ok(BannedTokens::default());
    };
    let ends = documents.ends()?;
    if last >= ends.len() as u64 {
        let problem = format!(
            "names document {last}, but {} has {} documents, counted from 0; give the numbers that explain shows",
            corpus.display_path,
            ends.len()
        );
        return Err(Error::of_source(&corpus.name, "exclude_documents", problem));
    }
    Ok(BannedTokens::new(&corpus.banned_documents, &ends, &corpus.tokens))
}

/// Fails if there would be no sample.
fn cut_into_samples(
    corpus: &Corpus,
    layout_settings: LayoutSettings,
    sample_len: usize,
    settings: &StreamSettings,
    store: &Store,
) -> Result<ResolvedLayout> {
    let tokens = corpus.tokens.end - corpus.tokens.start;
    let layout = match layout_settings {
        LayoutSettings::Packed { stride } => {
            ResolvedLayout::Strided(StridedSamples::packed(tokens, stride, sample_len, settings.tail))
        }
        LayoutSettings::Rows { row_len } => {
            ResolvedLayout::Strided(StridedSamples::rows(tokens, row_len, sample_len))
        }
        LayoutSettings::Documents(rules) | LayoutSettings::BestFit(rules) => {
            let ends =
                corpus.document_ends.clone().expect("a corpus with this layout has found its documents");
            let (documents, share_rows) =
                (Documents::new(ends, sample_len as u64, rules), corpus.layout == Layout::BestFit);
            ResolvedLayout::Documents(DocumentSamples::new(
                documents,
                share_rows,
                &shard_ends(corpus),
                store,
            )?)
        }
    };
    if layout.sample_count() > 0 {
        return Ok(layout);
    }
    let key = length_key(sample_len, settings);
    let fix = match corpus.layout {
        _ if settings.split == Split::Validation => "that is its holdout, so raise holdout, or set it to 0",
        Layout::Packed if tokens > 1 => {
            &format!("one takes {key} + 1, so lower {key}, add data, or set tail = \"pad\"")
        }
        Layout::Packed => "add data, or widen range",
        Layout::Rows => "it takes at least one row, with a row_len of 2 or more",
        Layout::Documents | Layout::BestFit => {
            "add data, widen range, or keep long documents with long_documents = \"split\""
        }
    };
    let held_out = match corpus.holdout_tokens {
        tokens @ 1.. if settings.split == Split::Train => format!(" besides the {tokens} of its holdout"),
        _ => String::new(),
    };
    let problem = format!(
        "{} has {tokens} tokens{held_out}, which give no sample at {key} {sample_len}; {fix}",
        corpus.display_path
    );
    Err(Error::setting(format!("source {:?}", corpus.name), problem))
}

/// Each shard, with those of its tokens that lie inside the range.
fn shard_parts(corpus: &Corpus) -> impl Iterator<Item = (&ShardInfo, Range<u64>)> {
    let range = corpus.tokens();
    corpus.source.shards().iter().map(move |shard| {
        (shard, shard.start().max(range.start)..range.end.min(shard.start() + shard.token_count()))
    })
}

/// Where each shard with tokens inside the range ends, counted from the start of the range.
fn shard_ends(corpus: &Corpus) -> Vec<u64> {
    let inside = shard_parts(corpus).filter(|(_, part)| !part.is_empty());
    inside.map(|(_, part)| part.end - corpus.tokens.start).collect()
}

/// See [`SourceData::inner_boundaries`]. Fails if a setting needs boundaries and the source has none.
fn inner_boundaries(
    corpus: &Corpus,
    settings: &ResolvedSettings,
    past: Past<'_>,
) -> Result<Option<Boundaries>> {
    if corpus.document_ends.is_some() {
        return Ok(None);
    }
    let boundaries = internal::Documents::of(&corpus.source).map(internal::Documents::boundaries);
    let needed_by = if settings.stream.mask_across_documents {
        "mask_across_documents".to_owned()
    } else if let Some(extra) = settings.extras.iter().find(|extra| extra.needs_boundaries()) {
        if corpus.layout == Layout::Rows {
            // For the extras, a stored row with no boundaries inside it counts as one document.
            return Ok(boundaries);
        }
        format!("{extra} in extras")
    } else {
        return Ok(boundaries.filter(|_| past.has_masked_across_documents));
    };
    boundaries.map(Some).ok_or_else(|| no_boundaries(&corpus.name, &corpus.source, &needed_by))
}

/// The evidence that this run, or the comparison with its checkpoint, calls for.
fn wanted(corpus: &Corpus, saved: Option<&SourceRecord>) -> Wanted {
    let width = corpus.source.dtype().size() as u64;
    let saved_shards = saved.iter().flat_map(|saved| saved.shards.iter());
    let mut saved_tokens =
        saved_shards.filter(|shard| shard.used_tokens == shard.tokens).map(|shard| shard.evidence.tokens);
    Wanted {
        // The layouts that cut documents have a fingerprint of all of them.
        boundaries: corpus.needs_boundaries && corpus.document_ends.is_none(),
        row_len: corpus.source.row_len().filter(|_| corpus.layout == Layout::Rows),
        // A manifest of the first release has only checksums, which the checkpoint may have no match for.
        unstated_samples: saved_tokens.any(|hashes| hashes.sample != 0 && hashes.encoding != width),
    }
}

/// See [`SourceRecord::shards_outside`].
fn shards_outside(corpus: &Corpus) -> Vec<(String, u64)> {
    let outside = shard_parts(corpus).filter(|(shard, part)| shard.token_count() > 0 && part.is_empty());
    outside.map(|(shard, _)| (shard.name().to_owned(), shard.token_count())).collect()
}

/// The numbers of the excluded shards, among those with tokens inside the range.
fn excluded_shards(corpus: &Corpus) -> Vec<u64> {
    let inside = shard_parts(corpus).filter(|(_, part)| !part.is_empty());
    (0..).zip(inside).filter(|(_, (shard, _))| shard.is_excluded()).map(|(number, _)| number).collect()
}

/// A record of each shard with tokens inside the range.
fn record_shards(corpus: &Corpus, layout: &ResolvedLayout, wanted: Wanted) -> Result<Identity<ShardRecord>> {
    let mut identity = internal::identify(&corpus.source, corpus.tokens(), wanted, |part, evidence| {
        let shard = &corpus.source.shards()[part.shard];
        ShardRecord {
            name: shard.name().to_owned(),
            tokens: shard.token_count(),
            offset: part.offset,
            used_tokens: part.tokens,
            samples: 0,
            fingerprint: part.hash,
            mask_fingerprint: part.mask_hash,
            evidence,
        }
    })?;
    let (mut end, mut samples_before) = (0, 0);
    for (number, record) in identity.shards.iter_mut().enumerate() {
        end += record.used_tokens;
        record.samples = layout.samples_through_shard(number, end) - samples_before;
        samples_before += record.samples;
    }
    Ok(identity)
}
