//! Describes a user's own [`Shard`] like any other.

use std::sync::Arc;

use super::{DocumentIndex, Mask, MaskKind, ShardSpec};
use crate::column::{Backing, Column};
use crate::types::{Dtype, Format, Shard};

impl ShardSpec {
    pub fn custom(shard: &Arc<dyn Shard>) -> Self {
        let column = |shard| Column::new(Backing::Custom(shard), Dtype::I64);
        let mask = || Mask::boxed(column(Arc::new(CustomMask(shard.clone()))), MaskKind::Flags);
        Self {
            row_len: shard.row_len(),
            index: shard
                .document_ends()
                .map(|ends| DocumentIndex::stored(Column::memory(ends.to_vec().into()), ends.len() as u64)),
            mask: shard.has_mask().then(mask),
            ..Self::new(Format::Custom, column(shard.clone()), shard.token_count())
        }
    }
}

/// Presents a shard's mask as if it were tokens, so that it can be read as a column.
struct CustomMask(Arc<dyn Shard>);

impl Shard for CustomMask {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn token_count(&self) -> u64 {
        self.0.token_count()
    }

    fn read(&self, offset: u64, out: &mut [i64]) -> std::io::Result<()> {
        let mut flags = [0; 1024];
        for (at, out) in (offset..).step_by(flags.len()).zip(out.chunks_mut(flags.len())) {
            self.0.read_mask(at, &mut flags[..out.len()])?;
            Dtype::U8.widen(&flags, out);
        }
        Ok(())
    }
}
