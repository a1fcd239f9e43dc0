//! The warnings about remote data, each of which is given once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use strum::{EnumCount, IntoStaticStr};

use crate::types::Warnings;

#[derive(Clone, Copy, EnumCount, IntoStaticStr)]
pub(super) enum Kind {
    #[strum(serialize = "aws-profile-ignored")]
    ProfileIgnored,
    #[strum(serialize = "unversioned-file")]
    Unversioned,
    #[strum(serialize = "server-failing")]
    ServerFailing,
    #[strum(serialize = "cache-temporary")]
    CacheTemporary,
    #[strum(serialize = "cache-too-small")]
    CacheTooSmall,
    #[strum(serialize = "cache-unwritable")]
    CacheUnwritable,
}

/// Passes the first warning of each kind on to the store's [`Warnings`].
///
/// Their causes may recur at every request, on the background threads. A child that is forked while one of those
/// has the store's warnings locked could never use them, so a repeat takes no lock.
pub(super) struct RemoteWarnings {
    warnings: Warnings,
    is_given: [AtomicBool; Kind::COUNT],
}

impl RemoteWarnings {
    pub fn new(warnings: Warnings) -> Self {
        Self { warnings, is_given: Default::default() }
    }

    /// Gives the warning if it is the first of its kind, and says whether it was.
    pub fn give(&self, kind: Kind, message: impl ToString) -> bool {
        let is_first = !self.is_given[kind as usize].swap(true, Relaxed);
        if is_first {
            self.warnings.give_once(kind.into(), message);
        }
        is_first
    }
}
