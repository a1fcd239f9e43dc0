//! The arguments that say which data or run a command is about.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tokenfeed::{Checkpoint, Config, Stream};

use crate::overrides::Overrides;

#[derive(Args)]
pub struct Target {
    /// A .toml config, or one source: a file, folder, glob, Megatron prefix or URL
    #[arg(value_name = "TARGET")]
    pub target: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

impl Target {
    pub fn config(&self) -> Result<Config> {
        let is_config =
            self.target.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let mut config =
            if is_config { Config::load(&self.target)? } else { Config::new(self.target.clone()) };
        self.overrides.apply(&mut config)?;
        config.assume_set_by_keys();
        Ok(config)
    }
}

/// The arguments of `plan`, `explain` and `find`, which answer a question about a run.
#[derive(Args)]
pub struct Query {
    /// Use this checkpoint's history for the steps before it, and TARGET for those after
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Accepted as in dump. A query changes nothing, so it is never needed
    #[arg(long, hide = true)]
    allow_change: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    target: Target,
}

impl Query {
    pub fn has_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub fn stream(&self) -> Result<Stream> {
        let config = self.target.config()?;
        Ok(match &self.checkpoint {
            Some(path) => Stream::resume_with_change(&config, &Checkpoint::load(path)?)?,
            None => Stream::open(&config)?,
        })
    }
}
