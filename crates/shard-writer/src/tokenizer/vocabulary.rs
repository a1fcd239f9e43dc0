//! The text and id of each token: those of the model, and the added ones, which are matched whole in a text.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The largest id that a vocabulary may hold, since the engine keeps tables by id.
const MAX_ID: u64 = 1 << 24;

/// An added token, as a `tokenizer.json` and its settings write it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct AddedToken {
    pub id: Option<u64>,
    pub content: String,
    #[serde(default)]
    pub single_word: bool,
    #[serde(default)]
    pub lstrip: bool,
    #[serde(default)]
    pub rstrip: bool,
    /// Whether it is matched in the normalized text. Unset, those that are not special are.
    pub normalized: Option<bool>,
    #[serde(default)]
    pub special: bool,
}

impl AddedToken {
    /// The flags that decide where it matches.
    fn matching(&self) -> (bool, bool, bool, Option<bool>) {
        (self.single_word, self.lstrip, self.rstrip, self.normalized)
    }
}

pub(super) struct Vocabulary {
    pub ids: HashMap<String, u32>,
    /// The largest id, plus one.
    pub size: u64,
    pub added: HashMap<u32, AddedToken>,
    /// The added tokens that do not get the id that is written beside them, each with that id.
    pub misnumbered: Vec<(String, u64)>,
    next_id: u32,
}

impl Vocabulary {
    /// Reads the model's vocabulary and the added tokens of a `tokenizer.json`.
    pub fn of(config: &Value) -> Result<Self, String> {
        let in_model: Vec<_> = match &config["model"]["vocab"] {
            Value::Array(scored) => {
                scored.iter().map(|piece| piece[0].as_str()).zip((0..).map(Some)).collect()
            }
            Value::Object(ids) => ids.iter().map(|(text, id)| (Some(&**text), id.as_u64())).collect(),
            _ => Vec::new(),
        };
        let mut vocabulary = Self {
            ids: HashMap::with_capacity(in_model.len()),
            size: 0,
            added: HashMap::new(),
            misnumbered: Vec::new(),
            next_id: in_model.len() as u32,
        };
        for (text, id) in in_model.into_iter().filter_map(|(text, id)| text.zip(id)) {
            vocabulary.make_room(id)?;
            vocabulary.ids.insert(text.to_owned(), id as u32);
        }
        let added = Option::<Vec<AddedToken>>::deserialize(&config["added_tokens"]);
        let mut added =
            added.map_err(|error| format!("its added_tokens cannot be read ({error})"))?.unwrap_or_default();
        added.sort_by_key(|token| token.id);
        for token in added {
            vocabulary.make_room(token.id.unwrap_or(0))?;
            vocabulary.add(token)?;
        }
        if vocabulary.size == 0 { Err("its vocabulary is empty".into()) } else { Ok(vocabulary) }
    }

    /// Adds a token, or gives it new flags. Returns its id if that changes where it matches.
    ///
    /// Like Hugging Face's libraries, it gives a new token the next free id, whatever id is written beside it.
    pub fn add(&mut self, mut token: AddedToken) -> Result<Option<u32>, String> {
        if token.content.is_empty() {
            return Ok(None);
        }
        let id = *self.ids.entry(token.content.clone()).or_insert_with(|| {
            self.next_id += 1;
            self.next_id - 1
        });
        self.make_room(id.into())?;
        if let Some(written) = token.id.replace(id.into()).filter(|&written| written != u64::from(id)) {
            self.misnumbered.push((token.content.clone(), written));
        }
        token.normalized.get_or_insert(!token.special);
        let matching = token.matching();
        let earlier = self.added.insert(id, token);
        Ok(earlier.is_none_or(|earlier| earlier.matching() != matching).then_some(id))
    }

    /// The added token with this text, if there is one.
    pub fn added_token(&self, text: &str) -> Option<&AddedToken> {
        self.added.get(self.ids.get(text)?)
    }

    fn make_room(&mut self, id: u64) -> Result<(), String> {
        if id > MAX_ID {
            return Err(format!("it holds the id {id}, and the limit is {MAX_ID}"));
        }
        self.size = self.size.max(id + 1);
        Ok(())
    }
}
