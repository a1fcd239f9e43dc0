//! `tokenfeed verify`: reads everything, and names each bad file.

use anyhow::{Result, ensure};

use crate::output::{complain, count, plain, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let reports = tokenfeed::data::verify(&self.target.config()?)?;
        let problems: Vec<_> = reports.iter().flat_map(|(_, report)| &report.problems).collect();
        problems.iter().for_each(|problem| complain("bad", problem));
        ensure!(problems.is_empty(), "verify found {} problem(s), listed above", problems.len());
        for (name, report) in &reports {
            say!("{}: ok, {} tokens in {} shard(s)", plain(name), count(report.tokens), report.shards)?;
        }
        Ok(())
    }
}
