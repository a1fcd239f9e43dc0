//! The files that `transformers` reads beside a `tokenizer.json`. They name special tokens, and may add tokens.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use shard_reader::internal::{TokenizerFiles, json_lines};
use shard_reader::manifest::TOKENIZER_FILES;

use super::vocabulary::AddedToken;

pub(super) const CONFIG: &str = TOKENIZER_FILES[1];
/// Older models have these two. `transformers` reads them only if the config has no `added_tokens_decoder`.
pub(super) const SPECIAL_TOKENS_MAP: &str = TOKENIZER_FILES[2];
const ADDED_TOKENS: &str = TOKENIZER_FILES[3];

/// The order in which `transformers` numbers the special tokens that the vocabulary lacks.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// One file of settings.
#[derive(Default, Deserialize)]
struct File {
    added_tokens_decoder: Option<BTreeMap<String, AddedToken>>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

pub(super) struct Settings {
    config: Map<String, Value>,
    special_tokens_map: Map<String, Value>,
    /// Whether `transformers` would read `special_tokens_map`, and prefer it to `config`.
    prefers_map: bool,
    /// The tokens that are listed with an id, in the order of their ids.
    pub numbered: Vec<AddedToken>,
}

impl Settings {
    /// Each file may be missing, but one that cannot be understood is an error.
    pub fn of(files: &TokenizerFiles) -> Result<Self, String> {
        let config: File = read(files, CONFIG)?;
        let map: File = read(files, SPECIAL_TOKENS_MAP)?;
        let mut settings = Self {
            config: config.fields,
            special_tokens_map: map.fields,
            prefers_map: config.added_tokens_decoder.is_none(),
            numbered: Vec::new(),
        };
        for (file, fields) in [(CONFIG, &settings.config), (SPECIAL_TOKENS_MAP, &settings.special_tokens_map)]
        {
            if let Some(value) =
                fields.get("eos_token").filter(|value| !value.is_null() && token(value).is_none())
            {
                return Err(format!(
                    "the eos_token in its {file} is {value}, not a token's text; correct it"
                ));
            }
        }
        if let Some(decoder) = config.added_tokens_decoder {
            for (id, token) in decoder {
                let id = id.parse().map_err(|_| {
                    format!("its {CONFIG} lists a token under {id:?}, which is not an id; correct it")
                })?;
                settings.numbered.push(AddedToken { id: Some(id), ..token });
            }
        } else {
            let special = settings.special_tokens();
            for (content, id) in read::<BTreeMap<String, u64>>(files, ADDED_TOKENS)? {
                let special = special.iter().any(|token| token.content == content);
                settings.numbered.push(AddedToken {
                    id: Some(id),
                    content,
                    special,
                    ..AddedToken::default()
                });
            }
        }
        settings.numbered.sort_by_key(|token| token.id);
        Ok(settings)
    }

    /// Whether the settings list `added_tokens_decoder`, whose flags replace those in the `tokenizer.json`.
    pub fn has_flags(&self) -> bool {
        !self.prefers_map
    }

    /// A switch in the config, such as `add_bos_token`.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.config.get(key)?.as_bool()
    }

    /// The texts that the config and then the map give for a role such as `eos_token`.
    pub fn named(&self, role: &str) -> Vec<String> {
        let texts =
            [&self.config, &self.special_tokens_map].map(|fields| Some(token(fields.get(role)?)?.content));
        texts.into_iter().flatten().filter(|text| !text.is_empty()).collect()
    }

    /// The text of `bos_token` and its kin, as a chat template knows them.
    pub fn token_variables(&self) -> BTreeMap<String, String> {
        let fields = self.fields();
        let named =
            fields.get("extra_special_tokens").and_then(|tokens| tokens.as_object()).into_iter().flatten();
        let roles =
            fields.iter().map(|(&key, &value)| (key, value)).filter(|(key, _)| key.ends_with("_token"));
        let all = roles.chain(named.map(|(key, value)| (&**key, value)));
        all.filter_map(|(key, value)| Some((key.to_owned(), token(value)?.content))).collect()
    }

    /// A template, a list of named ones, or null.
    pub fn chat_template(&self) -> Value {
        self.config.get("chat_template").cloned().unwrap_or_default()
    }

    /// The fields of both files, as `transformers` merges them.
    fn fields(&self) -> BTreeMap<&str, &Value> {
        let mut fields: BTreeMap<_, _> = self.config.iter().map(|(key, value)| (&**key, value)).collect();
        if self.prefers_map {
            fields.extend(self.special_tokens_map.iter().map(|(key, value)| (&**key, value)));
        }
        fields
    }

    /// Every token that is called special, in the order in which `transformers` adds them.
    pub fn special_tokens(&self) -> Vec<AddedToken> {
        let fields = self.fields();
        let other_roles =
            fields.keys().copied().filter(|key| key.ends_with("_token") && !ROLES.contains(key));
        let mut values: Vec<_> =
            ROLES.into_iter().chain(other_roles).filter_map(|key| fields.get(key).copied()).collect();
        for key in ["extra_special_tokens", "additional_special_tokens"] {
            match fields.get(key) {
                Some(Value::Array(tokens)) => values.extend(tokens),
                Some(Value::Object(tokens)) => values.extend(tokens.values()),
                _ => {}
            }
        }
        values.into_iter().filter_map(token).collect()
    }
}

/// A special token, which is written as its text or as an object with `content`.
fn token(value: &Value) -> Option<AddedToken> {
    let token = match value {
        Value::String(content) => AddedToken { content: content.clone(), ..AddedToken::default() },
        Value::Object(_) => AddedToken::deserialize(value).ok()?,
        _ => return None,
    };
    Some(AddedToken { id: None, special: true, ..token })
}

/// Python writes these files, so they may hold `Infinity`.
fn read<T: DeserializeOwned + Default>(files: &TokenizerFiles, name: &str) -> Result<T, String> {
    let Some(bytes) = files.contents.get(name) else { return Ok(T::default()) };
    let path = Path::new(&files.path).with_file_name(name);
    let mut last_error = None;
    let parsed = json_lines::parse(bytes, |json| {
        serde_json::from_slice(json).inspect_err(|error| last_error = Some(error.to_string()))
    });
    parsed.map_err(|_| {
        let cause = last_error.unwrap_or_default();
        format!("{} cannot be parsed ({cause}); correct it, or download it again", path.display())
    })
}
