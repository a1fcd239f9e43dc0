//! State that must not cross a `fork`.

use std::sync::OnceLock;

/// A value of which each process makes its own.
///
/// A forked child inherits its parent's locks and sockets, but not the threads that hold them. So it neither
/// uses nor drops the parent's value, and adds its own to the chain.
pub(super) struct PerProcess<T>(OnceLock<Box<Link<T>>>);

struct Link<T> {
    process: u32,
    value: OnceLock<T>,
    next: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let (process, mut chain) = (std::process::id(), self);
        loop {
            let link =
                chain.0.get_or_init(|| Box::new(Link { process, value: OnceLock::new(), next: Self::new() }));
            if link.process == process {
                return link.value.get_or_init(make);
            }
            chain = &link.next;
        }
    }
}

impl<T> Drop for Link<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(std::mem::take(&mut self.value));
        }
    }
}
