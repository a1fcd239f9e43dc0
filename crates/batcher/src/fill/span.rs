//! Copies one span into its row: tokens, stored padding, document edges and masks.

use std::ops::Range;

use shard_reader::{Edges, Scratch};

use super::extras::find_all;
use super::kernel::{Cpu, Stretch, decode, ends};
use super::plan::Read;
use crate::layout::Last;
use crate::track::Data;
use crate::{Element, Error, Result, Settings};

/// The stored token that stands for padding.
pub(crate) const STORED_PAD: i64 = -100;

/// The settings that decide each place's value, in the output type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules<T> {
    pub pad: T,
    pub ignore: T,
    /// Every token must be below this.
    pub limit: u64,
    vocab_size: Option<u64>,
    mask_across_documents: bool,
}

impl<T: Element> Rules<T> {
    pub fn new(settings: &Settings) -> Result<Self> {
        let fit = |setting, value: i64| match T::wrap(value as u64) {
            narrow if narrow.into() == value => Ok(narrow),
            _ => Err(Error::setting(
                setting,
                format!("is {value}, which does not fit the output type {}; change one of them", T::NAME),
            )),
        };
        Ok(Self {
            pad: fit("pad_id", settings.pad_id as i64)?,
            ignore: fit("ignore_index", settings.ignore_index.unwrap_or(T::IGNORE))?,
            limit: settings.vocab_size.unwrap_or(u64::MAX).min(T::LIMIT),
            vocab_size: settings.vocab_size,
            mask_across_documents: settings.mask_across_documents,
        })
    }

    /// A special id in the output type, unless no valid token can equal it.
    fn token(&self, id: u64) -> Option<T> {
        (id < self.limit).then(|| T::wrap(id))
    }

    #[cold]
    fn refuse(&self, data: &Data, at: u64, token: i64) -> Error {
        let problem = match self.vocab_size {
            _ if token < 0 => {
                "is negative, and only -100 stands for padding; check dtype, or regenerate the file"
                    .to_owned()
            }
            Some(size) if token as u64 >= size => {
                format!("is outside vocab_size {size}; check dtype and the tokenizer, or raise vocab_size")
            }
            _ => format!("does not fit the output type {}; check dtype, or use i64 output", T::NAME),
        };
        let place = data.source.place(at);
        shard_reader::Error::Token {
            path: data.source.path(place.shard),
            offset: place.offset,
            token,
            problem,
        }
        .into()
    }
}

/// One thread's means of copying spans.
pub(crate) struct Copier<T> {
    pub cpu: Cpu,
    pub rules: Rules<T>,
    pub scratch: Scratch,
    /// The current row's stretches of one document each, with no padding in them.
    pub documents: Vec<Range<usize>>,
    /// Of the current span: its stretches without padding, and the places whose target starts a document.
    runs: Vec<Range<usize>>,
    edges: Vec<usize>,
    tokens: Vec<i64>,
    starts: Vec<u64>,
    mask: Vec<u8>,
}

impl<T: Element> Copier<T> {
    pub fn new(rules: Rules<T>) -> Self {
        let (documents, runs, edges, tokens, starts, mask) = Default::default();
        Self {
            cpu: Cpu::detect(),
            rules,
            scratch: Scratch::default(),
            documents,
            runs,
            edges,
            tokens,
            starts,
            mask,
        }
    }

    /// Fills `ids` and `targets`, which are as long as the span and start at place `at` of their row.
    #[inline]
    pub fn copy(
        &mut self,
        data: &Data,
        read: &Read,
        at: usize,
        ids: &mut [T],
        targets: &mut [T],
        ahead: usize,
    ) -> Result<()> {
        let is_valid = self.widen(data, read, ids, targets, ahead)? < self.rules.limit;
        if is_valid && read.span.last == Last::Next && data.is_plain() {
            self.documents.push(at..at + ids.len());
            return Ok(());
        }
        self.refine(data, read, at, ids, targets, is_valid)
    }

    /// Adds to a widened span what plain pretraining rows never need.
    #[inline(never)]
    fn refine(
        &mut self,
        data: &Data,
        read: &Read,
        at: usize,
        ids: &mut [T],
        targets: &mut [T],
        is_valid: bool,
    ) -> Result<()> {
        let tokens = read.span.tokens();
        let tokens = data.base + tokens.start..data.base + tokens.end;
        self.runs.clear();
        if is_valid {
            self.runs.push(0..ids.len());
        } else {
            self.copy_checked(data, read, ids, targets)?;
        }
        if read.span.last != Last::Next {
            targets[ids.len() - 1] = self.rules.ignore;
        }

        self.edges.clear();
        if let Some(edges) = data.inner_edges {
            self.find_edges(data, edges, &tokens, ids, targets)?;
        }
        self.note_documents(at);
        if self.rules.mask_across_documents {
            let spared = data.stop_id.and_then(|id| self.rules.token(id));
            for &place in &self.edges {
                if Some(targets[place]) != spared {
                    targets[place] = self.rules.ignore;
                }
            }
        }
        if data.has_mask {
            self.apply_mask(data, &tokens, targets)?;
        }
        if let Some(stop_id) = data.stop_id.filter(|_| read.span.last == Last::DocumentEnd)
            && self.runs.last().is_some_and(|run| run.end == ids.len())
        {
            let problem = || {
                Error::setting(
                    "bos_id",
                    format!("is {stop_id}, outside vocab_size or the output type; correct it"),
                )
            };
            targets[ids.len() - 1] = self.rules.token(stop_id).ok_or_else(problem)?;
        }
        Ok(())
    }

    /// The fast path, right whenever every token is valid. Returns the largest.
    #[inline]
    fn widen(
        &mut self,
        data: &Data,
        read: &Read,
        ids: &mut [T],
        targets: &mut [T],
        ahead: usize,
    ) -> Result<u64> {
        let (cpu, len, mut done, mut largest) = (self.cpu, read.span.len(), 0, 0);
        data.source.visit(read.place, len, &mut self.scratch, |piece| {
            let count = piece.bytes.len() >> piece.dtype.size().trailing_zeros();
            if count == 0 {
                return;
            }
            let stretch = Stretch {
                bytes: piece.bytes,
                ahead: ahead + done * piece.dtype.size(),
                joins_previous: false,
            };
            largest = cpu.widen(piece.dtype, &[stretch], &mut ids[done..], &mut targets[done..]).max(largest);
            let [first, last] = ends(&piece);
            if done > 0 {
                targets[done - 1] = T::wrap(first);
            }
            done += count;
            if let Some(id) = ids.get_mut(done - 1) {
                *id = T::wrap(last);
            }
        })?;
        Ok(largest)
    }

    /// The path for spans that hold stored padding or a bad token.
    fn copy_checked(&mut self, data: &Data, read: &Read, ids: &mut [T], targets: &mut [T]) -> Result<()> {
        let Self { cpu, rules, tokens, runs, .. } = self;
        tokens.clear();
        data.source.visit(read.place, read.span.len(), &mut self.scratch, |piece| decode(&piece, tokens))?;
        let is_bad = |token: i64| (token != STORED_PAD) & (token as u64 >= rules.limit);
        let any_bad = cpu.run(
            #[inline(always)]
            || {
                for (id, &token) in ids.iter_mut().zip(&tokens[..]) {
                    *id = if token == STORED_PAD { rules.pad } else { T::wrap(token as u64) };
                }
                for (target, (&id, &token)) in targets.iter_mut().zip(tokens.iter().zip(&tokens[1..])) {
                    *target = if (id == STORED_PAD) | (token == STORED_PAD) {
                        rules.ignore
                    } else {
                        T::wrap(token as u64)
                    };
                }
                tokens.iter().fold(false, |any, &token| any | is_bad(token))
            },
        );
        if let Some(i) = any_bad.then(|| tokens.iter().position(|&token| is_bad(token))).flatten() {
            return Err(rules.refuse(data, data.base + read.span.start + i as u64, tokens[i]));
        }
        let mut start = 0;
        for run in tokens[..ids.len()].chunk_by(|&a, &b| (a == STORED_PAD) == (b == STORED_PAD)) {
            if run[0] != STORED_PAD {
                runs.push(start..start + run.len());
            }
            start += run.len();
        }
        Ok(())
    }

    /// End and start tokens are found in the row itself, so that `packed` needs no index.
    fn find_edges(
        &mut self,
        data: &Data,
        edges: Edges,
        tokens: &Range<u64>,
        ids: &[T],
        targets: &[T],
    ) -> Result<()> {
        let (marker, is_end) = match edges {
            Edges::Eos(id) => (id, true),
            Edges::Bos(id) => (id, false),
            _ => {
                self.starts.clear();
                data.source.indexed_starts(
                    tokens.start + 1..tokens.end,
                    &mut self.starts,
                    &mut self.scratch,
                )?;
                self.edges.extend(self.starts.iter().map(|start| (start - tokens.start - 1) as usize));
                return Ok(());
            }
        };
        let Some(marker) = self.rules.token(marker) else { return Ok(()) };
        for run in &self.runs {
            let searched = if is_end { &ids[run.clone()] } else { &targets[run.clone()] };
            find_all(self.cpu, searched, marker, |i| {
                // A document ends with a whole run of end tokens.
                if !is_end || targets[run.start + i] != marker {
                    self.edges.push(run.start + i);
                }
            });
        }
        Ok(())
    }

    /// Cuts the span's runs at its edges.
    #[inline]
    fn note_documents(&mut self, at: usize) {
        let mut starts = self.edges.iter().map(|place| place + 1).peekable();
        for run in &self.runs {
            let mut from = run.start;
            while let Some(start) = starts.next_if(|&start| start < run.end) {
                if start > from {
                    self.documents.push(at + from..at + start);
                    from = start;
                }
            }
            self.documents.push(at + from..at + run.end);
        }
    }

    fn apply_mask(&mut self, data: &Data, tokens: &Range<u64>, targets: &mut [T]) -> Result<()> {
        self.mask.resize((tokens.end - tokens.start - 1) as usize, 0);
        if !self.mask.is_empty() {
            data.source.read_mask(tokens.start + 1, &mut self.mask, &mut self.scratch)?;
        }
        let (mask, ignore) = (&self.mask[..], self.rules.ignore);
        self.cpu.run(
            #[inline(always)]
            || {
                for (target, &trained) in targets.iter_mut().zip(mask) {
                    *target = if trained == 0 { ignore } else { *target };
                }
            },
        );
        Ok(())
    }
}
