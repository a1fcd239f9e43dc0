//! Reads token shards as one run of tokens.
