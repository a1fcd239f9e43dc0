//! Parses a setting whose value is one word out of a few.

use std::fmt::Display;

use strum::VariantArray;

use super::Result;

/// The variant that displays as `text`, ignoring letter case and surrounding spaces. The error lists the
/// words that are known, and the caller adds the setting's name.
pub fn parse_choice<T: VariantArray + Display + Copy>(text: &str) -> Result<T, String> {
    let found = T::VARIANTS.iter().find(|variant| text.trim().eq_ignore_ascii_case(&variant.to_string()));
    found.copied().ok_or_else(|| {
        let known: Vec<String> = T::VARIANTS.iter().map(T::to_string).collect();
        format!("{text:?} is not known; use one of {}", known.join(", "))
    })
}
