//! `tokenfeed plan`: what a run will take from each source.

mod chart;

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::output::{self, complain, count, rounded, say, table};
use crate::target::Asked;

/// Past about four passes, repeated data stops being nearly as good as new data.
const MANY_EPOCHS: f64 = 4.0;
const BAR: f64 = 30.0;

#[derive(clap::Args)]
pub struct Args {
    /// Also draw the mixture over time into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    asked: Asked,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let plan = self.asked.stream()?.plan()?;
        if let Some(path) = &self.svg {
            let fix = || format!("{}: cannot write the chart; choose a writable folder", path.display());
            std::fs::write(path, chart::draw(&plan)?).with_context(fix)?;
        }
        if self.asked.json {
            output::json(&plan)?;
        } else {
            let rows = plan.sources.iter().map(|source| {
                let share = source.samples as f64 / plan.samples.max(1) as f64;
                let (epochs, bar) =
                    (format!("{:.3}", source.epochs), "█".repeat((share * BAR).round() as usize));
                [
                    source.name.clone(),
                    count(source.samples),
                    count(source.tokens),
                    epochs,
                    format!("{:.1}%", 100.0 * share),
                    bar,
                ]
            });
            table(["source", ">samples", ">tokens", ">epochs", ">share", ""], rows)?;
            say!("\n{} tokens in {} steps", rounded(plan.tokens as f64), count(plan.steps))?;
        }
        for source in plan.sources.iter().filter(|source| source.epochs > MANY_EPOCHS) {
            let (name, epochs) = (&source.name, source.epochs);
            complain(
                "warning",
                format_args!(
                    "source {name:?} repeats {epochs:.2} times, more than four; lower its weight, or add data"
                ),
            );
        }
        Ok(())
    }
}
