//! The threads of a build.
//!
//! The caller reads. Each chunk goes to any worker, while the promise of its tokens goes to the
//! writer, which so takes them in order. The writer answers each chunk with a receipt, and the
//! caller reads no further ahead of those than a fixed number of chunks and bytes.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::path::Path;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use crate::builder::Events;
use crate::chunk::{Batch, CHUNK_BYTES, Chunk};
use crate::encode::encode;
use crate::input::{Feed, Label};
use crate::journal::{Done, Journal, Mark, Work};
use crate::output::{Sink, run_syncer};
use crate::plan::Plan;
use crate::shape::{Counts, Shaper};
use crate::{BadRecord, BuildOptions, Error, Event, Progress, Result, Tokenizer};

/// Chunks in flight for each worker: enough to ride out an uneven one.
const CHUNKS_PER_THREAD: usize = 8;
/// How often a caller that waits is still asked whether to stop.
const TICK: Duration = Duration::from_millis(100);

type Job = (Chunk, Sender<Result<Batch>>);
type Promise = (Label, Receiver<Result<Batch>>);

struct Receipt {
    bytes: u64,
    counts: Counts,
    skipped: Vec<BadRecord>,
}

/// Builds the rest of `work` from `feed`, which stands at the last record's mark.
pub(crate) fn run(
    work: Work,
    feed: &mut Feed<'_>,
    tokenizer: &Tokenizer,
    options: &BuildOptions,
    events: &mut Events<'_>,
) -> Result<Work> {
    let (plan, folder) = (work.header.plan.clone(), work.folder.clone());
    let (mark, finished) =
        (work.records.last().map(|last| last.mark).unwrap_or_default(), work.records.len());
    let mut journal = Journal::start(work)?;
    let threads = options.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    let (skip_bad, strip) = (options.skip_bad, options.strip);

    let mut done = thread::scope(|scope| {
        let (jobs, queue) = unbounded::<Job>();
        for _ in 0..threads {
            let queue = queue.clone();
            spawn(scope, "tokenfeed-encode", move || {
                // The writer may have stopped at the token limit.
                queue.iter().for_each(|(chunk, reply)| drop(reply.send(encode(chunk, tokenizer, strip))));
            })?;
        }
        let (tasks, to_sync) = bounded(16);
        let syncer = spawn(scope, "tokenfeed-sync", || run_syncer(to_sync, &mut journal))?;
        let sink = Sink::new(&plan, Path::new(&folder), mark, finished as u64, tasks);
        let ((promises, promised), (receipt, receipts)) = (unbounded(), unbounded());
        let (plan, reply) = (&plan, receipt);
        let writer = spawn(scope, "tokenfeed-write", move || write(plan, sink, &promised, &reply, skip_bad))?;

        let window = threads * CHUNKS_PER_THREAD;
        let read = Reading { jobs, promises, receipts, weights: VecDeque::new(), events }.run(feed, window);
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
    thread.map_err(|error| {
        Error::option("--threads", format!("cannot start a thread ({error}); ask for fewer"))
    })
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

struct Reading<'a, 'e> {
    jobs: Sender<Job>,
    /// `None` says that the input ended well. Without it, the writer leaves its shard unfinished.
    promises: Sender<Option<Promise>>,
    receipts: Receiver<Receipt>,
    /// The memory of each chunk in flight.
    weights: VecDeque<usize>,
    events: &'a mut Events<'e>,
}

impl Reading<'_, '_> {
    fn run(mut self, feed: &mut Feed<'_>, window: usize) -> Result<()> {
        let mut progress =
            Progress { total_bytes: feed.total_bytes(), bytes: feed.bytes_before(), ..Progress::default() };
        let end = loop {
            let (label, chunk) = match feed.next() {
                Ok(Some(next)) => next,
                Ok(None) => {
                    drop(self.promises.send(None));
                    break Ok(());
                }
                Err(error) => break Err(error),
            };
            self.weights.push_back(chunk.weight());
            let (reply, promise) = bounded(1);
            // Whether the other side is gone shows in the receipts.
            drop((self.jobs.send((chunk, reply)), self.promises.send(Some((label, promise)))));
            let is_ahead = |weights: &VecDeque<usize>| {
                weights.len() >= window
                    || weights.iter().sum::<usize>() > (window * CHUNK_BYTES * 2).max(32 << 20)
            };
            while is_ahead(&self.weights) || !self.receipts.is_empty() {
                if !self.wait(&mut progress)? {
                    return Ok(());
                }
            }
        };
        // Also after an error, since an earlier line may be bad too, and what came before is kept.
        while !self.weights.is_empty() && self.wait(&mut progress)? {}
        end
    }

    /// Waits a while for a receipt. `false` once the writer has stopped.
    fn wait(&mut self, progress: &mut Progress) -> Result<bool> {
        match self.receipts.recv_timeout(TICK) {
            Ok(Receipt { bytes, counts, skipped }) => {
                self.weights.pop_front();
                (progress.bytes, progress.tokens, progress.documents) =
                    (bytes, counts.tokens, counts.documents);
                skipped.into_iter().try_for_each(|record| self.events.send(Event::Skipped(record)))?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
        }
        self.events.send(Event::Progress(*progress)).map(|()| true)
    }
}

/// Stores chunks until the input ends or the token limit is reached; `None` if neither came.
fn write(
    plan: &Plan,
    sink: Sink<'_>,
    promised: &Receiver<Option<Promise>>,
    receipts: &Sender<Receipt>,
    skip_bad: bool,
) -> Result<Option<Done>> {
    let Mark { mut lines, shaping, position, .. } = sink.mark;
    let mut input = position.input;
    let mut shaper = Shaper::new(plan, shaping, sink);
    while !shaper.is_full() {
        let (label, promise) = match promised.recv() {
            Ok(Some(next)) => next,
            Ok(None) => break,
            Err(_) => return Ok(None),
        };
        let Ok(batch) = promise.recv() else { return Ok(None) };
        let batch = batch?;
        if std::mem::replace(&mut input, label.position.input) != input {
            lines = 0;
        }
        shaper.sink.mark =
            Mark { position: label.position, lines, shaping: shaper.state, filling: shaper.sink.state };
        shaper.sink.input.clone_from(&label.origin.name);
        let mut skipped = Vec::new();
        shaper.take(&batch, |number, problem| {
            let record = label.origin.bad_record(lines + number, problem);
            if !skip_bad {
                return Err(Error::BadRecord(record));
            }
            skipped.push(record);
            Ok(())
        })?;
        lines += batch.lines;
        // The caller may have stopped already.
        drop(receipts.send(Receipt { bytes: label.bytes, counts: shaper.state.counts, skipped }));
    }
    Ok(Some(Done { counts: shaper.state.counts, last: shaper.sink.finish()?, inputs: None }))
}
