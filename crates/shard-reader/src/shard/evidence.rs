//! What a resume knows of a shard's content, beyond the fingerprints that make up the `stream_id`.

/// Hashes of one shard's tokens, of its mask, and of where its documents start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's own line describes them")]
pub struct Evidence {
    pub tokens: Hashes,
    pub mask: Hashes,
    pub boundaries: Hashes,
}

/// Two hashes of an array. Either may be 0, which means that it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hashes {
    /// The wide fingerprint, which is the same in every format.
    pub sample: u64,
    /// A manifest's checksum of the whole array.
    pub checksum: u64,
    /// The same content has the same checksum only if this is equal too. It is the width of a token, or the number of
    /// documents in an index, which may or may not list the empty ones.
    pub encoding: u64,
}

impl Hashes {
    /// Whether some hash that both sides have shows that the arrays differ.
    pub fn contradict(self, other: Self) -> bool {
        let differ = |a: u64, b: u64| a != 0 && b != 0 && a != b;
        differ(self.sample, other.sample)
            || (self.encoding == other.encoding && differ(self.checksum, other.checksum))
    }
}
