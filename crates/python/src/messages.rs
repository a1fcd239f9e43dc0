//! Passes the library's warnings and notices to Python's `Reporter`, which `_messages.py` defines.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use tokenfeed::{Warning, redact_urls};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::error::Failure;
use crate::process::interruptible;

/// It drops any message that it has seen before.
#[derive(Clone)]
pub struct Reporter(Arc<Py<PyAny>>);

impl Reporter {
    pub fn new(reporter: Py<PyAny>) -> Self {
        Self(Arc::new(reporter))
    }

    /// This fails if Python's filters turn the warning into an exception.
    pub fn warn(&self, py: Python<'_>, warnings: &[Warning]) -> PyResult<()> {
        warnings.iter().try_for_each(|warning| self.report(py, Level::WARN, &warning.to_string()))
    }

    /// Runs `open` as [`interruptible`] does, and reports the events of its thread. So the warnings arrive even if it
    /// fails, and leaves no value to hold them.
    pub fn opening<T: Send + 'static>(
        &self,
        py: Python<'_>,
        open: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> PyResult<T> {
        let events = Arc::new(Events::default());
        let collector = Arc::clone(&events);
        let opened = interruptible(py, move || tracing::subscriber::with_default(collector, open));
        let events = std::mem::take(&mut *events.0.lock().unwrap_or_else(PoisonError::into_inner));
        let reported = events.iter().try_for_each(|(level, message)| self.report(py, *level, message));
        opened.and_then(|opened| reported.map(|()| opened))
    }

    fn report(&self, py: Python<'_>, level: Level, message: &str) -> PyResult<()> {
        let method = if level == Level::INFO { "note" } else { "warn" };
        self.0.call_method1(py, method, (redact_urls(message),)).map(drop)
    }
}

/// Keeps the messages of the library's warnings and notices.
#[derive(Default)]
struct Events(Mutex<Vec<(Level, String)>>);

impl Subscriber for Events {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let target = metadata.target();
        let is_notice = *metadata.level() == Level::INFO
            && (target.starts_with("batcher") || target.starts_with("shard_reader"));
        metadata.is_event() && (is_notice || target == "tokenfeed::warning")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                let mut events = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                events.push((*event.metadata().level(), format!("{value:?}")));
            }
        });
    }

    // No span is enabled, so these are never called.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
