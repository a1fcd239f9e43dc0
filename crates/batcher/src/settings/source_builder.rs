//! A method for each key of a source.

use std::path::PathBuf;

use shard_reader::{Dtype, Format, Holdout, Inputs, TokenRange};

use crate::settings::{DocumentList, Layout, LongDocuments, SourceSettings};

macro_rules! setters {
    ($($name:ident: $type:ty),+) => {$(
        #[doc = concat!("Sets [`", stringify!($name), "`](Self#structfield.", stringify!($name), ").")]
        #[must_use]
        pub fn $name(self, $name: $type) -> Self {
            Self { $name: Some($name.into()), ..self }
        }
    )+};
}

impl SourceSettings {
    /// A source that reads a path or a list of them, with every other setting at its default.
    pub fn new(path: impl Into<Inputs>) -> Self {
        Self { path: path.into().into_iter().collect(), ..Self::default() }
    }

    /// Sets [`range`](Self#structfield.range).
    #[must_use]
    pub fn range(self, range: TokenRange) -> Self {
        Self { range, ..self }
    }

    /// Sets [`exclude`](Self#structfield.exclude).
    #[must_use]
    pub fn exclude(self, shards: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { exclude: shards.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets [`mask`](Self#structfield.mask) to one column, file or glob, or to `none`.
    #[must_use]
    pub fn mask(self, mask: impl Into<String>) -> Self {
        Self { mask: vec![mask.into()], ..self }
    }

    setters! {
        name: impl Into<String>, base_dir: impl Into<PathBuf>, weight: f64, max_epochs: f64,
        exclude_documents: impl Into<DocumentList>, format: Format, dtype: Dtype, column: impl Into<String>,
        row_len: u64, eos_id: u64, bos_id: u64, layout: Layout, sample_len: usize, stride: u64,
        long_documents: LongDocuments, max_documents: usize, document_alignment: usize, holdout: Holdout
    }
}
