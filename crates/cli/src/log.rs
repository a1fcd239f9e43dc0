//! Shows the library's `tracing` events on stderr: warnings, notices and progress, or whatever `RUST_LOG` asks for.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::output::complain;

/// How the targets of our own crates' events begin.
const OWN_TARGETS: [&str; 4] = ["tokenfeed", "batcher", "shard_reader", "shard_writer"];

pub fn to_stderr() {
    let asked = std::env::var("RUST_LOG").ok().filter(|asked| !asked.is_empty());
    let registry = tracing_subscriber::registry();
    // A program that embeds this one may already have a subscriber.
    let _ = match asked.and_then(|asked| asked.parse::<Targets>().ok()) {
        None => {
            let usual = Targets::new()
                .with_default(Level::WARN)
                .with_targets(OWN_TARGETS.map(|own| (own, Level::INFO)));
            registry.with(PlainLines).with(usual).try_init()
        }
        Some(asked) => {
            // A filter that was meant for another program must not hide the warnings.
            let level = asked.default_level().unwrap_or(Level::WARN.into());
            let lines = tracing_subscriber::fmt::layer().with_writer(|| WithoutSecrets).without_time();
            registry.with(lines).with(asked.with_default(level)).try_init()
        }
    };
}

/// Prints each event in the form that errors have, such as `warning: …`.
struct PlainLines;

impl<S: Subscriber> Layer<S> for PlainLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let label = match event.metadata() {
            of if *of.level() <= Level::WARN => "warning",
            of if of.target() == "tokenfeed::progress" => "progress",
            _ => "note",
        };
        complain(label, message);
    }
}

/// Stderr, for the lines of any crate. Each arrives in one write.
struct WithoutSecrets;

impl Write for WithoutSecrets {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(tokenfeed::redact_urls(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
