//! Applies the `mask` setting to a source's shards, and tells the user which masks are in use.

use std::path::Path;

use super::open::{ListedSource, SavedSource};
use super::{ShardInfo, Source};
use crate::formats::{self, Context};
use crate::listing::Lister;
use crate::shard::{DefaultMasks, MaskColumn, MaskKind, ShardSpec};
use crate::storage::{ArrayWriter, CacheKind, Location};
use crate::types::{Error, Result};

/// A mask of fewer values is scanned again each time.
const SCANNED_EACH_TIME: u64 = 256 << 10;
/// How many tokens are compared to see whether an ignored `attention_mask` hides any.
const COMPARED: u64 = 1 << 20;

/// The masks of a source that apply without having been named.
pub fn default_masks(source: &Source) -> DefaultMasks {
    source.default_masks()
}

/// The files that `mask` names, if it names files.
pub(super) fn list_files(context: &Context<'_>) -> Result<Vec<Location>> {
    let mut files = Vec::new();
    if context.names_mask_files() {
        for path in &context.options.mask {
            files.extend(Lister::new(context).list(Path::new(path))?.into_iter().map(|found| found.location));
        }
    }
    Ok(files)
}

/// Gives a shard its mask `file`, turns its mask off, or checks that it has the column that was named.
pub(super) fn apply_setting(
    info: &ShardInfo,
    spec: &mut ShardSpec,
    file: Option<&Location>,
    context: &Context<'_>,
) -> Result<()> {
    let setting = &context.options.mask;
    if let Some(location) = file {
        spec.mask = Some(formats::mask_file(location, info, spec.count, MaskKind::NAMED, context)?);
    } else if *setting == ["none"] {
        spec.mask = None;
    } else if let (Some(column), None, 1..) = (setting.first(), &spec.mask, spec.count) {
        let problem =
            format!("mask is {column:?}, but there is no such column or file; correct mask or remove it");
        return Err(Error::unusable(info, problem));
    }
    for column in spec.mask.iter_mut().flat_map(|mask| &mut mask.columns) {
        column.decide_kind(&spec.tokens, spec.count)?;
    }
    if spec.default_masks.are_optional() && is_all_ones(spec, context)? {
        spec.mask = None;
    }
    Ok(())
}

/// Whether a shard's mask is known to hide nothing. Tokenizers write an `attention_mask` even when they do not pad,
/// and without it the shard is read faster.
///
/// The scan stops at the first value that is not 1, and its answer for a large shard is cached. A large remote
/// shard is not scanned.
fn is_all_ones(spec: &ShardSpec, context: &Context<'_>) -> Result<bool> {
    let is_small = spec.count < SCANNED_EACH_TIME;
    for MaskColumn { values, .. } in spec.mask.iter().flat_map(|mask| &mask.columns) {
        if !is_small && values.file().is_some_and(|file| file.location().is_url()) {
            return Ok(false);
        }
        let name = if is_small { None } else { values.reader()?.entry_name(CacheKind::Ones) };
        let scan = |out: &mut ArrayWriter<'_>| {
            let reader = if is_small { values.reader()? } else { values.scanner()? };
            let mut buffer = vec![0; 8 << 10];
            for at in (0..spec.count).step_by(buffer.len()) {
                buffer.truncate((spec.count - at) as usize);
                reader.read(at, &mut buffer)?;
                if buffer.iter().any(|&value| value != 1) {
                    return out.write(&[0]);
                }
            }
            out.write(&[1])
        };
        let answer = context.store.cached_array(name.as_ref(), |answer| answer.len() == 1, scan)?[0];
        if answer != 1 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives a notice of the default masks that apply, or a warning of those that an old run goes on without.
pub(super) fn report(source: &Source, context: &Context<'_>) {
    let Some(first) = source.shards.iter().position(|shard| shard.count > 0 && !shard.is_excluded) else {
        return;
    };
    let (path, applied) = (&source.shards[first], source.default_masks().without(DefaultMasks::LABELS));
    if !applied.is_empty() && source.has_mask {
        tracing::info!("{path}: training only on the tokens marked in {applied}; set mask to change that");
    } else if context.applies_only_labels && context.options.mask.is_empty() {
        // Masks that cannot be read are no reason to stop a run that does not use them.
        if let Ok(Some(ignored)) = ignored_masks(source, first, context) {
            let message = format!(
                "{path}: this run began without applying {ignored}, and goes on without, so it trains on tokens that \
                 are masked there; a new run applies it, and mask = \"none\" or \"labels\" silences this warning"
            );
            context.warn("mask-ignored", message);
        }
    }
}

/// The masks that a new run would also apply to one shard, if they make a difference.
fn ignored_masks(source: &Source, shard: usize, context: &Context<'_>) -> Result<Option<DefaultMasks>> {
    if !source.specs[shard].format.has_columns() && !source.shards[shard].name.contains("token_ids") {
        return Ok(None);
    }
    // This second look at the files must not repeat or add any warning.
    let mut store = context.store.clone();
    store.warnings = Default::default();
    let mut listed = ListedSource::new(context.options, &SavedSource::default(), &store)?;
    let Some(at) = listed.shards.iter().position(|pending| pending.info.name == source.shards[shard].name)
    else {
        return Ok(None);
    };
    let (info, spec) = listed.shards.swap_remove(at).describe(&listed.context)?;
    let ignored = spec.default_masks.without(DefaultMasks::LABELS);
    if ignored != DefaultMasks::ATTENTION {
        return Ok((!ignored.is_empty()).then_some(ignored));
    }
    let len = spec.count.min(COMPARED) as usize;
    let (mut as_now, mut as_new) = (vec![0; len], vec![0; len]);
    source.flag_reader(shard)?(0, &mut as_now)?;
    Source::join(vec![info], vec![spec], Default::default(), context.store)?.flag_reader(0)?(0, &mut as_new)?;
    Ok((as_now != as_new).then_some(ignored))
}
