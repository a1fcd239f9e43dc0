//! `tokenfeed find`: the steps that train on a token. It is the reverse of `explain`.

use anyhow::Result;
use serde_json::json;
use tokenfeed::report::SkippedRow;

use crate::flags;
use crate::output::{self, plain, say, table};
use crate::target::Query;

#[derive(clap::Args)]
pub struct Args {
    /// The shard's file name
    #[arg(long, value_name = "NAME")]
    shard: String,
    /// How many tokens into the shard the token lies
    #[arg(long, value_name = "N", value_parser = flags::count)]
    offset: u64,
    #[command(flatten)]
    query: Query,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let stream = self.query.stream()?;
        let (hits, skipped) =
            (stream.find(&self.shard, self.offset)?, stream.find_skipped(&self.shard, self.offset)?);
        if self.query.json {
            return output::json(&json!({ "hits": hits, "skipped": skipped }));
        }
        if !hits.is_empty() {
            let rows = hits.into_iter().map(|hit| {
                let [epoch, update, step, rank, row] =
                    [hit.epoch, hit.update, hit.step, hit.rank, hit.row].map(|number| number.to_string());
                [hit.source, epoch, update, step, rank, row]
            });
            table(["source", ">epoch", ">update", ">step", ">rank", ">row"], rows)?;
        } else if skipped.is_empty() {
            say!(
                "No step holds that token: it is outside the range, dropped, banned, or after the run's end."
            )?;
        }
        for SkippedRow { source, epoch, position, .. } in skipped {
            say!("skipped, and not trained on: position {position}, in epoch {epoch} of {}", plain(&source))?;
        }
        Ok(())
    }
}
