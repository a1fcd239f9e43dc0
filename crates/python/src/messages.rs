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
use crate::process::interruptible_with;

/// It drops any message that it has seen before.
#[derive(Clone)]
pub struct Reporter(Arc<Py<PyAny>>);

impl Reporter {
    pub fn new(reporter: Py<PyAny>) -> Self {
        Self(Arc::new(reporter))
    }

    /// This fails if Python's filters turn the warning into an exception.
    pub fn warn(&self, py: Python<'_>, warnings: &[Warning]) -> PyResult<()> {
        warnings.iter().try_for_each(|warning| self.report(py, Method::Warn, &warning.to_string()))
    }

    /// Runs `open` as [`interruptible_with`] does, and reports the events of its threads. So the warnings arrive even if it
    /// fails, and leaves no value to hold them.
    pub fn opening<T: Send + 'static>(
        &self,
        py: Python<'_>,
        open: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> PyResult<T> {
        let events = Arc::new(Events::default());
        let collector = Arc::clone(&events);
        let report = |is_due: fn(Method) -> bool| {
            let mut waiting = events.0.lock().unwrap_or_else(PoisonError::into_inner);
            let due: Vec<_> = waiting.extract_if(.., |(method, _)| is_due(*method)).collect();
            drop(waiting);
            due.iter().try_for_each(|(method, message)| self.report(py, *method, message))
        };
        let report_waits = || report(|method| method == Method::Wait);
        let opened =
            interruptible_with(py, report_waits, move || tracing::subscriber::with_default(collector, open));
        let reported = report(|_| true);
        opened.and_then(|opened| reported.map(|()| opened))
    }

    fn report(&self, py: Python<'_>, method: Method, message: &str) -> PyResult<()> {
        let method = match method {
            Method::Warn => "warn",
            Method::Note => "note",
            Method::Wait => "wait",
        };
        self.0.call_method1(py, method, (redact_urls(message),)).map(drop)
    }
}

/// The method of Python's `Reporter` that takes a message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Warn,
    Note,
    Wait,
}

impl Method {
    fn of(event: &Metadata<'_>) -> Option<Self> {
        let is_own = ["batcher", "shard_reader"].iter().any(|own| event.target().starts_with(own));
        match event.target() {
            "tokenfeed::warning" => Some(Self::Warn),
            "tokenfeed::waiting" => Some(Self::Wait),
            _ => (is_own && *event.level() == Level::INFO).then_some(Self::Note),
        }
    }
}

/// Keeps the messages of the library's warnings and notices.
#[derive(Default)]
struct Events(Mutex<Vec<(Method, String)>>);

impl Subscriber for Events {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && Method::of(metadata).is_some()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                let mut events = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                events.extend(Method::of(event.metadata()).map(|method| (method, format!("{value:?}"))));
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
