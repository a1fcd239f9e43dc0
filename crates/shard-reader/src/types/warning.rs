//! Warnings: things that are probably mistakes, but that do not stop a run or a build.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::redact_urls;

/// Something about the data or the settings that is probably a mistake. The result is the same as without it.
///
/// It displays as a message that names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    kind: &'static str,
    message: String,
}

impl Warning {
    /// A short, stable name for what is wrong, such as `missing-files`. The manual lists them.
    pub fn kind(&self) -> &'static str {
        self.kind
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Collects the warnings of one loader or one build. Cloning shares them.
///
/// A warning is first [`add`](Self::add)ed, and given at the next [`flush`](Self::flush): it then becomes a
/// `tracing` event and is kept as a value. That lets many of one kind, from many shards or sources, be summed up.
#[derive(Clone, Debug, Default)]
pub struct Warnings(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// The standard lock, because a forked child may use it.
    state: Mutex<State>,
    given_count: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    /// The first warning of each kind that waits, and how many more there were.
    pending: Vec<(Warning, u64)>,
    given: Vec<Warning>,
    /// A hash of every message so far, so that none is counted twice.
    seen: std::collections::HashSet<u64>,
}

impl Warnings {
    /// Notes a warning, unless the same message has been added before. Any URL in it loses its secrets.
    pub fn add(&self, kind: &'static str, message: impl ToString) {
        let (message, mut state) = (redact_urls(&message.to_string()), self.state());
        if !state.seen.insert(xxhash_rust::xxh3::xxh3_64(message.as_bytes())) {
            return;
        }
        match state.pending.iter_mut().find(|(first, _)| first.kind == kind) {
            Some((_, more)) => *more += 1,
            None => state.pending.push((Warning { kind, message }, 0)),
        }
    }

    /// Moves here the warnings that wait in `other`.
    pub fn take_from(&self, other: &Self) {
        let pending = std::mem::take(&mut other.state().pending);
        self.state().pending.extend(pending);
    }

    /// Gives the warnings that have been added, one for each kind.
    pub fn flush(&self) {
        let mut state = self.state();
        let mut new = Vec::new();
        for (mut warning, more) in std::mem::take(&mut state.pending) {
            if more > 0 {
                warning.message += &format!(" (and {more} more like it)");
            }
            new.push(warning);
        }
        state.given.extend(new.iter().cloned());
        self.0.given_count.store(state.given.len(), Relaxed);
        drop(state);
        for warning in new {
            tracing::warn!(target: "tokenfeed::warning", "{warning}");
        }
    }

    /// Gives a warning at once, unless one of its kind has been given. For those that arise during a run.
    pub fn give_once(&self, kind: &'static str, message: impl ToString) {
        let is_new = self.state().given.iter().all(|given| given.kind != kind);
        if is_new {
            self.add(kind, message);
            self.flush();
        }
    }

    /// The warnings given so far, oldest first, without the first `skip`. With none to return it takes no lock.
    pub fn given(&self, skip: usize) -> Vec<Warning> {
        if self.0.given_count.load(Relaxed) <= skip {
            return Vec::new();
        }
        self.state().given[skip..].to_vec()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_given_once_and_many_of_one_kind_are_summed_up() {
        let warnings = Warnings::default();
        for (kind, message) in [("twice", "a"), ("gap", "b"), ("twice", "c"), ("twice", "c"), ("twice", "d")]
        {
            warnings.add(kind, message);
        }
        assert!(warnings.given(0).is_empty());
        warnings.flush();
        warnings.add("gap", "b");
        warnings.give_once("slow", "http://me:password@e?signature");
        warnings.give_once("slow", "f");
        let given: Vec<_> =
            warnings.given(0).iter().map(|given| format!("{}: {given}", given.kind())).collect();
        assert_eq!(given, ["twice: a (and 2 more like it)", "gap: b", "slow: http://e"]);
        assert_eq!(warnings.given(2).len(), 1);
    }
}
