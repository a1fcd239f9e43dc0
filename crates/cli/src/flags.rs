//! Flags and value parsers that several commands share.

use std::num::NonZeroU64;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokenfeed::build::Tokenizer;
use tokenfeed::typed::OutputDtype;

/// Parses a count as a config file does, so that `1e6` and `1_000_000` work.
pub fn count(text: &str) -> Result<u64, String> {
    tokenfeed::parse_whole_number(text).map_err(|problem| format!("it {problem}"))
}

/// Parses a size as a config file does, such as `20GiB`.
pub fn bytes(text: &str) -> Result<u64, String> {
    tokenfeed::parse_bytes(text).map_err(|problem| format!("it {problem}"))
}

pub fn positive_count(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(count(text)?).ok_or_else(|| "it is 0; give 1 or more".into())
}

#[derive(clap::Args)]
pub struct OutputDtypeFlag {
    /// The type of ids and targets
    #[arg(long, value_name = "TYPE", default_value_t)]
    #[arg(value_parser = PossibleValuesParser::new(OutputDtype::NAMES).try_map(|name| name.parse::<OutputDtype>()))]
    pub output_dtype: OutputDtype,
}

#[derive(clap::Args)]
pub struct TokenizerFlag {
    /// For data that keeps no copy of its tokenizer: bytes, a tokenizer.json, or a Hugging Face model name
    #[arg(id = "tokenizer", long = "tokenizer", value_name = "T")]
    pub name: Option<String>,
}

impl TokenizerFlag {
    pub fn load(&self) -> Result<Option<Tokenizer>, tokenfeed::build::Error> {
        self.name.as_deref().map(Tokenizer::load).transpose()
    }
}
