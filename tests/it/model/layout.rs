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
}

/// Consecutive ids, with whether the next token is the last target, and whether a document ends there.
#[derive(Clone, Copy)]
struct Piece {
    start: usize,
    len: usize,
    has_next: bool,
    ends_document: bool,
}

pub struct Slot {
    id: i64,
    target: i64,
    is_padding: bool,
    starts_document: bool,
}

pub fn samples(scenario: &Scenario, source: &Source) -> Vec<Sample> {
    let (seq_len, (from, to)) = (scenario.seq_len, source.range);
    let piece = |start, len, has_next, ends_document| Piece { start, len, has_next, ends_document };
    let mut rows: Vec<Vec<Piece>> = Vec::new();
    match source.layout {
        Layout::Packed => {
            let (mut start, mut covered) = (from, from);
            while start + seq_len < to {
                rows.push(vec![piece(start, seq_len, true, false)]);
                (covered, start) = (start + seq_len + 1, start + source.stride);
            }
            if scenario.tail == Tail::Pad && covered < to && start + 1 < to {
                rows.push(vec![piece(start, to - start, false, false)]);
            }
        }
        Layout::Rows => {
            let starts =
                (0..source.tokens.len()).step_by(source.row_len).filter(|start| (from..to).contains(start));
            rows.extend(starts.map(|start| vec![piece(start, seq_len.min(source.row_len - 1), true, false)]));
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
                    _ if end - start <= seq_len => pieces.push(piece(start, end - start, false, true)),
                    LongDocuments::Truncate => pieces.push(piece(start, seq_len, false, false)),
                    LongDocuments::Drop => {}
                    _ => {
                        pieces.extend((start..end).step_by(seq_len).map(|at| {
                            piece(at, seq_len.min(end - at), at + seq_len < end, at + seq_len >= end)
                        }))
                    }
                }
            }
            pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len));
            for piece in pieces {
                let free = |row: &Vec<Piece>| seq_len - row.iter().map(|piece| piece.len).sum::<usize>();
                let fitting =
                    rows.iter_mut().filter(|row| source.layout == Layout::BestFit && free(row) >= piece.len);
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
    let (mut slots, mut id_tokens, mut target_tokens) = (Vec::new(), Vec::new(), Vec::new());
    let stop = source.bos.filter(|_| source.eos.is_none());
    for piece in pieces {
        for token in piece.start..piece.start + piece.len {
            let (id, next) = (source.tokens[token], token + 1);
            let has_next = next < piece.start + piece.len || piece.has_next;
            id_tokens.push(token);
            target_tokens.extend(has_next.then_some(next));
            let target = if has_next {
                let crosses =
                    scenario.mask_across && source.starts_document(next) && Some(source.tokens[next]) != stop;
                let is_masked = source.mask.as_ref().is_some_and(|mask| mask[next] == 0);
                Some(source.tokens[next]).filter(|&target| target != -100 && !crosses && !is_masked)
            } else {
                stop.filter(|_| piece.ends_document)
            };
            slots.push(Slot {
                id: if id == -100 { scenario.pad_id } else { id },
                target: target.filter(|_| id != -100).unwrap_or(scenario.ignore_index),
                is_padding: id == -100,
                starts_document: token == piece.start || source.starts_document(token),
            });
        }
    }
    let (shard, offset) = source.locate(pieces[0].start);
    Sample { row: finish(scenario, Some(&source.name), &slots), shard, offset, id_tokens, target_tokens }
}

/// Pads `slots` to a row, and derives the extras.
pub fn finish(scenario: &Scenario, source: Option<&str>, slots: &[Slot]) -> Row {
    let padding =
        Slot { id: scenario.pad_id, target: scenario.ignore_index, is_padding: true, starts_document: false };
    let mut row = Row { source: source.map(str::to_owned), ..Row::default() };
    let (mut position, mut segment, mut before) = (0, 0, None::<&Slot>);
    for slot in (0..scenario.seq_len).map(|i| slots.get(i).unwrap_or(&padding)) {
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
