//! How a source shows where its documents begin and end.

use std::ops::Range;

/// Where a source's document boundaries come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundaries {
    /// The format's own index.
    Index,
    /// A document ends with this token, or with several of it in a row.
    Eos(u64),
    /// A document begins with this token.
    Bos(u64),
}

impl Boundaries {
    /// The token that marks boundaries. `None` for an index.
    #[inline]
    pub fn marker(self) -> Option<i64> {
        match self {
            Self::Index => None,
            Self::Eos(id) | Self::Bos(id) => Some(i64::try_from(id).unwrap_or(i64::MAX)),
        }
    }

    /// The same rule as [`starts_document`](Self::starts_document), for a whole run of marker tokens: the tokens at
    /// which it starts a document.
    #[inline]
    pub fn starts_of_markers(self, run: Range<usize>) -> Range<usize> {
        if matches!(self, Self::Eos(_)) { run.end..run.end + 1 } else { run }
    }

    /// Whether a new document starts at `token`, when `previous` comes before it. Always false for an index,
    /// where tokens do not tell.
    ///
    /// With `Eos(0)`, the tokens `5 0 0 6 0` are the documents `5 0 0` and `6 0`. With `Bos(0)`, they are
    /// `5`, `0`, `0 6` and `0`.
    #[inline]
    pub fn starts_document(self, previous: i64, token: i64) -> bool {
        let Some(marker) = self.marker() else { return false };
        match self {
            Self::Eos(_) => (previous == marker) & (token != marker),
            _ => token == marker,
        }
    }
}
