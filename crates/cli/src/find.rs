//! `tokenfeed find`: the steps that train on a token, a document or a passage. It is the reverse of `explain`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use serde::Serialize;
use tokenfeed::report::{Found, Hit, Match, Origin, SkippedRow};
use tokenfeed::{Stream, redact_urls, text};

use crate::flags;
use crate::output::{self, count, describe_origin, or_dash, plain, say, table};
use crate::target::Query;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("wanted").args(["shard", "document", "text", "queries"]).required(true))]
pub struct Args {
    /// Find one token: its shard's file name
    #[arg(long, value_name = "NAME", requires = "offset")]
    shard: Option<String>,
    /// How many tokens into the shard the token lies
    #[arg(long, value_name = "N", value_parser = flags::count, conflicts_with_all = ["document", "text", "queries"])]
    offset: Option<u64>,
    /// Find a document, numbered as explain does
    #[arg(long, value_name = "N", value_parser = flags::count)]
    document: Option<u64>,
    /// Find a passage of eight words or more; may be repeated
    #[arg(long, value_name = "PASSAGE", allow_hyphen_values = true)]
    text: Vec<String>,
    /// Find each passage in this file: one a line, or the `text` of JSON Lines
    #[arg(long, value_name = "FILE")]
    queries: Option<PathBuf>,
    /// The source of the document, or the only one to search
    #[arg(long, value_name = "NAME", conflicts_with = "shard")]
    source: Option<String>,
    #[command(flatten)]
    tokenizer: flags::TokenizerFlag,
    #[command(flatten)]
    query: Query,
}

/// The rows that hold something, as they are shown.
#[derive(Serialize)]
struct Rows {
    hits: Vec<ShownHit>,
    skipped: Vec<SkippedRow>,
}

#[derive(Serialize)]
struct ShownHit {
    #[serde(flatten)]
    hit: Hit,
    /// Whether it was delivered before the checkpoint, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    seen: Option<bool>,
}

#[derive(Serialize)]
struct ShownMatch {
    query: usize,
    source: String,
    document: Option<u64>,
    #[serde(flatten)]
    origin: Origin,
    shard: String,
    offset: u64,
    #[serde(flatten)]
    rows: Rows,
}

#[derive(Serialize)]
struct Matches {
    matches: Vec<ShownMatch>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let passages =
            self.queries.as_deref().map_or(Ok(self.text.clone()), tokenfeed::build::read_queries)?;
        let stream = self.query.stream()?;
        let found = match (self.shard.as_ref().zip(self.offset), self.document) {
            (Some((shard, offset)), _) => {
                let mut found = Found::default();
                (found.hits, found.skipped) =
                    (stream.find(shard, offset)?, stream.find_skipped(shard, offset)?);
                found
            }
            (_, Some(document)) => stream.find_document(self.source.as_deref(), document)?,
            _ => return self.search(&stream, &passages),
        };
        let rows = self.rows(&stream, found);
        if self.query.json { output::json(&rows) } else { rows.print() }
    }

    fn search(&self, stream: &Stream, passages: &[String]) -> Result<()> {
        let tokenizer = text::required(text::tokenizer(stream, self.tokenizer.load()?)?)?;
        let found = text::find(stream, &tokenizer, self.source.as_deref(), passages)
            .map_err(anyhow::Error::from_boxed)?;
        let shown = |Match { query, source, document, origin, shard, offset, rows, .. }| ShownMatch {
            query,
            source: redact_urls(&source),
            document,
            origin,
            shard,
            offset,
            rows: self.rows(stream, rows),
        };
        let matches: Vec<_> = found.into_iter().map(shown).collect();
        if self.query.json {
            return output::json_with_texts(&Matches { matches });
        }
        for ShownMatch { query, source, document, origin, shard, offset, rows } in &matches {
            say!(
                "query {query}: document {} of {}{}",
                or_dash(*document),
                plain(source),
                describe_origin(origin)
            )?;
            say!("at offset {} of {}", count(*offset), plain(shard))?;
            rows.print()?;
            say!()?;
        }
        let queries_found = matches.chunk_by(|a, b| a.query == b.query).count();
        Ok(say!("found {} of {} queries", count(queries_found as u64), count(passages.len() as u64))?)
    }

    fn rows(&self, stream: &Stream, Found { mut hits, mut skipped, .. }: Found) -> Rows {
        let names =
            hits.iter_mut().map(|hit| &mut hit.source).chain(skipped.iter_mut().map(|row| &mut row.source));
        names.for_each(|name| *name = redact_urls(name));
        let shown = |hit: Hit| ShownHit {
            seen: self.query.has_checkpoint().then(|| hit.step < stream.start_step()),
            hit,
        };
        Rows { hits: hits.into_iter().map(shown).collect(), skipped }
    }
}

impl Rows {
    fn print(&self) -> Result<()> {
        if let Some(first) = self.hits.first() {
            let rows = self.hits.iter().map(|ShownHit { hit, seen }| {
                let [epoch, update, step, rank, row] =
                    [hit.epoch, hit.update, hit.step, hit.rank, hit.row].map(|number| number.to_string());
                let seen = seen.map_or("", |seen| if seen { "yes" } else { "not yet" });
                [hit.source.clone(), epoch, update, step, rank, row, seen.to_owned()]
            });
            let seen = if first.seen.is_some() { "seen" } else { "" };
            table(["source", ">epoch", ">update", ">step", ">rank", ">row", seen], rows)?;
        } else if self.skipped.is_empty() {
            say!(
                "No step holds that: it is outside the range, held out, dropped, banned, or after the run's end."
            )?;
        }
        for SkippedRow { source, epoch, position, .. } in &self.skipped {
            say!("skipped, and not trained on: position {position}, in epoch {epoch} of {}", plain(source))?;
        }
        Ok(())
    }
}
