//! Decides how much of a stopped build to keep, and goes on with one of the first release as that would have.

use std::path::Path;

use shard_reader::internal::MANIFEST;
use shard_reader::manifest::{Manifest, STAGING};

use crate::error::{Error, Result, list};
use crate::input::Feed;
use crate::options::{BuildOptions, Existing};
use crate::publish::Publication;
use crate::recipe::Recipe;
use crate::record::Content;
use crate::report::Events;
use crate::staging::{ResumePoint, StagedBuild, names_in};
use crate::tokenizer::Tokenizer;

/// The tokenizer to go on with. A chunk that is encoded again must give the ids that it gave before, because the
/// finished shards hold its first tokens.
pub(crate) fn tokenizer(
    earlier: Option<&StagedBuild>,
    options: &BuildOptions,
    events: &mut Events<'_>,
) -> Result<Tokenizer> {
    let (tokenizer, spelling) = (options.tokenizer(), options.spelling);
    let corrected = tokenizer.corrected_tokens();
    let is_same_build = |then: &Recipe| {
        Recipe::new(options, &Content::default(), &tokenizer)
            .is_ok_and(|now| now.differences(then, "", "", spelling).is_empty())
    };
    match earlier.filter(|earlier| earlier.shards().next().is_some()).map(|earlier| &earlier.header.recipe) {
        Some(then) if !corrected.is_empty() && then.added_tokens.is_empty() && is_same_build(then) => {
            events.warn("tokenizer-changed", || {
                format!(
                    "this build began before the added tokens {} were matched as in transformers, and goes on as it \
                     began; if the text holds any of them, build the dataset anew",
                    list(corrected.keys().map(|text| format!("{text:?}")))
                )
            })?;
            tokenizer.as_first_release()
        }
        _ => Ok(tokenizer),
    }
}

/// The date that the chats were rendered with in the work that this build goes on with: its own earlier run, the dataset
/// that it appends to, or another of its parts.
pub(crate) fn chat_date(
    earlier: Option<&StagedBuild>,
    recovered: Option<&Publication>,
    out: &Path,
    options: &BuildOptions,
) -> Option<String> {
    let date_of = |recipe: &Recipe| recipe.chat.as_ref()?.date.clone();
    let own = earlier.map(|earlier| &earlier.header).or(recovered.map(|recovered| &recovered.header));
    let of_dataset = || {
        let appends = options.existing == Existing::Append;
        appends.then(|| Manifest::load(&out.join(MANIFEST)).ok())??.chat?.date
    };
    let of_other_part = || {
        let (staging, _) = (out.join(STAGING), options.part?);
        let mut parts = names_in(&staging).ok()?.into_iter().filter(|name| name.starts_with("part-"));
        parts.find_map(|name| date_of(&StagedBuild::read(&staging.join(name)).ok()??.header.recipe))
    };
    own.and_then(|header| date_of(&header.recipe)).or_else(of_dataset).or_else(of_other_part)
}

/// If the first release began this build, the options under which today's readers apply the masks that it did.
pub(crate) fn with_first_masks(
    earlier: Option<&StagedBuild>,
    options: &BuildOptions,
) -> Option<BuildOptions> {
    let then = &earlier.filter(|earlier| earlier.shards().next().is_some())?.header.recipe;
    (!then.applies_default_masks && options.source.mask.is_empty()).then(|| {
        let mut options = options.clone();
        options.source.mask = vec![if then.masked { "labels" } else { "none" }.to_owned()];
        options
    })
}

/// Whether `feed` starts with the files that the `stopped` build read first.
pub(crate) fn began_with(stopped: &StagedBuild, feed: &Feed<'_>) -> bool {
    stopped.shards().next().is_some_and(|first| feed.has_same_files(&first.resume_point.position))
}

/// Whether the `stopped` build read a stream of ids, and stored no mask.
pub(crate) fn was_of_bare_ids(stopped: &StagedBuild) -> bool {
    let recipe = &stopped.header.recipe;
    !recipe.masked
        && recipe.after.is_empty()
        && stopped.shards().all(|shard| shard.resume_point.position.files == 0)
}

/// Gives `staged` the shards of an `earlier` run that are still valid. `feed` is moved to where they end.
pub(crate) fn keep_earlier_work(
    staged: &mut StagedBuild,
    earlier: StagedBuild,
    feed: &mut Feed<'_>,
    out: &Path,
    options: &BuildOptions,
    events: &mut Events<'_>,
) -> Result<()> {
    let (had, now, then) = (earlier.shards().count(), &staged.header.recipe, &earlier.header.recipe);
    let mut differences = now.differences(then, "there", "now", options.spelling);
    if differences.is_empty() && now.added_tokens != then.added_tokens {
        differences.push("the added tokens in the tokenizer's settings have changed".into());
    }
    if !differences.is_empty() && had > 0 && options.existing != Existing::Overwrite {
        // The same command may now choose another end token than the first release did.
        let chosen = then
            .after
            .first()
            .filter(|&id| options.eos_id.is_none() && now.after.first().is_some_and(|new| new != id));
        let with = chosen.map_or(String::new(), |id| {
            format!(", with {},", options.spelling.set("eos_id", &id.to_string()))
        });
        let problem = format!(
            "it holds {had} shards of an unfinished build with other settings: {}; run that as before{with} to \
             go on with it, or delete {} to start anew ({} does so too)",
            differences.join(", "),
            staged.folder.display(),
            options.spelling.set("existing", "overwrite")
        );
        return Err(Error::output(out, problem));
    }
    if differences.is_empty() && earlier.header.listing == staged.header.listing {
        // Without `skip_bad`, work that passed over a bad record has to meet it again.
        let is_allowed = |bad| options.skip_bad || bad == 0;
        let same_files = |inputs: Option<u64>| inputs.is_some() && inputs == feed.identity();
        staged.done = earlier.done.filter(|done| same_files(done.inputs) && is_allowed(done.counts.bad));
        staged.records = earlier.records;
        let is_good = |resume_point: &ResumePoint| {
            feed.has_same_files(&resume_point.position) && is_allowed(resume_point.shaper.counts.bad)
        };
        staged
            .records
            .truncate(staged.records.iter().take_while(|record| is_good(&record.resume_point)).count());
    }
    if let Some(last) = staged.records.last().filter(|_| staged.done.is_none())
        && !feed.seek(&last.resume_point.position, &staged.folder, events)?
    {
        staged.records.clear();
    }
    let kept = staged.shards().count();
    if kept > 0 {
        staged.header.recipe.keep_masks_of(&earlier.header.recipe);
        events.note(format!("going on from an earlier run: {kept} shards are already finished"))?;
    } else if had > 0 {
        events.note(format!("starting anew: the input or settings of {had} earlier shards have changed"))?;
    }
    Ok(())
}
