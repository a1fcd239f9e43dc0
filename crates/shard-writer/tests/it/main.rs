//! Builds datasets, and reads them back through `shard_reader` and byte by byte.

#[cfg(feature = "tokenizers")]
mod chats;
#[cfg(feature = "columnar")]
mod columnar;
mod common;
mod conversion;
mod damage;
mod default_masks;
mod doubtful_inputs;
mod existing;
mod format;
mod inputs;
mod origins;
mod parts;
mod reports;
mod resume;
mod shapes;
#[cfg(feature = "tokenizers")]
mod tokenizer_files;
#[cfg(feature = "tokenizers")]
mod tokenizers;
