//! Packs a source's documents a few windows at a time, and writes the [index](super::index_file) as a stream.

use std::ops::Range;

use shard_reader::Result;
use shard_reader::internal::{ArrayWriter, Progress, parallel_map, percent};

use crate::bisect::first_where;
use crate::layout::best_fit;
use crate::layout::documents::{Documents, Pieces};
use crate::layout::index_file::{MAX_DISTANCE, Tables, entry, samples_before, window_checksum};

/// `best-fit` packs a window of this many non-empty documents at a time. Saved checkpoints rely on it. A window also
/// ends early if, with its empty documents, it would be longer than [`MAX_DISTANCE`].
const WINDOW_DOCUMENTS: usize = 16_384;
/// How many windows are in memory at a time. Each takes 512 KiB at most.
const WINDOWS_PER_ROUND: usize = 64;
/// Each needs up to 2 MiB to pack a window.
const MAX_THREADS: usize = 16;

/// One window, packed as if it were the first.
struct Packed {
    documents: Range<usize>,
    entries: Vec<u64>,
    samples: u64,
    kept_tokens: u64,
}

/// `share_rows` is true for `best-fit`. `shard_ends` has the token at which each shard ends.
pub(super) fn write(
    documents: &Documents,
    share_rows: bool,
    shard_ends: &[u64],
    out: &mut ArrayWriter<'_>,
) -> Result<()> {
    documents.ends.check()?;
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let (mut tables, progress) = (Tables::default(), Progress::new());
    let (mut done, mut samples) = (0, 0);
    while done < documents.count() {
        progress.report(|| format!("packing documents: {}%", percent(done as u64, documents.count() as u64)));
        let round_start = done;
        let windows = std::iter::from_fn(|| {
            let window = window_from(documents, done);
            done = window.end;
            (!window.is_empty()).then_some(window)
        });
        let windows = windows.take(WINDOWS_PER_ROUND).collect();
        for mut window in parallel_map(windows, threads, |_, window| pack(documents, window, share_rows)) {
            window.entries.iter_mut().for_each(|own| *own += entry(samples, 0));
            out.write(&window.entries)?;
            samples += window.samples;
            tables.window_entries.push(entry(samples - window.samples, 0));
            tables.first_documents.push(window.documents.start as u64);
            tables.checksums.push(window_checksum(documents.ends_around(&window.documents), &window.entries));
            tables.kept_tokens += window.kept_tokens;

            let window_end = documents.tokens(window.documents.end - 1).end;
            let later_shards = &shard_ends[tables.samples_through_shard.len()..];
            for &token in later_shards.iter().take_while(|&&token| token < window_end) {
                tables.samples_through_shard.push(count_before(documents, &window, samples, token));
            }
        }
        // The OS maps some pages around each one that is read, so this reaches back into the last round.
        documents.ends.release(round_start.saturating_sub(MAX_DISTANCE)..done);
    }
    tables.first_documents.push(done as u64);
    tables.samples_through_shard.resize(shard_ends.len(), samples);
    tables.write(out)
}

/// The documents from `first` on that are packed together.
fn window_from(documents: &Documents, first: usize) -> Range<usize> {
    let limit = documents.count().min(first + MAX_DISTANCE);
    let mut non_empty = (first..limit).filter(|&document| !documents.tokens(document).is_empty());
    first..non_empty.nth(WINDOW_DOCUMENTS).unwrap_or(limit)
}

fn pack(documents: &Documents, window: Range<usize>, share_rows: bool) -> Packed {
    let pieces: Vec<_> = window.clone().map(|document| documents.pieces(document)).collect();
    let slots_of_remainder = |pieces: &Pieces| documents.rules.aligned(pieces.remainder as usize) as u32;
    let remainders: Vec<_> = pieces.iter().map(slots_of_remainder).filter(|&len| len > 0).collect();
    let rows = if share_rows {
        best_fit::pack(&remainders, documents.sample_len as u32, documents.rules.max_documents)
    } else {
        (0..remainders.len() as u32).collect()
    };

    let mut packed =
        Packed { entries: Vec::with_capacity(window.len()), documents: window, samples: 0, kept_tokens: 0 };
    let mut last_document_of_row: Vec<Option<usize>> = vec![None; rows.len()];
    let mut rows = rows.into_iter();
    for (document, Pieces { full, remainder }) in pieces.into_iter().enumerate() {
        packed.entries.push(entry(packed.samples, 0));
        packed.samples += full;
        packed.kept_tokens += full * documents.sample_len + remainder;
        if remainder > 0 {
            let row = rows.next().expect("each remainder has a row");
            match last_document_of_row[row as usize].replace(document) {
                Some(previous) => packed.entries[previous] |= entry(0, document - previous),
                None => packed.samples += 1,
            }
        }
    }
    packed
}

/// How many samples start before `token`, which lies in `window`. `samples_through` start before the window's end.
fn count_before(documents: &Documents, window: &Packed, samples_through: u64, token: u64) -> u64 {
    let at = first_where(0..window.entries.len() as u64, |at| {
        documents.tokens(window.documents.start + at as usize).end > token
    }) as usize;
    let pieces_before =
        (token - documents.tokens(window.documents.start + at).start).div_ceil(documents.sample_len);
    let before_next = window.entries.get(at + 1).map_or(samples_through, |&next| samples_before(next));
    (samples_before(window.entries[at]) + pieces_before).min(before_next)
}
