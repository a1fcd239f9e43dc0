//! `tokenfeed cache`: lists what the cache holds, or prunes it.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use indicatif::{HumanBytes, HumanDuration};
use serde_json::json;
use tokenfeed::cache_inventory::{Inventory, Item, Prune};

use crate::flags;
use crate::output::{self, count, or_dash, plain, say};

#[derive(clap::Args)]
pub struct Args {
    /// The cache's folder [default: ~/.cache/tokenfeed]
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, most recently used first (the default)
    List,
    /// Remove the entries that no run will use again
    Prune {
        /// Also remove decoded shards, least recently used first, until they fit this size, such as 100GiB
        #[arg(long, value_name = "SIZE", value_parser = flags::bytes)]
        decoded_cache_size: Option<u64>,
        /// Remove every entry, and the remote data
        #[arg(long, conflicts_with = "decoded_cache_size")]
        all: bool,
    },
}

impl Args {
    pub fn run(self) -> Result<()> {
        let inventory = Inventory::of(self.cache_dir.as_deref())?;
        let Some(Action::Prune { decoded_cache_size, all }) = self.action else {
            return if self.json { output::json(&to_json(&inventory)) } else { print(&inventory) };
        };
        let removed = inventory.prune(if all {
            Prune::All
        } else {
            decoded_cache_size.map_or(Prune::Stale, Prune::DownTo)
        })?;
        let (entries, bytes) = (removed.len() as u64, removed.iter().sum());
        if self.json {
            return output::json(&json!({ "removed_entries": entries, "removed_bytes": bytes }));
        }
        Ok(say!("removed {} in {}", HumanBytes(bytes), entries_text(entries))?)
    }
}

fn entries_text(entries: u64) -> String {
    format!("{} {}", count(entries), if entries == 1 { "entry" } else { "entries" })
}

fn total<'a>(items: impl IntoIterator<Item = &'a Item>) -> u64 {
    items.into_iter().map(|item| item.bytes).sum()
}

fn print(Inventory { folder, items }: &Inventory) -> Result<()> {
    if !items.is_empty() {
        let row = |item: &Item| {
            let age = format!("{} ago", HumanDuration(item.last_used.elapsed().unwrap_or_default()));
            let size = HumanBytes(item.bytes).to_string();
            [item.kind.clone(), size, item.state.to_string(), age, or_dash(item.origin.as_ref())]
        };
        output::table(["kind", ">size", "state", "last used", "made from"], items.iter().map(row))?;
    }
    let folder = plain(&folder.to_string_lossy());
    say!("{folder}: {} in {}", HumanBytes(total(items)), entries_text(items.len() as u64))?;
    if items.iter().any(|item| item.state.is_stale()) {
        let stale = total(items.iter().filter(|item| item.state.is_stale()));
        say!("`tokenfeed cache prune` would remove {}", HumanBytes(stale))?;
    }
    Ok(())
}

fn to_json(Inventory { folder, items }: &Inventory) -> serde_json::Value {
    let entry = |item: &Item| {
        json!({
            "name": item.name,
            "kind": item.kind,
            "bytes": item.bytes,
            "state": item.state.to_string(),
            "last_used": item.last_used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            "made_from": item.origin,
        })
    };
    json!({
        "cache_dir": folder.to_string_lossy(),
        "bytes": total(items),
        "entries": items.iter().map(entry).collect::<Vec<_>>(),
    })
}
