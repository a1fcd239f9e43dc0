//! One shard, whatever its format: its tokens, where its documents end, its mask and its fingerprint.

mod boundaries;
mod custom;
mod default_masks;
mod document_index;
mod evidence;
mod fingerprint;
mod mask;
mod origin_file;

use std::sync::Arc;

pub use boundaries::Boundaries;
pub use default_masks::DefaultMasks;
pub(crate) use document_index::{DocumentIndex, Rule, are_document_ends, search_ends};
pub use evidence::{Evidence, Hashes};
pub use fingerprint::{FINGERPRINTED_WHOLE, fingerprint_of_bytes, fingerprint_of_ones};
pub(crate) use fingerprint::{MASKS_NOTHING, fingerprint, wide_fingerprint, wide_mask_fingerprint};
pub(crate) use mask::{Mask, MaskColumn};
pub use mask::{MaskEvidence, MaskKind};
pub(crate) use origin_file::OriginFile;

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
    pub origins: Option<Box<OriginFile>>,
    /// The default masks that the shard has. They are in `mask`, unless they are known to be all ones.
    pub default_masks: DefaultMasks,
    /// The [`fingerprint()`] of all the tokens, where it is known already.
    pub fingerprint: Option<u64>,
    /// Their [`wide_fingerprint`], where it is known already.
    pub wide_fingerprint: Option<u64>,
    /// The hashes that its manifest states, if it has one.
    pub stated: Option<Box<Evidence>>,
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
            origins: None,
            default_masks: DefaultMasks::default(),
            fingerprint: None,
            wide_fingerprint: None,
            stated: None,
            full_check: None,
        }
    }

    /// A shard in a file that is open now, which makes this the cheap moment to take its fingerprints.
    pub fn in_file(format: Format, file: &OpenFile, tokens: Column, count: u64) -> Result<Self> {
        let read = |at, out: &mut [i64]| tokens.read_from(file, at, out);
        Ok(Self {
            fingerprint: Some(fingerprint(0..count, read)?),
            wide_fingerprint: Some(wide_fingerprint(0..count, read)?),
            ..Self::new(format, tokens, count)
        })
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

    /// The files that hold its tokens, its masks and its index. One file may hold several of them.
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        let masks = self.mask.iter().flat_map(|mask| &mask.columns).filter_map(|column| column.values.file());
        self.tokens.file().into_iter().chain(masks).chain(self.index.as_ref().and_then(|index| index.file()))
    }

    /// How many files reading this shard may keep open.
    pub fn file_count(&self) -> usize {
        let tokens = self.tokens.file();
        let is_other = |file: &&Arc<DataFile>| tokens.is_none_or(|tokens| !Arc::ptr_eq(tokens, file));
        usize::from(tokens.is_some()) + self.files().filter(is_other).count()
    }
}
