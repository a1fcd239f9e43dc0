//! `tokenfeed explain` and its reverse, `tokenfeed find`.

use anyhow::Result;
use serde_json::json;
use tokenfeed::build::Tokenizer;
use tokenfeed::report::Row;

use crate::output::{self, count, or_dash, plain, say, table};
use crate::target::Asked;

#[derive(clap::Args)]
pub struct Explain {
    /// The step, from 0
    #[arg(long, value_name = "N")]
    step: u64,
    /// Show each row as text: `bytes`, a tokenizer.json, or a Hugging Face model name
    #[arg(long, value_name = "T")]
    tokenizer: Option<String>,
    #[command(flatten)]
    asked: Asked,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let rows = self.asked.stream()?.explain(self.step)?;
        let tokenizer = self.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
        let text = |row: &Row| {
            let (tokenizer, tokens) = tokenizer.as_ref().zip(row.tokens.as_ref())?;
            // Stored padding is no text.
            Some(
                tokenizer
                    .decode(&tokens.iter().filter_map(|&token| token.try_into().ok()).collect::<Vec<u32>>()),
            )
        };
        let texts = rows.iter().map(|row| text(row).transpose()).collect::<Result<Vec<_>, _>>()?;
        if self.asked.json {
            let mut answer = json!({ "step": self.step, "rows": rows });
            for (i, text) in texts.iter().enumerate().filter(|_| tokenizer.is_some()) {
                answer["rows"][i]["text"] = json!(text);
            }
            return output::json(&answer);
        }

        let cells = rows.iter().enumerate().map(|(i, row)| {
            let documents = match &row.documents[..] {
                _ if row.excluded => "(excluded: padding)".into(),
                [first, .., last] if row.documents.len() > 6 => {
                    format!(
                        "{} from {} to {}",
                        row.documents.len(),
                        or_dash(first.document),
                        or_dash(last.document)
                    )
                }
                few => few.iter().map(|part| or_dash(part.document)).collect::<Vec<_>>().join(" "),
            };
            let source = row.source.clone().unwrap_or("(padding)".into());
            [
                i.to_string(),
                source,
                or_dash(row.epoch),
                or_dash(row.shard.as_ref()),
                or_dash(row.offset.map(count)),
                documents,
            ]
        });
        table([">row", "source", ">epoch", "shard", ">offset", "documents"], cells)?;
        for (i, text) in texts.iter().enumerate().filter_map(|(i, text)| Some((i, text.as_ref()?))) {
            say!("\nrow {i}:")?;
            text.lines().try_for_each(|line| say!("  | {}", plain(&line.replace('\t', "    "))))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Find {
    /// The shard's file name
    #[arg(long, value_name = "NAME")]
    shard: String,
    /// How many tokens into the shard the token lies
    #[arg(long, value_name = "N")]
    offset: u64,
    #[command(flatten)]
    asked: Asked,
}

impl Find {
    pub fn run(self) -> Result<()> {
        let hits = self.asked.stream()?.find(&self.shard, self.offset)?;
        if self.asked.json {
            return output::json(&json!({ "hits": hits }));
        }
        if hits.is_empty() {
            return Ok(say!(
                "No step holds that token: it is outside the range, dropped, or after the run's end."
            )?);
        }
        let cells = hits.into_iter().map(|hit| {
            [
                hit.source,
                hit.epoch.to_string(),
                hit.step.to_string(),
                hit.rank.to_string(),
                hit.row.to_string(),
            ]
        });
        Ok(table(["source", ">epoch", ">step", ">rank", ">row"], cells)?)
    }
}
