//! The candle adapter, and the GPT example as a real process.

mod attention;
mod example;
mod file;
#[path = "../../examples/gpt/generate.rs"]
mod generate;
mod sampling;
mod tensors;
