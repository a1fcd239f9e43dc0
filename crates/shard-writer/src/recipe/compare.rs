//! Compares two recipes, or a recipe with a dataset, and names each difference.

use std::collections::BTreeMap;

use shard_reader::manifest::Manifest;

use super::{MAX_ROW_LEN, Recipe};
use crate::options::BuildOptions;
use crate::spelling::Spelling;

/// Stands for the way in which input is cut into chunks, which the journal's positions depend on. Raising it
/// makes stopped builds start anew. It has the form of a version because the first release stored its own.
const CHUNKING_VERSION: &str = "0.1.0";

/// One thing that shapes the output.
struct Setting {
    name: String,
    compared: String,
    shown: String,
}

impl Setting {
    fn new(name: impl ToString, value: impl ToString) -> Self {
        Self { name: name.to_string(), compared: value.to_string(), shown: value.to_string() }
    }
}

impl Recipe {
    /// What keeps this recipe's shards from being appended to a dataset.
    pub fn differences_from(&self, dataset: &Manifest, spelling: Spelling) -> Vec<String> {
        // A dataset in which only some shards have a mask was built with an optional one, and takes either.
        let has_mask = |mask: bool| dataset.shards.iter().any(|shard| shard.mask.is_some() == mask);
        let masked = (has_mask(true) != has_mask(false)).then(|| has_mask(true));
        let new = dataset_settings(&self.manifest(), self.mask_presence(), spelling);
        differences(dataset_settings(dataset, masked, spelling), new, "in the dataset", "now")
    }

    /// What makes this recipe's bytes differ from another's, each as "NAME is OLD `there` and NEW `here`".
    ///
    /// It leaves out `added_tokens`, which matter only if a text holds one.
    pub fn differences(&self, other: &Self, there: &str, here: &str, spelling: Spelling) -> Vec<String> {
        differences(other.settings(spelling), self.settings(spelling), there, here)
    }

    /// Whether every shard has a mask or none has. `None` if that depends on the shard.
    fn mask_presence(&self) -> Option<bool> {
        (!self.mask_is_optional).then_some(self.masked)
    }

    fn settings(&self, spelling: Spelling) -> Vec<Setting> {
        // No limit is stored as `u64::MAX`, rounded down to whole rows.
        let limit = |tokens: u64| or_none(Some(tokens).filter(|&tokens| tokens < u64::MAX - MAX_ROW_LEN));
        let mut settings = dataset_settings(&self.manifest(), self.mask_presence(), spelling);
        settings.push(Setting::new(spelling.name("eos_count"), self.after.len()));
        settings.push(Setting::new(spelling.name("shard_tokens"), limit(self.shard_tokens)));
        settings.push(Setting::new(spelling.name("token_limit"), limit(self.token_limit)));
        // A journal lacks the options that its release did not have, which is to say that they had their defaults.
        let mut reading = reading_options(&BuildOptions::default());
        reading.extend(self.reading.clone());
        settings.extend(reading.iter().map(|(key, value)| match key.strip_prefix("--") {
            Some(option) => Setting::new(spelling.name(&option.replace('-', "_")), value),
            None => Setting::new(key, value),
        }));
        settings
    }
}

/// The options that act before tokens are shaped. Journals store these keys, so they keep the form of flags.
pub(super) fn reading_options(options: &BuildOptions) -> BTreeMap<String, String> {
    let source = &options.source;
    let settings = [
        ("--column", or_none(options.column.as_ref())),
        ("--keep", format!("{:?}", options.keep)),
        ("--train-on", or_none(options.chat.as_ref().map(|chat| chat.train_on))),
        ("--split", options.split.to_string()),
        ("--strip", options.strip.to_string()),
        ("--special-tokens", options.special_tokens.unwrap_or_default().to_string()),
        ("--input-format", or_none(options.input_format)),
        ("--mask", format!("{:?}", source.mask)),
        ("--range", source.range.to_string()),
        ("--exclude", format!("{:?}", source.exclude)),
        ("tokenfeed's version", CHUNKING_VERSION.to_owned()),
    ];
    settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// What all the shards of one dataset have in common.
fn dataset_settings(manifest: &Manifest, masked: Option<bool>, spelling: Spelling) -> Vec<Setting> {
    let tokenizer = manifest.tokenizer.as_ref();
    let tokenizer_name = tokenizer.map(|id| match id.name == id.digest {
        true => id.name.clone(),
        false => format!("{} ({})", id.name, id.digest),
    });
    let kept = |kept: bool| if kept { "kept" } else { "none" };
    let mut settings = vec![
        Setting {
            name: "the tokenizer".into(),
            compared: or_none(tokenizer.map(|id| &id.digest)),
            shown: or_none(tokenizer_name),
        },
        Setting::new(format!("the type ({})", spelling.name("out_dtype")), manifest.dtype),
        Setting::new(format!("the row length ({})", spelling.name("row_len")), or_none(manifest.row_len)),
        Setting::new(spelling.name("out_format"), manifest.shard_format),
        Setting::new(spelling.name("eos_id"), or_none(manifest.eos_id)),
        Setting::new(spelling.name("bos_id"), or_none(manifest.bos_id)),
        Setting::new("document structure", kept(manifest.documents.is_some() || manifest.row_len.is_some())),
    ];
    if let Some(chat) = &manifest.chat {
        settings.push(Setting::new("the digest of the chat template", format!("{:016x}", chat.template.0)));
        settings.push(Setting::new(spelling.name("chat_date"), or_none(chat.date.as_ref())));
        let variables: Vec<_> = chat.variables.iter().map(|(key, json)| format!("{key}={json}")).collect();
        settings.push(Setting::new(spelling.name("chat_vars"), format!("[{}]", variables.join(" "))));
    }
    settings.extend(masked.map(|masked| Setting::new("the loss mask", kept(masked))));
    settings
}

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or("none".into(), |value| value.to_string())
}

/// Compares the settings that both sides have.
fn differences(old: Vec<Setting>, new: Vec<Setting>, there: &str, here: &str) -> Vec<String> {
    let difference = |old: Setting| {
        let new = new.iter().find(|new| new.name == old.name && new.compared != old.compared)?;
        Some(format!("{} is {} {there} and {} {here}", old.name, old.shown, new.shown))
    };
    old.into_iter().filter_map(difference).collect()
}
