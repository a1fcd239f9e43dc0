//! Reads whole shards outside the bound on open files: to check their tokens, and to find the largest.

use std::ops::Range;

use super::{Place, Source, TokenAccess};
use crate::column::{Column, ColumnReader};
use crate::os::{self, Progress, percent};
use crate::types::{Error, PADDING, Result};

impl Source {
    /// A function that reads a few of a shard's mask values as flags, with descriptors of its own.
    pub(super) fn flag_reader(&self, shard: usize) -> Result<impl FnMut(u64, &mut [u8]) -> Result<()>> {
        self.open_flags(shard, Column::reader)
    }

    /// The same, to read many.
    pub(super) fn flag_scanner(&self, shard: usize) -> Result<impl FnMut(u64, &mut [u8]) -> Result<()>> {
        self.open_flags(shard, Column::scanner)
    }

    fn open_flags(
        &self,
        shard: usize,
        open: fn(&Column) -> Result<ColumnReader<'_>>,
    ) -> Result<impl FnMut(u64, &mut [u8]) -> Result<()>> {
        let spec = &self.specs[shard];
        let columns = spec.mask.iter().flat_map(|mask| &mask.columns);
        let needs_ids = columns.clone().any(|column| column.kind.allows_labels());
        let tokens = needs_ids.then(|| open(&spec.tokens)).transpose()?;
        let readers =
            columns.map(|column| Ok((column.kind, open(&column.values)?))).collect::<Result<Vec<_>>>()?;
        Ok(move |at, out: &mut [u8]| {
            let (mut values, mut ids) = (vec![0; out.len()], vec![0; out.len()]);
            tokens.as_ref().map_or(Ok(()), |tokens| tokens.read(at, &mut ids))?;
            out.fill(1);
            for (kind, reader) in &readers {
                reader.read(at, &mut values)?;
                kind.apply(&values, &ids, at, out)
                    .map_err(|problem| Error::unusable(&self.shards[shard], problem))?;
            }
            Ok(())
        })
    }

    /// The largest token inside `tokens` plus one, by reading them all. Excluded shards and -100 are skipped, and
    /// any other negative token is an error.
    pub fn vocab_size(&self, tokens: Range<u64>) -> Result<u64> {
        let (parts, progress) = (self.scan_parts(tokens), Progress::new());
        let total = parts.len() as u64;
        let sizes = os::parallel_map(parts, self.store.threads(), |number, (shard, part)| {
            progress.report(|| format!("scanning tokens: {}%", percent(number as u64, total)));
            self.check_tokens(shard, part, None)
        });
        sizes.into_iter().try_fold(0, |largest, size| Ok(size?.max(largest)))
    }

    /// The largest token in part of a shard plus one, which must not exceed `limit`.
    pub(super) fn check_tokens(&self, shard: usize, part: Range<u64>, limit: Option<u64>) -> Result<u64> {
        let (spec, mut largest) = (&self.specs[shard], 0);
        if spec.is_hole() {
            return Ok(0);
        }
        // A negative token counts as a huge one.
        let needs = |token: i64| if token == PADDING { 0 } else { (token as u64).saturating_add(1) };
        let limit = limit.unwrap_or(u64::MAX).min(i64::MAX as u64);
        spec.tokens.scanner()?.scan(part, |at, tokens| {
            largest = tokens.iter().map(|&token| needs(token)).fold(largest, u64::max);
            let bad = (largest > limit).then(|| (at..).zip(tokens).find(|&(_, &token)| needs(token) > limit));
            let Some((offset, &token)) = bad.flatten() else { return Ok(()) };
            let problem = if token < 0 {
                "is negative, and only -100 may be; check dtype, or regenerate the file".into()
            } else {
                format!("is not below vocab_size {limit}; check vocab_size, dtype and the tokenizer")
            };
            Err(TokenAccess::of(self).bad_token(Place { shard, offset }, token, problem))
        })?;
        Ok(largest)
    }
}
