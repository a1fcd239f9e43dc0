//! The file beside a shard that says where its documents came from.

use crate::storage::Location;

/// It is opened only when an origin is asked for.
pub(crate) enum OriginFile {
    /// A built dataset's, with the number of documents in it.
    Built(Location, u64),
    /// Dolma's list of documents.
    Dolma(Location),
}
