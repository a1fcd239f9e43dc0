//! `tokenfeed explain`: the files, offsets, documents and text of a step.

mod text;

use anyhow::Result;
use serde_json::json;
use text::RowText;
use tokenfeed::build::Tokenizer;
use tokenfeed::redact_urls;
use tokenfeed::report::Row;

use crate::flags;
use crate::output::{count, escaped, or_dash, say, table};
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
        let stream = self.query.stream()?;
        let mut rows = stream.explain(self.step)?;
        let mut texts = Vec::new();
        if let Some(tokenizer) = self.tokenizer.as_deref().map(Tokenizer::load).transpose()? {
            stream.check_tokenizer(tokenizer.name(), tokenizer.digest());
            texts = rows.iter().map(|row| RowText::of(row, &tokenizer)).collect::<Result<_>>()?;
        }
        if !self.query.json {
            print_table(&rows)?;
            return print_texts(&rows, &texts);
        }
        // Only the names can hold a secret. The texts have to stay as they are, with any URLs in them.
        rows.iter_mut().for_each(|row| row.source = row.source.as_deref().map(redact_urls));
        let mut answer = json!({ "step": self.step, "rows": rows });
        for (i, text) in texts.iter().enumerate() {
            answer["rows"][i]["text"] = json!(text.as_ref().map(|text| &text.text));
            answer["rows"][i]["parts"] = json!(text.as_ref().map(|text| &text.parts));
        }
        Ok(say!("{answer:#}")?)
    }
}

fn print_table(rows: &[Row]) -> Result<()> {
    let has_mask = rows.iter().any(|row| !row.masked.is_empty());
    let cells = rows.iter().enumerate().map(|(i, row)| {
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

/// The marks stand in the margin, where no text can imitate them.
fn print_texts(rows: &[Row], texts: &[Option<RowText>]) -> Result<()> {
    for (i, (row, text)) in rows.iter().zip(texts).enumerate() {
        let Some(text) = text else { continue };
        say!("\nrow {i}:")?;
        let (mut documents, has_mask) = (row.documents.iter(), !row.masked.is_empty());
        for part in &text.parts {
            if let Some(document) = part.starts_document.then(|| documents.next()).flatten() {
                say!("  document {}", or_dash(document.document))?;
            }
            let margin = match (has_mask, part.masked) {
                (false, _) => "",
                (true, false) => "trained ",
                (true, true) => "masked  ",
            };
            for line in part.text.lines() {
                say!("  {margin}| {}", escaped(&line.replace('\t', "    ")))?;
            }
        }
    }
    Ok(())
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
