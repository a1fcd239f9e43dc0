//! Reads every byte that a run could read, and names each bad file.

use std::ops::ControlFlow;

use super::Source;
use super::identity::shard_fingerprint;
use super::open::{ListedSource, Pending, SavedSource};
use crate::formats::{Context, DatasetInfo};
use crate::os;
use crate::storage::Store;
use crate::types::{Error, Result, SourceOptions};

/// Flags checked at a time.
const MASK_CHUNK: u64 = 32 << 10;

/// What [`verify`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// The shards looked at, bad ones included.
    pub shards: usize,
    /// The tokens in the sound shards.
    pub tokens: u64,
    /// One error for each bad file, in the shards' order.
    pub problems: Vec<Error>,
}

/// Reads everything in a source: checksums, indexes, masks and tokens, which must be below `vocab_size`.
///
/// Unlike [`Source::open`] it goes on after a bad file. It fails only when the shards cannot be listed.
pub fn verify(options: &SourceOptions, store: &Store, vocab_size: Option<u64>) -> Result<Report> {
    let listed = ListedSource::new(options, &SavedSource::default(), store)?;
    super::check_excludes(std::slice::from_ref(&listed))?;
    let report = listed.verify(vocab_size);
    store.warnings.flush();
    Ok(report)
}

impl ListedSource<'_> {
    /// Reads everything, as [`verify`] does.
    pub fn verify(self, vocab_size: Option<u64>) -> Report {
        let Self { mut context, shards: pending, dataset, .. } = self;
        context.is_verifying = true;
        let Context { options, store, .. } = context;
        let mut report = Report { shards: pending.len(), tokens: 0, problems: Vec::new() };
        let checked = os::parallel_map(pending, store.threads(), |number, shard| {
            context.progress.report(|| format!("verifying shard {} of {}", number + 1, report.shards));
            check(shard, &context, vocab_size)
        });
        let (mut shards, mut specs) = (Vec::new(), Vec::new());
        let mut is_any_trained = false;
        for shard in checked {
            match shard {
                Ok((sound, trains_any)) => {
                    is_any_trained |= trains_any;
                    report.tokens += sound.count;
                    shards.extend(sound.shards);
                    specs.extend(sound.specs);
                }
                Err(problem) => report.problems.push(problem),
            }
        }
        if let Some(first) = shards.first().filter(|_| report.tokens > 0 && !is_any_trained) {
            let message = format!(
                "{first}: the mask hides every token of the source, so nothing would be trained on; check mask"
            );
            context.warn("nothing-trained", message);
        }
        match Source::join(shards, specs, dataset, store) {
            Ok(source) if report.problems.is_empty() => {
                report.problems.extend(options.range.resolve(source.count).err())
            }
            // Without its bad shards, the rest may not fit together. That would be no further problem.
            Err(Error::Setting { .. }) if !report.problems.is_empty() => {}
            joined => report.problems.extend(joined.err()),
        }
        report
    }
}

/// Checks one shard, as a source of its own, and says whether any of its tokens is trained on.
fn check(shard: Pending, context: &Context<'_>, vocab_size: Option<u64>) -> Result<(Source, bool)> {
    let (info, spec) = shard.describe(context)?;
    let source = Source::join(vec![info], vec![spec], DatasetInfo::default(), context.store)?;
    let (info, spec, count) = (&source.shards[0], &source.specs[0], source.count);
    let mut trains_any = spec.mask.is_none() && count > 0;
    if !spec.is_hole() {
        spec.full_check.as_ref().map_or(Ok(()), |full_check| full_check(spec))?;
        source.check_tokens(0, 0..count, vocab_size)?;
        spec.index.as_ref().map_or(Ok(()), |index| {
            index.for_each(info, count, 0, |_| Ok(ControlFlow::Continue(()))).map(drop)
        })?;
        if spec.mask.is_some() {
            let (mut read, mut flags) = (source.flag_scanner(0)?, vec![0; MASK_CHUNK as usize]);
            for at in (0..count).step_by(MASK_CHUNK as usize) {
                let flags = &mut flags[..MASK_CHUNK.min(count - at) as usize];
                read(at, flags)?;
                trains_any |= flags.contains(&1);
            }
        }
        if shard_fingerprint(&source, 0, 0..count, true)? != shard_fingerprint(&source, 0, 0..count, false)? {
            return Err(Error::damaged(
                info,
                "its tokens or mask differ from the fingerprint recorded for them",
            ));
        }
    }
    Ok((source, trains_any))
}
