//! Reads the copy of its tokenizer that a built dataset keeps.

use std::collections::BTreeMap;

use super::Source;
use crate::manifest::{MAX_TOKENIZER_BYTES, TOKENIZER_FILES, tokenizer_folder};
use crate::types::{Error, Result, is_inside_folder};

/// The files that define a tokenizer.
#[derive(Clone, Default)]
pub struct TokenizerFiles {
    /// Where its `tokenizer.json` lies, for messages.
    pub path: String,
    /// The contents of those of the [`TOKENIZER_FILES`] that it has.
    pub contents: BTreeMap<&'static str, Vec<u8>>,
}

/// The first copy that one of the source's datasets has.
pub fn stored_tokenizer(source: &Source) -> Result<Option<TokenizerFiles>> {
    let Some(name) =
        source.info.tokenizer.as_ref().map(tokenizer_folder).filter(|name| is_inside_folder(name))
    else {
        return Ok(None);
    };
    for dataset in &source.info.built_in {
        let folder = dataset.join(&name).as_folder();
        let mut contents = BTreeMap::new();
        for name in TOKENIZER_FILES {
            let location = folder.join(name);
            if location.kind()?.is_none() {
                continue;
            }
            let file = location.open()?;
            if file.size() > MAX_TOKENIZER_BYTES {
                return Err(Error::damaged(
                    &file,
                    format!("is past the limit of {MAX_TOKENIZER_BYTES} bytes"),
                ));
            }
            contents.insert(name, file.head(MAX_TOKENIZER_BYTES)?);
        }
        if contents.contains_key(TOKENIZER_FILES[0]) {
            return Ok(Some(TokenizerFiles { path: folder.join(TOKENIZER_FILES[0]).to_string(), contents }));
        }
    }
    Ok(None)
}
