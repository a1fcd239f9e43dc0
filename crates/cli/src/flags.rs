//! Flags and value parsers that several commands share.

use std::num::NonZeroU64;

use clap::builder::{PossibleValuesParser, TypedValueParser};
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
