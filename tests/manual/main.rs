//! The manual's Rust examples run, its configs parse, and its links lead somewhere.
//!
//! Its shell commands are run by `crates/cli/tests/transcripts`, which has the binary.

mod examples;
mod pages;
