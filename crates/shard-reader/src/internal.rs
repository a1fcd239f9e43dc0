//! The contract between this crate and tokenfeed's batcher and writer. It is not part of the public API, and
//! may change in any release.
//!
//! # Reading a source
//!
//! Each thing that the batcher needs of a [`Source`](crate::Source) has one entry point:
//!
//! | To | Use |
//! |---|---|
//! | Open it, perhaps at a resume | [`ListedSource`], with [`check_excludes`] on all sources together |
//! | Record it in a checkpoint | [`identify`] and [`tokenizer`] |
//! | Notice that a mapped file has changed | [`FileChange`] |
//! | Find its documents | [`Documents`], and [`DocumentEnds`] for a list of them |
//! | Read its tokens and mask | [`TokenAccess`] |
//! | Trace a token back to its text | [`OriginReader`] and [`stored_tokenizer`] |
//!
//! The reader promises:
//!
//! - Every offset counts tokens from the start of the whole source, never from the start of its `range`.
//! - An answer depends only on the files' content and the options. It does not depend on the format, on `io`,
//!   on the cache or on the calling thread.
//! - Tokens are lent as they are stored, in any [`Dtype`](crate::Dtype). They are not checked, so they may be
//!   [`PADDING`], negative, or past the vocabulary.
//! - Once a file is mapped, it stays mapped, and reading it takes no lock and allocates nothing.
//! - Hints (`address`, `advise`, `is_cold`) never fail, and never change what is read.
//!
//! The caller, in return, gives each thread a [`Scratch`] of its own, checks the tokens, and does not read an
//! excluded shard.
//!
//! # Rules shared with the writer
//!
//! `build` must understand a file exactly as the loader does, so it calls the loader's own code for file names,
//! globs, compression, encodings, JSON Lines and masks.

pub use crate::column::{Piece, Scratch};
#[cfg(feature = "parquet")]
pub use crate::formats::nested::ColumnPath;
pub use crate::formats::{
    FileType, IdLine, IdLines, WantedColumns, WantedMask, unsupported_kind, warn_of_packed_rows,
};
pub use crate::listing::{
    RemoteInput, RemoteInputs, RemoteReader, Selection, expand_glob, saved_dataset_files,
    warn_of_local_duplicates, warn_of_local_gaps,
};
pub use crate::os::{
    HubEnvironment, Progress, expand_home, parallel_map, percent, prefetch, user_cache_home,
};
pub use crate::shard::{Boundaries, DefaultMasks, MaskEvidence, MaskKind, fingerprint_of_bytes};
pub use crate::shard::{Evidence, FINGERPRINTED_WHOLE, Hashes, fingerprint_of_ones};
pub use crate::source::{
    DocumentEnds, Documents, ListedSource, Place, SavedSource, ShardFingerprint, TokenAccess, check_excludes,
    default_masks, fingerprints, tokenizer,
};
pub use crate::source::{
    FileChange, Identity, OriginReader, TokenizerFiles, Wanted, identify, stored_tokenizer,
};
pub use crate::storage::{ArrayWriter, CacheKind, CachedArray, EntryName, inventory};
pub use crate::text::{HEAD_BYTES, Peeked, json_lines, without_bom};
pub use crate::types::{
    MANIFEST, PADDING, TokenizerId, Warnings, as_url, doubtful_split, extension_of, has_glob_syntax,
    hub_pause, is_commit, is_inside_folder, mixed_splits, natural_order, next_link, parse_choice,
    redact_urls,
};
