//! Checks every byte of a config's data.

use shard_reader::Report;

use crate::error::Result;
use crate::settings::{ResolvedSource, Settings};
use crate::source::list_sources;

/// Reads all of every source, and checks its checksums, indexes and masks, and the range of its tokens.
///
/// Returns the name and the report of each source, in the config's order. A bad file is a problem in its
/// source's report, and not an error of this function.
pub fn verify(settings: &impl AsRef<Settings>) -> Result<Vec<(String, Report)>> {
    let settings = settings.as_ref();
    let sources = ResolvedSource::all(settings)?;
    let store = settings.open_store()?;
    let listed = list_sources(&sources, &store, &[])?;
    let reports = listed.into_iter().map(|source| source.verify(settings.vocab_size));
    Ok(sources.iter().map(|source| source.name.clone()).zip(reports).collect())
}
