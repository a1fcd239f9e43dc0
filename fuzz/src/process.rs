//! Makes a large allocation or a long computation a finding, and takes the waiting out of an input.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_int, clockid_t, itimerval, timespec, timeval};

/// Inputs have a few kilobytes, and the largest fixed buffer is LZ4's.
const MAX_ALLOCATION: usize = 32 << 20;
const MAX_CPU_SECONDS: libc::time_t = 20;

static IS_LIMITED: AtomicBool = AtomicBool::new(false);

struct Limited;

// SAFETY: every call that returns has gone to the system's allocator unchanged.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION && IS_LIMITED.swap(false, Relaxed) {
            eprintln!("{} bytes were asked for\n{}", layout.size(), std::backtrace::Backtrace::capture());
            std::process::abort();
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Limited = Limited;

pub fn limit_allocations() {
    IS_LIMITED.store(true, Relaxed);
}

/// Counts CPU time, so that a busy machine gives no false finding.
pub fn limit_time<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn expire(_: c_int) {
        eprintln!("an input took over {MAX_CPU_SECONDS} s\n{}", std::backtrace::Backtrace::capture());
        std::process::abort();
    }
    let seconds = |tv_sec| timeval { tv_sec, tv_usec: 0 };
    let timer = itimerval { it_interval: seconds(0), it_value: seconds(MAX_CPU_SECONDS) };
    // SAFETY: the arguments are valid, and the handler never returns to what it interrupted.
    unsafe {
        libc::signal(libc::SIGPROF, expire as *const () as libc::sighandler_t);
        libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut());
    }
    work()
}

// These two replace the C library's. The reader sleeps 20 ms before it caches a file that was just
// written, so that an edit gets a later time. Here each input has an empty cache instead.

#[unsafe(no_mangle)]
extern "C" fn nanosleep(_: *const timespec, _: *mut timespec) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(_: clockid_t, _: c_int, _: *const timespec, _: *mut timespec) -> c_int {
    0
}
