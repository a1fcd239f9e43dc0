//! `tokenfeed verify`: reads everything, and names each bad file.

use anyhow::{Result, ensure};
use serde_json::json;
use tokenfeed::data::Report;

use crate::output::{self, complain, count, plain, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, also when there are problems
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let reports = tokenfeed::data::verify(&self.target.config()?)?;
        let problems: Vec<_> = reports.iter().flat_map(|(_, report)| &report.problems).collect();
        let printed = if self.json {
            output::json(&to_json(&reports))
        } else if problems.is_empty() {
            print_totals(&reports)
        } else {
            problems.iter().for_each(|problem| complain("bad", problem));
            Ok(())
        };
        // Checked first, because a closed pipe ends a command with success, and must not hide bad data.
        ensure!(problems.is_empty(), "verify found {} problem(s), listed above", problems.len());
        printed
    }
}

fn print_totals(reports: &[(String, Report)]) -> Result<()> {
    for (name, report) in reports {
        say!("{}: ok, {} tokens in {} shard(s)", plain(name), count(report.tokens), report.shards)?;
    }
    Ok(())
}

fn to_json(reports: &[(String, Report)]) -> serde_json::Value {
    let sources = reports.iter().map(|(name, report)| {
        let problems = report
            .problems
            .iter()
            .map(|problem| json!({ "path": problem.path(), "message": problem.to_string() }));
        json!({
            "name": name,
            "ok": report.problems.is_empty(),
            "shards": report.shards,
            "tokens": report.tokens,
            "problems": problems.collect::<Vec<_>>(),
        })
    });
    let reports = || reports.iter().map(|(_, report)| report);
    json!({
        "ok": reports().all(|report| report.problems.is_empty()),
        "shards": reports().map(|report| report.shards).sum::<usize>(),
        "tokens": reports().map(|report| report.tokens).sum::<u64>(),
        "sources": sources.collect::<Vec<_>>(),
    })
}
