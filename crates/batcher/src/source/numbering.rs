//! The numbers by which users name a source's documents. Offsets here count from the start of the whole source.

use std::ops::Range;

use serde::Serialize;
use shard_reader::internal::{DocumentEnds, Documents, OriginReader, PADDING};
use shard_reader::{Origin, ShardInfo, Source};

use crate::error::{Error, Result};
use crate::source::corpus::no_boundaries;

/// One whole document.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StoredDocument {
    /// The input that it was made from.
    #[serde(flatten)]
    pub origin: Origin,
    /// Its tokens, without any padding at the end.
    pub tokens: Vec<i64>,
}

impl StoredDocument {
    pub(crate) fn read(name: &str, source: &Source, number: u64) -> Result<Self> {
        let range = document_tokens(name, source, number)?;
        let mut tokens = vec![0; (range.end - range.start) as usize];
        source.read(range.start, &mut tokens)?;
        tokens.truncate(tokens.iter().rposition(|&token| token != PADDING).map_or(0, |last| last + 1));
        let origin = (!range.is_empty()).then(|| OriginReader::default().at(source, range.start));
        Ok(Self { origin: origin.transpose()?.unwrap_or_default(), tokens })
    }
}

pub(crate) enum Numbering {
    Documents(DocumentEnds),
    /// Stored rows with no other boundaries each count as a document.
    Rows {
        len: u64,
        count: u64,
    },
}

impl Numbering {
    /// `None` if the source has neither boundaries nor rows, or if a shard is excluded, since a number depends on all
    /// the documents before it. Unless the source has an index or rows, this scans all its tokens.
    pub fn of(source: &Source) -> Result<Option<Self>> {
        if source.shards().iter().any(ShardInfo::is_excluded) {
            return Ok(None);
        }
        let rows = source.row_len().map(|len| Self::Rows { len, count: source.token_count() / len });
        Ok(Documents::of(source).map(Documents::ends).transpose()?.map(Self::Documents).or(rows))
    }

    pub fn number_of(&self, token: u64) -> u64 {
        match self {
            Self::Documents(ends) => ends.partition_point(|&end| end <= token) as u64,
            Self::Rows { len, .. } => token / len,
        }
    }

    fn count(&self) -> u64 {
        match self {
            Self::Documents(ends) => ends.len() as u64,
            Self::Rows { count, .. } => *count,
        }
    }

    fn tokens(&self, number: u64) -> Range<u64> {
        match self {
            Self::Documents(ends) => {
                number.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[number as usize]
            }
            Self::Rows { len, .. } => number * len..(number + 1) * len,
        }
    }
}

/// The tokens of document `number` of the source `name`.
pub(crate) fn document_tokens(name: &str, source: &Source, number: u64) -> Result<Range<u64>> {
    if let Some(excluded) = source.shards().iter().find(|shard| shard.is_excluded()) {
        let problem = format!("cannot be counted while {} is excluded; restore that shard", excluded.name());
        return Err(Error::setting("document", problem));
    }
    let numbering = Numbering::of(source)?.ok_or_else(|| no_boundaries(name, source, "document"))?;
    if number >= numbering.count() {
        let count = numbering.count();
        let problem =
            format!("is {number}, but source {name:?} has {count} documents, counted from 0; lower it");
        return Err(Error::setting("document", problem));
    }
    Ok(numbering.tokens(number))
}
