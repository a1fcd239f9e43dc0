//! Checks every byte of a config's data.

use shard_reader::{Report, Store};

use crate::error::{Error, Result};
use crate::open::{assemble_run, resolve_seq_len};
use crate::settings::{ResolvedSource, Settings};
use crate::source::{Corpus, list_sources};

/// Reads all of every source, and checks its checksums, indexes and masks, and the range of its tokens. If all is
/// sound, it also opens the sources together as a loader would.
///
/// Returns the name and the report of each source, in the config's order. A bad file is a problem in its
/// source's report, and not an error of this function. What keeps the whole config from opening is a problem in the
/// first report.
pub fn verify(settings: &impl AsRef<Settings>) -> Result<Vec<(String, Report)>> {
    let settings = settings.as_ref();
    let sources = ResolvedSource::all(settings)?;
    let reports = settings.with_store(|store| {
        let listed = list_sources(&sources, store, &[])?;
        let mut reports: Vec<_> =
            listed.into_iter().map(|source| source.verify(settings.vocab_size)).collect();
        if reports.iter().all(|report| report.problems.is_empty()) {
            reports[0].problems.extend(try_opening(settings, store).err().map(as_problem));
        }
        Ok(reports)
    })?;
    Ok(sources.into_iter().map(|source| source.name).zip(reports).collect())
}

/// Goes as far as the settings allow. Data can be verified before a `seq_len` is chosen.
fn try_opening(settings: &Settings, store: &Store) -> Result<()> {
    let corpora = Corpus::open_all_in(settings, store, &[])?;
    if resolve_seq_len(settings, &corpora).is_some() {
        assemble_run(settings, store, corpora, None)?;
    }
    Ok(())
}

fn as_problem(error: Error) -> shard_reader::Error {
    match error {
        Error::Data(error) => error,
        other => shard_reader::Error::Setting { setting: "the config", problem: other.to_string() },
    }
}
