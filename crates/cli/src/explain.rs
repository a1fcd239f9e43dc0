//! `tokenfeed explain`: the files, offsets, documents and text of a step.

use anyhow::Result;
use serde::Serialize;
use tokenfeed::redact_urls;
use tokenfeed::report::Row;
use tokenfeed::text::{self, ExplainedRow};

use crate::flags;
use crate::output::{self, count, describe_origin, or_dash, say, table};
use crate::target::Query;

/// A row with more documents than this shows only their number, the first and the last.
const MAX_LISTED_DOCUMENTS: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    /// The step, from 0
    #[arg(long, value_name = "N", value_parser = flags::count, required_unless_present = "update")]
    step: Option<u64>,
    /// In place of --step: all the steps of this optimizer update, from 0
    #[arg(long, value_name = "N", value_parser = flags::count, conflicts_with = "step")]
    update: Option<u64>,
    /// Show the rows of every rank
    #[arg(long)]
    all_ranks: bool,
    #[command(flatten)]
    tokenizer: flags::TokenizerFlag,
    #[command(flatten)]
    query: Query,
}

#[derive(Serialize)]
struct Answer<'a> {
    /// The first, if there are several.
    step: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    update: Option<u64>,
    rows: &'a [ExplainedRow],
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (stream, step) = (self.query.stream()?, self.step.unwrap_or(0));
        let steps =
            self.update.map_or(Ok(step..step.saturating_add(1)), |update| stream.steps_of_update(update))?;
        let rows = stream.explain_steps(steps.clone(), self.all_ranks)?;
        let mut rows = text::explain(&stream, rows, self.tokenizer.name.as_deref())?;
        if self.query.json {
            rows.iter_mut().for_each(|row| row.row.source = row.row.source.as_deref().map(redact_urls));
            return output::json_with_texts(&Answer { step: steps.start, update: self.update, rows: &rows });
        }
        for (number, batch) in
            rows.chunk_by(|a, b| (a.row.step, a.row.rank) == (b.row.step, b.row.rank)).enumerate()
        {
            if self.update.is_some() || self.all_ranks {
                let Row { step, rank, .. } = batch[0].row;
                say!("{}step {step}, rank {rank}", if number > 0 { "\n" } else { "" })?;
            }
            print_table(batch)?;
            batch.iter().enumerate().try_for_each(print_documents)?;
        }
        Ok(())
    }
}

fn print_table(batch: &[ExplainedRow]) -> Result<()> {
    let rows = batch.iter().map(|explained| &explained.row);
    let has_mask = rows.clone().any(|row| !row.masked.is_empty());
    let cells = rows.enumerate().map(|(i, row)| {
        let masked: usize = row.masked.iter().map(|span| span.tokens).sum();
        [
            i.to_string(),
            row.source.clone().unwrap_or("(padding)".into()),
            or_dash(row.epoch),
            or_dash(row.shard.as_ref()),
            or_dash(row.offset.map(count)),
            list_documents(row),
            if has_mask { count(masked as u64) } else { String::new() },
        ]
    });
    let masked = if has_mask { ">masked tokens" } else { "" };
    Ok(table([">row", "source", ">epoch", "shard", ">offset", "documents", masked], cells)?)
}

/// Prints the origin and the text of each document in a row, as far as they are known.
fn print_documents((number, ExplainedRow { row, parts, .. }): (usize, &ExplainedRow)) -> Result<()> {
    let headings = row.documents.iter().map(|part| (or_dash(part.document), describe_origin(&part.origin)));
    if parts.is_none() && headings.clone().all(|(_, origin)| origin.is_empty()) {
        return Ok(());
    }
    say!("\nrow {number}:")?;
    let mut headings = headings.map(|(document, origin)| format!("  document {document}{origin}"));
    for part in parts.iter().flatten() {
        if let Some(heading) = part.starts_document.then(|| headings.next()).flatten() {
            say!("{heading}")?;
        }
        let is_trained = (!row.masked.is_empty()).then_some(!part.masked);
        output::marked_lines(&part.text, is_trained).try_for_each(|line| say!("{line}"))?;
    }
    Ok(headings.try_for_each(|heading| say!("{heading}"))?)
}

fn list_documents(row: &Row) -> String {
    let numbers: Vec<_> = row.documents.iter().map(|part| or_dash(part.document)).collect();
    match &numbers[..] {
        _ if row.excluded => "(excluded: padding)".into(),
        [first, .., last] if numbers.len() > MAX_LISTED_DOCUMENTS => {
            format!("{} from {first} to {last}", numbers.len())
        }
        _ => numbers.join(" "),
    }
}
