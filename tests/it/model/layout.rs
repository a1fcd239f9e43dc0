//! The model's layouts, padding, masks and extras, one slot (an id with its target) at a time.

use tokenfeed::{Layout, LongDocuments, Tail};

use super::scenario::{Scenario, Source};
use crate::support::Row;

#[derive(Clone)]
pub struct Sample {
    pub row: Row,
    /// The shard of its first token, and the offset there.
    pub shard: usize,
    pub offset: usize,
    /// Which tokens of the source are its ids, and which its targets before any mask.
    pub id_tokens: Vec<usize>,
    pub target_tokens: Vec<usize>,
    pieces: Vec<Piece>,
}

/// Consecutive ids, with whether the next token is the last target, and whether a document ends there.
#[derive(Clone, Copy)]
struct Piece {
    start: usize,
    len: usize,
    has_next: bool,
    ends_document: bool,
}

#[derive(Clone, Copy)]
pub struct Slot {
    id: i64,
    target: i64,
    is_padding: bool,
    pub starts_document: bool,
    /// Which token of the source is its id, and which its target before any mask. A banned token is neither.
    pub id_token: Option<usize>,
    pub target_token: Option<usize>,
}

impl Slot {
    pub fn padding(scenario: &Scenario) -> Self {
        let (id, target) = (scenario.pad_id, scenario.ignore_index);
        Self { id, target, is_padding: true, starts_document: false, id_token: None, target_token: None }
    }
}

pub fn samples(scenario: &Scenario, source: &Source) -> Vec<Sample> {
    let (sample_len, (from, to)) = (source.sample_len, source.range);
    let piece = |start, len, has_next, ends_document| Piece { start, len, has_next, ends_document };
    let mut rows: Vec<Vec<Piece>> = Vec::new();
    match source.layout {
        Layout::Packed => {
            let (mut start, mut covered) = (from, from);
            while start + sample_len < to {
                rows.push(vec![piece(start, sample_len, true, false)]);
                (covered, start) = (start + sample_len + 1, start + source.stride);
            }
            if scenario.tail == Tail::Pad && covered < to && start + 1 < to {
                rows.push(vec![piece(start, to - start, false, false)]);
            }
        }
        Layout::Rows => {
            let starts =
                (0..source.tokens.len()).step_by(source.row_len).filter(|start| (from..to).contains(start));
            rows.extend(
                starts.map(|start| vec![piece(start, sample_len.min(source.row_len - 1), true, false)]),
            );
        }
        _ => {
            let mut starts: Vec<_> =
                (0..source.tokens.len()).filter(|&token| source.starts_document(token)).collect();
            starts.push(source.tokens.len());
            let mut pieces = Vec::new();
            for (start, end) in starts
                .windows(2)
                .map(|pair| (pair[0], pair[1]))
                .filter(|(start, _)| (from..to).contains(start))
            {
                match source.long {
                    _ if end - start <= sample_len => pieces.push(piece(start, end - start, false, true)),
                    LongDocuments::Truncate => pieces.push(piece(start, sample_len, false, false)),
                    LongDocuments::Drop => {}
                    _ => pieces.extend((start..end).step_by(sample_len).map(|at| {
                        piece(at, sample_len.min(end - at), at + sample_len < end, at + sample_len >= end)
                    })),
                }
            }
            pieces.sort_by_key(|piece| std::cmp::Reverse(source.padded(piece.len)));
            for piece in pieces {
                let free = |row: &Vec<Piece>| {
                    sample_len - row.iter().map(|piece| source.padded(piece.len)).sum::<usize>()
                };
                let most = if source.layout == Layout::BestFit { source.max_documents } else { Some(1) };
                let fitting = rows
                    .iter_mut()
                    .filter(|row| Some(row.len()) != most && free(row) >= source.padded(piece.len));
                match fitting.min_by_key(|row| free(row)) {
                    Some(row) => row.push(piece),
                    None => rows.push(vec![piece]),
                }
            }
            rows.iter_mut().for_each(|row| row.sort_by_key(|piece| piece.start));
            rows.sort_by_key(|row| row[0].start);
        }
    }
    rows.iter().map(|pieces| sample(scenario, source, pieces)).collect()
}

fn sample(scenario: &Scenario, source: &Source, pieces: &[Piece]) -> Sample {
    let (shard, offset) = source.locate(pieces[0].start);
    let mut sample = Sample {
        row: Row::default(),
        shard,
        offset,
        id_tokens: Vec::new(),
        target_tokens: Vec::new(),
        pieces: pieces.to_vec(),
    };
    let slots = sample.slots(scenario, source, scenario.mask_across, &[]);
    sample.id_tokens = slots.iter().filter_map(|slot| slot.id_token).collect();
    sample.target_tokens = slots.iter().filter_map(|slot| slot.target_token).collect();
    Sample { row: finish(scenario, Some(&source.name), &slots, source.sample_len), ..sample }
}

impl Sample {
    /// All its slots, if the documents `banned` are stored as -100.
    pub fn slots(
        &self,
        scenario: &Scenario,
        source: &Source,
        mask_across: bool,
        banned: &[u64],
    ) -> Vec<Slot> {
        let stop = source.bos.filter(|_| source.eos.is_none());
        let is_kept = |&token: &usize| banned.is_empty() || !banned.contains(&source.document_of(token));
        let stored = |token: usize| if is_kept(&token) { source.tokens[token] } else { -100 };
        let mut slots = Vec::new();
        for piece in &self.pieces {
            for token in piece.start..piece.start + piece.len {
                let (id, next) = (stored(token), token + 1);
                let has_next = next < piece.start + piece.len || piece.has_next;
                let target = if has_next {
                    let crosses =
                        mask_across && source.starts_document(next) && Some(source.tokens[next]) != stop;
                    let is_masked = source.mask.as_ref().is_some_and(|mask| mask[next] == 0);
                    Some(stored(next)).filter(|&target| target != -100 && !crosses && !is_masked)
                } else {
                    stop.filter(|_| piece.ends_document)
                };
                slots.push(Slot {
                    id: if id == -100 { scenario.pad_id } else { id },
                    target: target.filter(|_| id != -100).unwrap_or(scenario.ignore_index),
                    is_padding: id == -100,
                    starts_document: token == piece.start || source.starts_document(token),
                    id_token: Some(token).filter(is_kept),
                    target_token: (has_next && is_kept(&token)).then_some(next).filter(is_kept),
                });
            }
            // The padding of an alignment goes on with whatever ends the document.
            let is_padding = slots[slots.len() - 1].is_padding;
            slots.resize(source.padded(slots.len()), Slot { is_padding, ..Slot::padding(scenario) });
        }
        slots.resize(source.sample_len, Slot::padding(scenario));
        slots
    }
}

/// Pads `slots` to a row of `seq_len`, and derives the extras.
pub fn finish(scenario: &Scenario, source: Option<&str>, slots: &[Slot], seq_len: usize) -> Row {
    let padding = Slot::padding(scenario);
    let mut row = Row { source: source.map(str::to_owned), ..Row::default() };
    let (mut position, mut segment, mut before) = (0, 0, None::<&Slot>);
    for slot in (0..seq_len).map(|i| slots.get(i).unwrap_or(&padding)) {
        row.ids.push(slot.id);
        row.targets.push(slot.target);
        let is_new = before.is_none_or(|before| before.is_padding != slot.is_padding)
            || (slot.starts_document && !slot.is_padding);
        position = if is_new { 0 } else { position + 1 };
        segment += i64::from(is_new && !slot.is_padding);
        if scenario.extras {
            row.position_ids.push(position);
            row.segment_ids.push(if slot.is_padding { 0 } else { segment });
            row.loss_mask.push((slot.target != scenario.ignore_index).into());
            row.labels.push(before.map_or(scenario.ignore_index, |before| before.target));
        }
        before = Some(slot);
    }
    row
}
