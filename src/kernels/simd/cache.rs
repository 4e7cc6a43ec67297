//! The size of the cache that blocks are cut to fit, and hints to fill it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const CACHE_LINE: usize = 64;

/// Where the CPU does not say. Most have at least this.
const ASSUMED_LEVEL2: usize = 512 << 10;

/// The size of one core's second-level cache.
#[inline]
pub fn level2_bytes() -> usize {
    static KNOWN: AtomicUsize = AtomicUsize::new(0);
    if KNOWN.load(Relaxed) == 0 {
        KNOWN.store(ask_cpu().unwrap_or(ASSUMED_LEVEL2).clamp(256 << 10, 2 << 20), Relaxed);
    }
    KNOWN.load(Relaxed)
}

#[cfg(target_arch = "x86_64")]
#[cold]
fn ask_cpu() -> Option<usize> {
    let cpu = raw_cpuid::CpuId::new();
    let level2 = cpu.get_cache_parameters()?.find(|cache| cache.level() == 2)?;
    Some(level2.associativity() * level2.coherency_line_size() * level2.sets())
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_cpu() -> Option<usize> {
    None
}

/// Orders this thread's stores that bypassed the caches as if they had been plain ones.
#[inline(always)]
pub fn fence_bypassing_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

macro_rules! prefetch {
    ($(#[$doc:meta])* $name:ident, $x86:ident, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        #[allow(unused_variables)]
        pub fn $name<T>(address: *const T) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch never faults, whatever the address.
            unsafe {
                std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::$x86)
            };
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch never faults, whatever the address.
            unsafe {
                std::arch::asm!($arm, in(reg) address, options(nostack, readonly, preserves_flags))
            };
        }
    };
}

prefetch!(
    /// Asks for a line in the first-level cache.
    prefetch_near, _MM_HINT_T0, "prfm pldl1keep, [{}]"
);
prefetch!(
    /// Asks for a line in the second-level cache.
    prefetch_far, _MM_HINT_T1, "prfm pldl2keep, [{}]"
);
