//! `tokenfeed find`: the steps that train on a token. It is the reverse of `explain`.

use anyhow::Result;
use serde_json::json;

use crate::flags;
use crate::output::{self, say, table};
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
        let hits = self.query.stream()?.find(&self.shard, self.offset)?;
        if self.query.json {
            return output::json(&json!({ "hits": hits }));
        }
        if hits.is_empty() {
            say!("No step holds that token: it is outside the range, dropped, or after the run's end.")?;
            return Ok(());
        }
        let rows = hits.into_iter().map(|hit| {
            let [epoch, step, rank, row] =
                [hit.epoch, hit.step, hit.rank, hit.row].map(|number| number.to_string());
            [hit.source, epoch, step, rank, row]
        });
        Ok(table(["source", ">epoch", ">step", ">rank", ">row"], rows)?)
    }
}
