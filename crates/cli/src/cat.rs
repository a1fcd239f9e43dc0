//! `tokenfeed cat`: a source's stored tokens as text.

use std::io::{self, Write};

use anyhow::{Result, bail};
use tokenfeed::data::Corpus;

use crate::target::Target;

/// Tokens that are read and printed at a time.
const CHUNK: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// Which source to print, where the config has several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    target: Target,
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
        let (mut tokens, mut text, mut digits) = (Vec::new(), Vec::new(), itoa::Buffer::new());
        for corpus in Corpus::open_all(&config)? {
            for start in corpus.tokens().step_by(CHUNK) {
                tokens.resize(CHUNK.min((corpus.tokens().end - start) as usize), 0);
                corpus.source().read(start, &mut tokens)?;
                corpus.check_unchanged(start..start + tokens.len() as u64)?;
                text.clear();
                for &token in &tokens {
                    text.extend(digits.format(token).bytes());
                    text.push(b'\n');
                }
                io::stdout().write_all(&text)?;
            }
        }
        Ok(())
    }
}
