//! `tokenfeed cat`: the stored tokens of a source, or of one document.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use serde::Serialize;
use tokenfeed::data::{Corpus, StoredDocument};
use tokenfeed::text;

use crate::flags;
use crate::output::{self, escaped, say};
use crate::target::Target;

/// Tokens that are read and printed at a time.
const CHUNK: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// Which source to print, where the config has several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Print only this document, numbered as explain does
    #[arg(long, value_name = "N", value_parser = flags::count)]
    document: Option<u64>,
    /// Print that document's text
    #[arg(long, requires = "document")]
    text: bool,
    /// Print that document as JSON, with its origin
    #[arg(long, requires = "document")]
    json: bool,
    #[command(flatten)]
    tokenizer: flags::TokenizerFlag,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    document: StoredDocument,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut config = self.target.config()?;
        let names: Vec<_> = config.sources.iter().map(|source| source.resolved_name().to_owned()).collect();
        let chosen = names.iter().position(|name| Some(name) == self.source.as_ref());
        if let Some(index) = chosen {
            config.sources = vec![config.sources.swap_remove(index)];
        } else if self.source.is_some() || names.len() > 1 {
            bail!("cat prints one source; pick one of {names:?} with --source");
        }
        Corpus::open_all(&config)?.iter().try_for_each(|corpus| match self.document {
            Some(number) => self.print_document(corpus, number),
            None => print_source(corpus),
        })
    }

    fn print_document(&self, corpus: &Corpus, number: u64) -> Result<()> {
        let document = corpus.document(number)?;
        let decode = || {
            let warn = |_, message| tracing::warn!("{message}");
            let tokenizer =
                text::tokenizer_of(&[(corpus.name(), corpus.source())], self.tokenizer.load()?, &warn)?;
            text::decode(&text::required(tokenizer)?, &document.tokens)
        };
        match self.text.then(decode).transpose()? {
            text if self.json => output::json_with_texts(&Answer { document, text }),
            // A file or a pipe gets the exact text. A terminal must not take any of it for a command.
            Some(text) if io::stdout().is_terminal() => {
                let shown = |line: &str| line.split('\t').map(escaped).collect::<Vec<_>>().join("\t");
                Ok(text.lines().try_for_each(|line| say!("{}", shown(line)))?)
            }
            Some(text) => Ok(io::stdout().write_all(text.as_bytes())?),
            None => Ok(print_tokens(&document.tokens)?),
        }
    }
}

fn print_source(corpus: &Corpus) -> Result<()> {
    let mut tokens = Vec::new();
    for start in corpus.tokens().step_by(CHUNK) {
        tokens.resize(CHUNK.min((corpus.tokens().end - start) as usize), 0);
        corpus.source().read(start, &mut tokens)?;
        corpus.check_unchanged(start..start + tokens.len() as u64)?;
        print_tokens(&tokens)?;
    }
    Ok(())
}

fn print_tokens(tokens: &[i64]) -> io::Result<()> {
    let (mut text, mut digits) = (Vec::with_capacity(tokens.len() * 8), itoa::Buffer::new());
    for &token in tokens {
        text.extend(digits.format(token).bytes());
        text.push(b'\n');
    }
    io::stdout().write_all(&text)
}
