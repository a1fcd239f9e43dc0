//! `tokenfeed plan`: what a run will take from each source.

mod chart;
mod marks;

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokenfeed::paths;
use tokenfeed::report::Plan;

use crate::output::{self, complain, count, or_dash, rounded, say, table};
use crate::target::Query;

/// For up to about four epochs, repeated data is nearly as good as new data. Past that we warn.
const MANY_EPOCHS: f64 = 4.0;
/// The length in characters of the bar for a share of 100%.
const BAR_WIDTH: f64 = 30.0;

#[derive(clap::Args)]
pub struct Args {
    /// Also draw the mixture over time into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Read the data, where counting the targets that are trained on takes that
    #[arg(long)]
    scan: bool,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let stream = self.query.stream()?;
        let plan = if self.scan { stream.plan_with_scan() } else { stream.plan() }?;
        if let Some(path) = &self.svg {
            let fix = || format!("{}: cannot write the chart; choose a writable folder", paths::show(path));
            let chart = chart::draw(&plan)?;
            paths::local(path).and_then(|path| std::fs::write(path, chart)).with_context(fix)?;
        }
        if self.query.json {
            output::json(&plan)?;
        } else {
            print_plan(&plan)?;
        }
        for source in plan.sources.iter().filter(|source| source.epochs > MANY_EPOCHS) {
            let repeats = format!("source {:?} repeats {:.2} times", source.name, source.epochs);
            complain(
                "warning",
                format_args!("{repeats}, more than four; lower its weight, give it max_epochs, or add data"),
            );
        }
        Ok(())
    }
}

fn print_plan(plan: &Plan) -> Result<()> {
    let rows = plan.sources.iter().map(|source| {
        let share = source.samples as f64 / plan.samples.max(1) as f64;
        [
            source.name.clone(),
            count(source.samples),
            count(source.tokens),
            or_dash(source.trained_tokens.map(count)),
            format!("{:.3}", source.epochs),
            format!("{:.1}%", 100.0 * share),
            "█".repeat((share * BAR_WIDTH).round() as usize),
        ]
    });
    table(["source", ">samples", ">tokens", ">trained tokens", ">epochs", ">share", ""], rows)?;
    let marks = marks::of(plan);
    if !marks.is_empty() {
        say!()?;
        table([">at token", ""], marks.into_iter().map(|mark| [count(mark.token), mark.text]))?;
    }
    let updates = if plan.updates < plan.steps {
        format!(", which make {} updates", count(plan.updates))
    } else {
        String::new()
    };
    Ok(say!("\n{} tokens in {} steps{updates}", rounded(plan.tokens as f64), count(plan.steps))?)
}
