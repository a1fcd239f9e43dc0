//! One shard, whatever its format: its tokens, where its documents end, its mask and its fingerprint.

mod boundaries;
mod custom;
mod default_masks;
mod document_index;
mod fingerprint;
mod mask;

use std::sync::Arc;

pub use boundaries::Boundaries;
pub use default_masks::DefaultMasks;
pub(crate) use document_index::{DocumentIndex, Rule, are_document_ends};
pub(crate) use fingerprint::fingerprint;
pub use fingerprint::fingerprint_of_bytes;
pub(crate) use mask::{Mask, MaskColumn};
pub use mask::{MaskEvidence, MaskKind};

use crate::column::{Backing, Column};
use crate::storage::{DataFile, OpenFile};
use crate::types::{Dtype, Format, Result, Tokens};

/// A check that only `verify` has time for, such as a checksum of the whole file.
pub(crate) type FullCheck = Box<dyn Fn(&ShardSpec) -> Result<()> + Send + Sync>;

/// The description of a shard that every format produces. Making one need not touch a file.
pub(crate) struct ShardSpec {
    pub tokens: Column,
    /// How many tokens there are.
    pub count: u64,
    pub format: Format,
    /// The type that the file states. A decoded copy may store a narrower one.
    pub dtype: Dtype,
    pub row_len: Option<u64>,
    pub index: Option<Box<DocumentIndex>>,
    pub mask: Option<Box<Mask>>,
    /// The default masks that the shard has. They are in `mask`, unless they are known to be all ones.
    pub default_masks: DefaultMasks,
    /// The [`fingerprint()`] of all the tokens, where it is known already.
    pub fingerprint: Option<u64>,
    pub full_check: Option<FullCheck>,
}

impl ShardSpec {
    pub fn new(format: Format, tokens: Column, count: u64) -> Self {
        Self {
            dtype: tokens.dtype,
            tokens,
            count,
            format,
            row_len: None,
            index: None,
            mask: None,
            default_masks: DefaultMasks::default(),
            fingerprint: None,
            full_check: None,
        }
    }

    /// A shard in a file that is open now, which makes this the cheap moment to take its fingerprint.
    pub fn in_file(format: Format, file: &OpenFile, tokens: Column, count: u64) -> Result<Self> {
        let fingerprint = fingerprint(0..count, |at, out| tokens.read_from(file, at, out))?;
        Ok(Self { fingerprint: Some(fingerprint), ..Self::new(format, tokens, count) })
    }

    /// `count` tokens back to back from byte `offset` on.
    pub fn flat(format: Format, file: &OpenFile, offset: u64, dtype: Dtype, count: u64) -> Result<Self> {
        file.check_holds(offset, count.saturating_mul(dtype.width()))?;
        Self::in_file(format, file, Column::flat(DataFile::of(file), offset, dtype), count)
    }

    pub fn memory(tokens: &Tokens) -> Self {
        Self {
            row_len: tokens.row_len,
            ..Self::new(Format::Memory, Column::memory(tokens.clone()), tokens.count())
        }
    }

    /// An excluded shard. It keeps its `count` tokens in the source, so that later shards stay where they were.
    pub fn hole(path: &str, count: u64) -> Self {
        Self::new(Format::Raw, Column::new(Backing::Hole(path.into()), Dtype::U8), count)
    }

    pub fn is_hole(&self) -> bool {
        matches!(self.tokens.backing, Backing::Hole(_))
    }

    /// How many files reading this shard may keep open.
    pub fn file_count(&self) -> usize {
        let tokens = self.tokens.file();
        let is_other = |file: &Arc<DataFile>| tokens.is_none_or(|tokens| !Arc::ptr_eq(tokens, file));
        let mask_files =
            self.mask.iter().flat_map(|mask| &mask.columns).filter_map(|column| column.values.file());
        let masks = mask_files.filter(|file| is_other(file)).count();
        let index = self.index.as_ref().and_then(|index| index.file()).is_some_and(is_other);
        usize::from(tokens.is_some()) + masks + usize::from(index)
    }
}
