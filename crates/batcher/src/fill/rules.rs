//! Which tokens are valid, and what stands for padding, in the type that a batch holds.

use crate::element::Element;
use crate::error::{Error, Result};
use crate::settings::ResolvedSettings;

/// The settings that decide the value of each id and target, converted to the element type `T`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenRules<T> {
    pub pad_id: T,
    pub ignore_index: T,
    /// Every token must be below this: `vocab_size`, or the limit of `T` if that is lower.
    pub token_limit: u64,
    pub mask_across_documents: bool,
    vocab_size: Option<u64>,
}

impl<T: Element> TokenRules<T> {
    /// Fails if `pad_id` or `ignore_index` does not fit `T`.
    pub fn new(settings: &ResolvedSettings) -> Result<Self> {
        Ok(Self {
            pad_id: convert("pad_id", settings.stream.pad_id as i64)?,
            ignore_index: convert("ignore_index", settings.stream.ignore_index.value::<T>())?,
            token_limit: settings.vocab_size.unwrap_or(u64::MAX).min(T::TOKEN_LIMIT),
            mask_across_documents: settings.stream.mask_across_documents,
            vocab_size: settings.vocab_size,
        })
    }

    #[cfg(test)]
    pub(super) fn for_test(pad_id: T, ignore_index: T) -> Self {
        Self {
            pad_id,
            ignore_index,
            token_limit: T::TOKEN_LIMIT,
            mask_across_documents: false,
            vocab_size: None,
        }
    }

    /// A special token such as `eos_id` as a `T`, or `None` if no valid token can equal it.
    pub(super) fn special_token(&self, id: u64) -> Option<T> {
        (id < self.token_limit).then(|| T::wrap(id))
    }

    /// Says why `token` is not valid, and what to do about it.
    #[cold]
    pub(super) fn problem_with(&self, token: i64) -> String {
        if token < 0 {
            "is negative, and only -100 stands for padding; check dtype, or regenerate the file".to_owned()
        } else if let Some(size) = self.vocab_size.filter(|&size| token as u64 >= size) {
            format!("is outside vocab_size {size}; check dtype and the tokenizer, or raise vocab_size")
        } else {
            let wider = if T::NAME == "i64" { "" } else { ", or use i64 output" };
            format!("does not fit the output type {}; check dtype{wider}", T::NAME)
        }
    }
}

fn convert<T: Element>(setting: &str, value: i64) -> Result<T> {
    let converted = T::wrap(value as u64);
    if converted.into() == value {
        return Ok(converted);
    }
    let problem = format!("is {value}, which does not fit the output type {}; change one of them", T::NAME);
    Err(Error::setting(setting, problem))
}
