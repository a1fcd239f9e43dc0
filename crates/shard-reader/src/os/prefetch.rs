//! The CPU's prefetch instruction, which the standard library has no stable name for.

#![allow(unsafe_code)]

/// Asks the CPU to load the cache line at `address` into its second-level cache.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch is a hint. It changes no state that a program can see, and never faults,
    // whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}
