//! Finds the input that a token of a source was made from.

use std::ops::ControlFlow;

use super::{Place, Source, TokenAccess};
use crate::formats::origins_around;
use crate::types::{Origin, Result};

/// Looks up origins. It keeps what it read last, so tokens that lie close together cost little.
#[derive(Default)]
pub struct OriginReader {
    /// The shard that the fields below are of.
    shard: Option<usize>,
    ends: Vec<u64>,
    /// The number in that shard of the first of `origins`.
    first: u64,
    origins: Vec<Origin>,
}

impl OriginReader {
    /// Whether any shard of `source` records origins.
    pub fn has_any(source: &Source) -> bool {
        source.specs.iter().any(|spec| spec.origins.is_some())
    }

    /// The origin of the document or stored row that holds `token`. Every call must give the same `source`.
    pub fn at(&mut self, source: &Source, token: u64) -> Result<Origin> {
        let place = TokenAccess::of(source).place(token);
        let Some(file) = &source.specs[place.shard].origins else { return Ok(Origin::default()) };
        let number = self.number_in_shard(source, place)?;
        if !(self.first..self.first + self.origins.len() as u64).contains(&number) {
            (self.first, self.origins) = origins_around(file, number)?;
        }
        Ok(self.origins.get((number - self.first) as usize).cloned().unwrap_or_default())
    }

    /// For a source whose files are tables: the file and the row that hold `token`.
    pub fn row_at(&mut self, source: &Source, token: u64) -> Result<Origin> {
        let place = TokenAccess::of(source).place(token);
        let record = Some(self.number_in_shard(source, place)? + 1);
        Ok(Origin { file: Some(source.shards[place.shard].name().into()), record, fields: None })
    }

    fn number_in_shard(&mut self, source: &Source, Place { shard, offset }: Place) -> Result<u64> {
        let spec = &source.specs[shard];
        if self.shard != Some(shard) {
            *self = Self::default();
            if let Some(index) = &spec.index {
                let _ = index.for_each(&source.shards[shard], spec.count, 0, |ends| {
                    self.ends.extend(ends);
                    Ok(ControlFlow::Continue(()))
                })?;
            }
            self.shard = Some(shard);
        }
        Ok(match (&spec.index, spec.row_len) {
            (None, Some(row_len)) => offset / row_len,
            _ => self.ends.partition_point(|&end| end <= offset) as u64,
        })
    }
}
