//! What a tokenizer's files say about chats.

use std::collections::BTreeMap;

use super::Tokenizer;
use crate::error::Result;

/// The source of a model's templates.
pub(crate) struct ChatTemplates {
    pub default: String,
    /// For records with tools, if it has another for those.
    pub tool_use: Option<String>,
}

impl Tokenizer {
    /// Its templates, from where `transformers` takes them. For a model on the hub this may download files.
    pub(crate) fn chat_templates(&self) -> Result<Option<ChatTemplates>> {
        if let Some(default) = self.text_beside("chat_template.jinja")? {
            let tool_use = self.text_beside("additional_chat_templates/tool_use.jinja")?;
            return Ok(Some(ChatTemplates { default, tool_use }));
        }
        let own = &self.loaded.chat_template;
        let named =
            |name: &str| own.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str();
        let tool_use = named("tool_use").map(String::from);
        Ok(own
            .as_str()
            .or(named("default"))
            .map(|default| ChatTemplates { default: default.into(), tool_use }))
    }

    #[cfg(feature = "tokenizers")]
    fn text_beside(&self, name: &'static str) -> Result<Option<String>> {
        let Some(path) = &self.loaded.local_path else { return Ok(None) };
        let bytes =
            super::file::read_beside(self.name(), path, name).map_err(|problem| self.error(problem))?;
        bytes
            .map(String::from_utf8)
            .transpose()
            .map_err(|_| self.error(format!("its {name} is not UTF-8; save it so")))
    }

    #[cfg(not(feature = "tokenizers"))]
    fn text_beside(&self, _: &str) -> Result<Option<String>> {
        let _ = &self.loaded.local_path;
        Ok(None)
    }

    /// `bos_token` and its kin, for a template. Some settings leave `eos_token` to a class in `transformers`.
    pub(crate) fn token_variables(&self) -> BTreeMap<String, String> {
        let end = self.eos_id().and_then(|id| self.loaded.added.get(&id));
        let end = end.map(|token| ("eos_token".to_owned(), token.text.clone()));
        end.into_iter().chain(self.loaded.token_variables.clone()).collect()
    }
}
