//! Searches the data for sequences of tokens, and says which rows hold each place where one stands.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Serialize;
use shard_reader::internal::{OriginReader, Progress, TokenAccess, parallel_map, percent};
use shard_reader::{Origin, Source};

use super::find::{Finder, Found, chosen_sources};
use super::patterns::Patterns;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::run::Run;
use crate::source::{Numbering, SampledSource};
use crate::stream::Stream;

const MAX_MATCHES: usize = 1_000_000;
/// The tokens that a thread takes at a time.
const TASK_TOKENS: u64 = 4 << 20;
/// The tokens that are read at a time, which stay in a core's cache.
const CHUNK_TOKENS: u64 = 16 << 10;

/// One place in the data where a query stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Match {
    /// The query's number, from 0.
    pub query: usize,
    /// The source's name.
    pub source: String,
    /// The number of the document. Unknown if the source has no boundaries, or if a shard is excluded.
    pub document: Option<u64>,
    /// The input that the document was made from.
    #[serde(flatten)]
    pub origin: Origin,
    /// The name of the shard that holds the first token matched.
    pub shard: String,
    /// How many tokens into that shard it lies.
    pub offset: u64,
    /// The rows that hold any of the tokens matched. There are none for a place that the run leaves out.
    #[serde(flatten)]
    pub rows: Found,
}

impl<T: Element> Stream<T> {
    /// Every place where one of `queries` stands inside a document, in order of query, source and place.
    ///
    /// It reads all the tokens of `source`, or of every source, once and on all cores. That includes those outside the
    /// `range`, and the holdout. A long search reports its progress as `tracing` events.
    pub fn find_tokens(&self, source: Option<&str>, queries: &[&[i64]]) -> Result<Vec<Match>> {
        search(&self.run, source, queries)
    }

    /// The name and the stored tokens of each source in the config, in order of name.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &Source)> {
        fn stored(source: &SampledSource) -> Option<(&str, &Source)> {
            Some((source.name(), source.data.as_ref()?.reader()))
        }
        self.run.sources.iter().filter_map(stored)
    }
}

fn search(run: &Run, source: Option<&str>, queries: &[&[i64]]) -> Result<Vec<Match>> {
    let longest = queries.iter().map(|query| query.len() as u64).max().unwrap_or(0);
    let (patterns, mut finder, mut matches) = (Patterns::new(queries), Finder::new(run), Vec::new());
    for number in chosen_sources(run, source)? {
        let (name, data) = (run.sources[number].name(), run.sources[number].live_data());
        let reader = data.reader();
        let scan = Scan { name, reader, patterns: &patterns, longest, count: matches.len().into() };
        let places = scan.run()?;
        let numbering = if places.is_empty() { None } else { Numbering::of(reader)? };
        let document_of = |token| numbering.as_ref().map(|numbering| numbering.number_of(token));
        let mut origins = OriginReader::default();
        for (start, query) in places {
            let end = start + queries[query].len() as u64;
            if document_of(start) == document_of(end - 1) {
                let place = TokenAccess::of(reader).place(start);
                finder.add(number, data.in_range(start..end))?;
                matches.push(Match {
                    query,
                    source: name.to_owned(),
                    document: document_of(start),
                    origin: origins.at(reader, start)?,
                    shard: reader.shards()[place.shard].name().to_owned(),
                    offset: place.offset,
                    rows: finder.take(),
                });
            }
        }
    }
    run.check_files_if_due()?;
    matches.sort_by_key(|found| found.query);
    Ok(matches)
}

/// One pass over one source.
struct Scan<'a> {
    name: &'a str,
    reader: &'a Source,
    patterns: &'a Patterns<'a>,
    /// The length of the longest query.
    longest: u64,
    /// The matches so far, in all sources.
    count: AtomicUsize,
}

impl Scan<'_> {
    /// The first token and the query of each match, in rising order.
    fn run(&self) -> Result<Vec<(u64, usize)>> {
        let mut tasks = Vec::new();
        for shards in self.reader.shards().split(|shard| shard.is_excluded()) {
            let (Some(first), Some(last)) = (shards.first(), shards.last()) else { continue };
            let end = last.start() + last.token_count();
            let starts = (first.start()..end).step_by(TASK_TOKENS as usize);
            tasks.extend(starts.map(|start| (start..end.min(start + TASK_TOKENS), end)));
        }
        let (total, progress) = (tasks.len() as u64, Progress::new());
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let found = parallel_map(tasks, threads, |number, (starts, end)| {
            progress.report(|| format!("searching {}: {}%", self.name, percent(number as u64, total)));
            self.task(starts, end)
        });
        let mut places = found.into_iter().collect::<Result<Vec<_>>>()?.concat();
        places.sort_unstable();
        Ok(places)
    }

    /// The matches that start in `starts`. They may reach past that, as far as `end`.
    fn task(&self, starts: Range<u64>, end: u64) -> Result<Vec<(u64, usize)>> {
        let (mut places, mut tokens) = (Vec::new(), Vec::new());
        if self.count.load(Relaxed) > MAX_MATCHES {
            // The task that went past the limit reports it.
            return Ok(places);
        }
        if TokenAccess::of(self.reader).is_cold(starts.start) {
            TokenAccess::of(self.reader).advise(starts.clone());
        }
        let step = CHUNK_TOKENS.max(self.longest * 2);
        for start in starts.clone().step_by(step as usize) {
            let (stop, before) = (starts.end.min(start + step), places.len());
            tokens.resize((end.min(stop + self.longest) - start) as usize, 0);
            self.reader.read(start, &mut tokens)?;
            self.patterns.scan(&tokens, &mut |query, at| {
                if start + (at as u64) < stop && places.len() <= MAX_MATCHES {
                    places.push((start + at as u64, query));
                }
            });
            if let new @ [(_, query), ..] = &places[before..]
                && self.count.fetch_add(new.len(), Relaxed) + new.len() > MAX_MATCHES
            {
                let problem = format!(
                    "there are over {MAX_MATCHES} matches, as of query {query}; give longer passages"
                );
                return Err(Error::setting("queries", problem));
            }
        }
        Ok(places)
    }
}
