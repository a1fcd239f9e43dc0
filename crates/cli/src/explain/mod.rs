//! `tokenfeed explain`: the files, offsets, documents and text of a step.

use anyhow::Result;
use serde_json::json;
use tokenfeed::build::Tokenizer;
use tokenfeed::report::Row;

use crate::flags;
use crate::output::{self, count, or_dash, plain, say, table};
use crate::target::Query;

/// A row with more documents than this shows only their number, the first and the last.
const MAX_LISTED_DOCUMENTS: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    /// The step, from 0
    #[arg(long, value_name = "N", value_parser = flags::count)]
    step: u64,
    /// Show each row as text: `bytes`, a tokenizer.json, or a Hugging Face model name
    #[arg(long, value_name = "T")]
    tokenizer: Option<String>,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let rows = self.query.stream()?.explain(self.step)?;
        // One for each row if there is a tokenizer, and otherwise none.
        let texts = match self.tokenizer.as_deref().map(Tokenizer::load).transpose()? {
            Some(tokenizer) => rows.iter().map(|row| text_of(row, &tokenizer)).collect::<Result<_>>()?,
            None => Vec::new(),
        };
        if self.query.json {
            let mut answer = json!({ "step": self.step, "rows": rows });
            for (i, text) in texts.iter().enumerate() {
                answer["rows"][i]["text"] = json!(text);
            }
            return output::json(&answer);
        }

        let cells = rows.iter().enumerate().map(|(i, row)| {
            [
                i.to_string(),
                row.source.clone().unwrap_or("(padding)".into()),
                or_dash(row.epoch),
                or_dash(row.shard.as_ref()),
                or_dash(row.offset.map(count)),
                list_documents(row),
            ]
        });
        table([">row", "source", ">epoch", "shard", ">offset", "documents"], cells)?;
        for (i, text) in texts.iter().enumerate() {
            let Some(text) = text else { continue };
            say!("\nrow {i}:")?;
            text.lines().try_for_each(|line| say!("  | {}", plain(&line.replace('\t', "    "))))?;
        }
        Ok(())
    }
}

/// `None` for a row of padding, or one whose data is gone.
fn text_of(row: &Row, tokenizer: &Tokenizer) -> Result<Option<String>> {
    let Some(tokens) = &row.tokens else { return Ok(None) };
    // This leaves out stored padding, which is negative.
    let ids: Vec<u32> = tokens.iter().filter_map(|&token| token.try_into().ok()).collect();
    Ok(Some(tokenizer.decode(&ids)?))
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
