//! The threads of a build.
//!
//! The calling thread reads the input. It sends each chunk to whichever worker is free, along with a one-shot
//! channel for the result. The receiving ends of those channels go to the writing thread in input order, so it
//! stores the chunks in that order whenever they are finished. The writing thread sends back a receipt for each
//! chunk, and the calling thread reads no further ahead of the receipts than a fixed number of chunks and bytes.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::path::Path;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use crate::chat::Chat;
use crate::counts::{Counts, Findings};
use crate::encode::Encoding;
use crate::error::{BadRecord, Error, Result};
use crate::input::{Feed, Label};
use crate::options::BuildOptions;
use crate::output::{Shaper, Sink, run_syncer};
use crate::recipe::Recipe;
use crate::record::{CHUNK_BYTES, Chunk, Encoded};
use crate::report::{Event, Events, Progress, TextPart};
use crate::review;
use crate::staging::{Done, Journal, ResumePoint, StagedBuild};
use crate::tokenizer::Tokenizer;

/// Chunks in flight for each worker: enough that one slow chunk does not leave the others idle.
const CHUNKS_PER_THREAD: usize = 8;
/// How often a caller that waits is still asked whether to stop.
const TICK: Duration = Duration::from_millis(100);

type Job = (Chunk, Sender<Result<(Encoded, Findings)>>);
type PendingChunk = (Label, Receiver<Result<(Encoded, Findings)>>);

/// Says that a chunk is stored.
struct Receipt {
    bytes: u64,
    counts: Counts,
    skipped: Vec<BadRecord>,
    example: Vec<TextPart>,
}

/// Builds the rest of `staged` from `feed`, which stands at the last finished shard's resume point.
pub(crate) fn run(
    staged: StagedBuild,
    feed: &mut Feed<'_>,
    tokenizer: &Tokenizer,
    chat: Option<&Chat>,
    options: &BuildOptions,
    events: &mut Events<'_>,
) -> Result<StagedBuild> {
    let (recipe, folder) = (staged.header.recipe.clone(), staged.folder.clone());
    let (resume_point, finished) =
        (staged.records.last().map(|last| last.resume_point).unwrap_or_default(), staged.records.len());
    let mut journal = Journal::start(staged)?;
    let threads = options.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    let recipe = &recipe;
    let encoding = Encoding { recipe, options, tokenizer, chat };

    let mut done = thread::scope(|scope| {
        let (jobs, queue) = unbounded::<Job>();
        for _ in 0..threads {
            let queue = queue.clone();
            spawn(scope, "tokenfeed-encode", move || {
                // The writer may have stopped at the token limit.
                queue.iter().for_each(|(chunk, reply)| drop(reply.send(encoding.encode(chunk))));
            })?;
        }
        let (tasks, to_sync) = bounded(16);
        let syncer = spawn(scope, "tokenfeed-sync", || run_syncer(to_sync, &mut journal))?;
        let sink = Sink::new(recipe, Path::new(&folder), resume_point, finished as u64, tasks);
        let ((to_writer, pending), (receipt, receipts)) = (unbounded(), unbounded());
        let writer =
            spawn(scope, "tokenfeed-write", move || write(recipe, sink, &pending, &receipt, options))?;

        let window = threads * CHUNKS_PER_THREAD;
        let read = ReadingThread {
            jobs,
            to_writer,
            receipts,
            sizes_in_flight: VecDeque::new(),
            recipe,
            tokenizer,
            options,
            events,
        }
        .run(feed, window);
        queue.try_iter().for_each(drop);
        let (written, synced) = (join(writer), join(syncer));
        synced?;
        match (written?, read) {
            (_, Err(Error::Interrupted)) => Err(Error::Interrupted),
            // What lies past the token limit does not matter, even if it cannot be read.
            (Some(done), _) => Ok(done),
            (None, read) => read.and(Err(Error::Interrupted)),
        }
    })?;
    done.inputs = feed.identity();
    journal.finish(done)
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    run: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, run);
    thread
        .map_err(|error| Error::option("threads", format!("cannot start a thread ({error}); ask for fewer")))
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

struct ReadingThread<'a, 'e> {
    jobs: Sender<Job>,
    /// `None` says that the input ended well. Without it, the writer leaves its shard unfinished.
    to_writer: Sender<Option<PendingChunk>>,
    receipts: Receiver<Receipt>,
    /// The memory of each chunk in flight.
    sizes_in_flight: VecDeque<usize>,
    recipe: &'a Recipe,
    tokenizer: &'a Tokenizer,
    options: &'a BuildOptions,
    events: &'a mut Events<'e>,
}

impl ReadingThread<'_, '_> {
    fn run(mut self, feed: &mut Feed<'_>, window: usize) -> Result<()> {
        let mut progress =
            Progress { total_bytes: feed.total_bytes(), bytes: feed.bytes_before(), ..Progress::default() };
        let mut is_first = true;
        let end = loop {
            let (label, chunk) = match feed.next() {
                Ok(Some(next)) => next,
                Ok(None) => {
                    drop(self.to_writer.send(None));
                    break Ok(());
                }
                Err(error) => break Err(error),
            };
            // The masks of token files are named by the loader's code, which reads them.
            if std::mem::take(&mut is_first) && matches!(chunk, Chunk::JsonLines { .. }) {
                review::default_masks(self.recipe, self.options.spelling, self.events)?;
            }
            self.sizes_in_flight.push_back(chunk.memory_size());
            let (reply, result) = bounded(1);
            // Whether the other side is gone shows in the receipts.
            drop((self.jobs.send((chunk, reply)), self.to_writer.send(Some((label, result)))));
            let is_ahead = |sizes_in_flight: &VecDeque<usize>| {
                sizes_in_flight.len() >= window
                    || sizes_in_flight.iter().sum::<usize>() > (window * CHUNK_BYTES * 2).max(32 << 20)
            };
            while is_ahead(&self.sizes_in_flight) || !self.receipts.is_empty() {
                if !self.wait(&mut progress)? {
                    return Ok(());
                }
            }
        };
        // Also after an error, since an earlier line may be bad too, and what came before is kept.
        while !self.sizes_in_flight.is_empty() && self.wait(&mut progress)? {}
        end
    }

    /// Waits a while for a receipt. `false` once the writer has stopped.
    fn wait(&mut self, progress: &mut Progress) -> Result<bool> {
        match self.receipts.recv_timeout(TICK) {
            Ok(Receipt { bytes, counts, skipped, example }) => {
                if self.events.example.is_empty() {
                    self.events.example = example;
                }
                self.sizes_in_flight.pop_front();
                (progress.bytes, progress.tokens, progress.documents) =
                    (bytes, counts.tokens, counts.documents);
                skipped.into_iter().try_for_each(|record| self.events.send(Event::Skipped(record)))?;
                review::findings(counts.findings, self.tokenizer, self.recipe, self.options, self.events)?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
        }
        self.events.send(Event::Progress(*progress)).map(|()| true)
    }
}

/// Stores chunks until the input ends or the token limit is reached; `None` if neither came.
fn write(
    recipe: &Recipe,
    sink: Sink<'_>,
    pending: &Receiver<Option<PendingChunk>>,
    receipts: &Sender<Receipt>,
    options: &BuildOptions,
) -> Result<Option<Done>> {
    let ResumePoint { mut lines, shaper: shaper_state, position, .. } = sink.resume_point;
    let mut input = position.input;
    let mut shaper = Shaper::new(recipe, shaper_state, sink, options.spelling);
    while !shaper.is_full() {
        let (label, result) = match pending.recv() {
            Ok(Some(next)) => next,
            Ok(None) => break,
            Err(_) => return Ok(None),
        };
        let Ok(encoded) = result.recv() else { return Ok(None) };
        let (mut encoded, findings) = encoded?;
        if std::mem::replace(&mut input, label.position.input) != input {
            lines = 0;
        }
        shaper.sink.resume_point =
            ResumePoint { position: label.position, lines, shaper: shaper.state, shard: shaper.sink.state };
        shaper.sink.input.clone_from(&label.input.name);
        let lines_before = label.input.lines_before + lines;
        for origin in &mut encoded.origins {
            origin.record = origin.record.map(|record| lines_before + record);
            origin.file = origin.file.take().or_else(|| label.input.file.clone());
        }
        let mut skipped = Vec::new();
        shaper.take(&mut encoded, |number, problem| {
            let record = label.input.bad_record(lines_before + number, problem);
            if !options.skip_bad {
                return Err(Error::BadRecord(record));
            }
            skipped.push(record);
            Ok(())
        })?;
        lines += encoded.lines;
        shaper.state.counts.findings = shaper.state.counts.findings.plus(findings);
        // The caller may have stopped already.
        drop(receipts.send(Receipt {
            bytes: label.bytes,
            counts: shaper.state.counts,
            skipped,
            example: encoded.example,
        }));
    }
    Ok(Some(Done { counts: shaper.state.counts, last: shaper.sink.finish()?, inputs: None }))
}
