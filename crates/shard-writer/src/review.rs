//! The warnings and notices about how a build uses its tokenizer and its masks.

use shard_reader::internal::DefaultMasks;

use crate::chat::Chat;
use crate::counts::{Counts, Findings};
use crate::error::{Result, list};
use crate::options::{BuildOptions, SpecialTokens};
use crate::recipe::Recipe;
use crate::report::Events;
use crate::spelling::Spelling;
use crate::tokenizer::Tokenizer;

/// Warns of what is doubtful in the files of a tokenizer that is about to encode text.
pub(crate) fn tokenizer_files(
    tokenizer: &Tokenizer,
    recipe: &Recipe,
    options: &BuildOptions,
    events: &mut Events<'_>,
) -> Result<()> {
    let (name, spelling) = (tokenizer.name(), options.spelling);
    events.give(tokenizer.download_warnings().to_vec())?;
    if let (Some(doubt), None, Some(&id)) =
        (tokenizer.doubt_about_end(), options.eos_id, recipe.after.first())
    {
        let (used, option) = (tokenizer.describe(id), spelling.name("eos_id"));
        events.warn("end-token", || {
            format!("tokenizer {name}: {doubt}; documents end with {used}, unless {option} names another")
        })?;
    }
    let mut doubts = tokenizer.doubts().to_vec();
    if tokenizer.wants_special_tokens_as_text() && options.special_tokens.is_none() {
        let option = spelling.set("special_tokens", "text");
        doubts.push(format!("its settings have split_special_tokens, which counts only with {option}"));
    }
    if !doubts.is_empty() {
        let doubts = list(doubts);
        events.warn("tokenizer-settings", || {
            format!("tokenizer {name}: {doubts}; check that the model expects these ids")
        })?;
    }
    if options.bos_token.as_deref() == Some("auto") && recipe.before.is_empty() {
        events
            .note(format!("tokenizer {name} puts no token before a text, so documents get no start token"))?;
    }
    Ok(())
}

/// Warns of a template after whose last turn the model learns no way to stop.
pub(crate) fn chat_template(chat: &Chat, options: &BuildOptions, events: &mut Events<'_>) -> Result<()> {
    if !chat.leaves_last_turn_open() || options.eos_id.is_some() {
        return Ok(());
    }
    events.warn("no-stop-token", || {
        format!(
            "the chat template prints no token after the last answer, so that turn does not teach the model to stop; \
             name a token to add with {}",
            options.spelling.name("eos_id")
        )
    })
}

/// Warns of what the input has shown so far. It is called for each chunk, so that a long build warns early.
pub(crate) fn findings(
    findings: Findings,
    tokenizer: &Tokenizer,
    recipe: &Recipe,
    options: &BuildOptions,
    events: &mut Events<'_>,
) -> Result<()> {
    let (spelling, start) = (options.spelling, tokenizer.start_tokens());
    if findings.lacks_start && !start.is_empty() && recipe.before.is_empty() && options.bos_token.is_none() {
        events.warn("start-token", || {
            format!(
                "tokenizer {} puts the start token {} before a text, but these documents get none; pass {} to add \
                 it, or {} to go without",
                tokenizer.name(),
                list(start.iter().map(|&id| tokenizer.describe(id))),
                spelling.set("bos_id", "auto"),
                spelling.set("bos_id", "none")
            )
        })?;
    }
    let doubled = [
        (recipe.before.first().filter(|_| findings.has_start), "begins", ("bos_id", "none")),
        (recipe.after.first().filter(|_| findings.has_end), "ends", ("eos_count", "0")),
    ];
    let doubled = || doubled.into_iter().filter_map(|(id, verb, fix)| Some((*id?, verb, fix)));
    if doubled().next().is_some() {
        events.warn("doubled-tokens", || {
            let (facts, fixes): (Vec<_>, Vec<_>) = doubled()
                .map(|(id, verb, (option, value))| {
                    (format!("{verb} with {}", tokenizer.describe(id)), spelling.set(option, value))
                })
                .unzip();
            format!(
                "some text already {}, which the build adds again; if all of it does, pass {}",
                facts.join(" and "),
                fixes.join(" and ")
            )
        })?;
    }
    if findings.has_printed_parts {
        events.warn("printed-parts", || {
            "the chat template prints a list of text parts with its brackets and keys, as transformers would; give \
             each message's content as one text"
                .to_owned()
        })?;
    }
    if findings.has_unknown_role {
        events.warn("unknown-role", || {
            "some messages have a role other than system, user, assistant or tool, and are not trained on; if they \
             are answers, give them the role \"assistant\""
                .to_owned()
        })?;
    }
    if findings.has_ignored_mask { ignored_masks(recipe.default_masks, events) } else { Ok(()) }
}

/// Warns that a build which the first release began has tokens that these masks hide.
pub(crate) fn ignored_masks(masks: DefaultMasks, events: &mut Events<'_>) -> Result<()> {
    events.warn("mask-ignored", || {
        format!(
            "an earlier release began this build without applying {}, so tokens that are masked there are trained \
             on; to apply it, build the dataset anew",
            masks.without(DefaultMasks::LABELS)
        )
    })
}

/// Names the masks that apply without having been asked for.
pub(crate) fn default_masks(recipe: &Recipe, spelling: Spelling, events: &mut Events<'_>) -> Result<()> {
    let masks = recipe.default_masks.without(DefaultMasks::LABELS);
    if masks.is_empty() || !recipe.applies_default_masks {
        return Ok(());
    }
    events.note(format!(
        "training only on the tokens marked in {masks}; {} changes that",
        spelling.name("mask")
    ))
}

/// Counts the special tokens that the whole text spelt out.
pub(crate) fn special_tokens(counts: Counts, options: &BuildOptions, events: &mut Events<'_>) -> Result<()> {
    let at_least = if counts.targets.is_none() { "at least " } else { "" };
    let (found, became) = match counts.findings.special_tokens {
        0 => return Ok(()),
        1 => ("1 special token".to_owned(), "which became its id"),
        count => (format!("{count} special tokens"), "which became their ids"),
    };
    let fix =
        format!("{} would encode the characters instead", options.spelling.set("special_tokens", "text"));
    match (&options.chat, options.special_tokens) {
        (None, _) => events.note(format!("the text spells out {at_least}{found}, {became}; {fix}")),
        (Some(_), Some(SpecialTokens::Text)) => events.note(format!("the messages spell out {found}, which stayed text")),
        (Some(_), _) => events.warn("special-tokens-in-chat", || {
            format!("the messages spell out {found}, {became}, so a message can end its turn or forge another; {fix}")
        }),
    }
}
