//! Saves the checkpoint of `dump`: when it is asked to, and on SIGINT or SIGTERM.
//!
//! A signal is handled on a thread of its own, because `dump` may be waiting for a full pipe or for the network.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokenfeed::Stream;

use crate::output::{complain, describe_error};

/// How long a signal waits for a line that is being printed. After that the line does not count.
const LINE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Saver {
    stream: Stream,
    path: PathBuf,
    /// The step after the last line that was printed whole.
    next_step: AtomicU64,
    is_busy: AtomicBool,
    is_signalled: Arc<AtomicBool>,
}

impl Saver {
    /// Fails if the checkpoint could not be saved, so that no step is lost to that.
    pub fn start(stream: Stream, path: PathBuf, next_step: u64) -> Result<Arc<Self>> {
        stream.checkpoint(next_step)?.check_can_save(&path)?;
        let saver = Arc::new(Self {
            stream,
            path,
            next_step: next_step.into(),
            is_busy: false.into(),
            is_signalled: Arc::default(),
        });
        let listen = || {
            let (mut signals, saver) = (Signals::new([SIGINT, SIGTERM])?, Arc::clone(&saver));
            signal_hook::flag::register(SIGINT, Arc::clone(&saver.is_signalled))?;
            signal_hook::flag::register(SIGTERM, Arc::clone(&saver.is_signalled))?;
            thread::Builder::new()
                .spawn(move || signals.forever().for_each(|signal| saver.save_and_die(signal)))
        };
        listen().context("cannot handle signals")?;
        Ok(saver)
    }

    /// Counts `step` as delivered once `print` has succeeded.
    pub fn count(&self, step: u64, print: impl FnOnce() -> Result<()>) -> Result<()> {
        self.unless_signalled(|| print().map(|()| self.next_step.store(step + 1, SeqCst)))
    }

    /// Saves the state after the lines printed so far.
    pub fn save(&self) -> Result<()> {
        self.unless_signalled(|| self.write())
    }

    /// After a signal it never returns, and leaves the rest to the other thread. Ctrl-C also ends the reader of a pipe,
    /// and the error that this causes must not end the process first.
    fn unless_signalled(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.is_busy.store(true, SeqCst);
        let result = if self.is_signalled.load(SeqCst) { Ok(()) } else { work() };
        self.is_busy.store(false, SeqCst);
        while self.is_signalled.load(SeqCst) {
            thread::park();
        }
        result
    }

    /// If a file was overwritten, this saves the state before the first step that may be wrong, and fails.
    fn write(&self) -> Result<()> {
        let step = self.next_step.load(SeqCst);
        let error = match self.stream.checkpoint(step) {
            Ok(checkpoint) => return Ok(checkpoint.save(&self.path)?),
            Err(error) => error,
        };
        if let Some(step) = self.stream.first_doubtful_step().filter(|&step| step > self.stream.start_step())
        {
            self.stream.checkpoint(step)?.save(&self.path)?;
        }
        Err(error.into())
    }

    fn save_and_die(&self, signal: i32) {
        self.is_signalled.store(true, SeqCst);
        let start = Instant::now();
        while self.is_busy.load(SeqCst) && start.elapsed() < LINE_TIMEOUT {
            thread::sleep(Duration::from_millis(1));
        }
        if let Err(error) = self.write() {
            complain("error", describe_error(&error));
        }
        // Dying of the signal tells a shell or a scheduler that the run was stopped, and did not end.
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
