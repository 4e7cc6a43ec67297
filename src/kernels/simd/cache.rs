//! What the engine knows about the caches, and hints to fill them.

use std::num::NonZeroUsize;

use once_cell::race::{OnceBool, OnceNonZeroUsize};

/// Where the CPU does not say. Most have at least this.
const ASSUMED_LEVEL2: usize = 512 << 10;

/// The size of one core's second-level cache.
#[inline]
pub fn level2_bytes() -> usize {
    // The first answer stands, since the cores of a hybrid CPU give different ones.
    static KNOWN: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let ask = || ask_level2().unwrap_or(ASSUMED_LEVEL2).clamp(256 << 10, 2 << 20);
    KNOWN.get_or_init(|| NonZeroUsize::new(ask()).expect("it is clamped")).get()
}

#[cold]
fn ask_level2() -> Option<usize> {
    #[cfg(not(target_arch = "x86_64"))]
    return None;
    #[cfg(target_arch = "x86_64")]
    (raw_cpuid::CpuId::new().get_cache_parameters()?.find(|cache| cache.level() == 2))
        .map(|it| it.associativity() * it.coherency_line_size() * it.sets())
}

/// Whether the CPU is a Skylake, Cascade Lake or Cooper Lake server. Its cores have few requests to
/// memory in flight, so streaming stores, and prefetches that the hardware would have
/// made anyway, hold up the rest.
#[inline]
pub fn is_skylake_server() -> bool {
    static KNOWN: OnceBool = OnceBool::new();
    KNOWN.get_or_init(|| intel_model() == Some((6, 85)))
}

/// Whether the CPU has AVX-512 and is not Intel's, and so is taken to be a Zen 4 or later. Its hardware
/// fetches in good time from the last cache, so our own prefetches from there only cost.
#[inline]
pub fn is_recent_zen() -> bool {
    #[cfg(not(target_arch = "x86_64"))]
    return false;
    #[cfg(target_arch = "x86_64")]
    {
        static KNOWN: OnceBool = OnceBool::new();
        KNOWN.get_or_init(|| is_x86_feature_detected!("avx512f") && intel_model().is_none())
    }
}

#[cold]
fn intel_model() -> Option<(u8, u8)> {
    #[cfg(not(target_arch = "x86_64"))]
    return None;
    #[cfg(target_arch = "x86_64")]
    {
        let cpu = raw_cpuid::CpuId::new();
        cpu.get_vendor_info().filter(|vendor| vendor.as_str() == "GenuineIntel")?;
        cpu.get_feature_info().map(|info| (info.family_id(), info.model_id()))
    }
}

/// Whether the CPU has `vdpbf16ps`, and is quicker with it than with f32. Intel's run it at half that rate.
#[cfg(target_arch = "x86_64")]
pub fn has_fast_bf16() -> bool {
    static KNOWN: OnceBool = OnceBool::new();
    KNOWN.get_or_init(|| is_x86_feature_detected!("avx512bf16") && intel_model().is_none())
}

/// Orders this thread's streaming stores as if they had been plain ones.
#[inline(always)]
pub fn fence_streaming_stores() {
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
