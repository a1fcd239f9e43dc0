//! The loaders' settings: one source, of which `holdout` keeps back the last twentieth.

use std::fs;
use std::io;
use std::path::Path;

use tokenfeed::{BoxError, Config, Input, Split};

use crate::args::Args;

/// Tokens are bytes, and this one ends a document.
pub const END: u32 = 256;
pub const VOCAB: usize = 257;

/// For training, and for evaluation.
pub fn configs(args: &Args) -> Result<(Config, Config), BoxError> {
    let docs = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs"));
    let input: Input = match (&args.data, args.text.as_deref().unwrap_or(docs)) {
        (Some(shards), _) => shards.clone().into(),
        (None, text) => tokenize(text).map_err(|cause| format!("{}: {cause}", text.display()))?.into(),
    };
    let config = Config::builder()
        .path(input)
        .holdout("5%".parse()?)
        .seq_len(args.seq_len)
        .batch_size(args.batch_size)
        .max_tokens(args.steps * (args.batch_size * args.seq_len) as u64)
        .vocab_size(VOCAB as u64)
        .seed(args.seed)
        .workers(args.workers);
    Ok((config.clone().build(), config.split(Split::Validation).build()))
}

/// Each paragraph of a file, or of the files directly in a folder, is a document.
fn tokenize(path: &Path) -> io::Result<Vec<u16>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
        files.sort();
    }
    let mut tokens = Vec::new();
    for file in files.iter().filter(|file| !file.is_dir()) {
        // Pictures and the like may lie among the texts.
        let Ok(text) = String::from_utf8(fs::read(file)?) else { continue };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for paragraph in text.split("\n\n").map(str::trim).filter(|paragraph| !paragraph.is_empty()) {
            tokens.extend(paragraph.bytes().map(u16::from).chain([END as u16]));
        }
    }
    if tokens.is_empty() {
        return Err(io::Error::other("holds no UTF-8 text; give --text a file or folder that does"));
    }
    Ok(tokens)
}
