//! Instruction sets, and the choice between them at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod cache;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod vector;

use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub(crate) use crate::tensor::CACHE_LINE;
pub use cache::{
    fence_bypassing_stores, is_skylake_server, level2_bytes, prefetch_far, prefetch_near,
};
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
pub use vector::{MAX_LANES, Routine, Simd, opaque, opaque_pointer, transpose};
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

/// An instruction set that the kernels can use. Results have the same bits on one set, and may
/// differ in rounding between two.
///
/// ```
/// println!("the kernels use {}", unsnag::Isa::current());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Any CPU, through the `matrixmultiply` crate.
    Portable,
    /// 64-bit Arm.
    Neon,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512F.
    Avx512,
}

impl Isa {
    /// From the lowest to the highest.
    pub(crate) const ALL: [Self; 4] = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];

    /// The set in use: the best that the CPU has, or the best up to the one that `UNSNAG_ISA` names
    /// (`avx512`, `avx2`, `neon` or `portable`). The variable is read once.
    #[inline]
    pub fn current() -> Self {
        // Not a `OnceLock`, whose waiters sleep with no time-out. The first choice stands.
        static CHOSEN: AtomicU8 = AtomicU8::new(u8::MAX);
        Self::ALL.get(usize::from(CHOSEN.load(Relaxed))).copied().unwrap_or_else(|| {
            let chosen = Self::choose();
            let first = CHOSEN.compare_exchange(u8::MAX, chosen as u8, Relaxed, Relaxed);
            first.map_or_else(|first| Self::ALL[usize::from(first)], |_| chosen)
        })
    }

    #[cold]
    fn choose() -> Self {
        let wanted = std::env::var_os("UNSNAG_ISA").unwrap_or_default();
        let wanted = wanted.to_string_lossy();
        let ceiling =
            Self::ALL.iter().position(|isa| wanted.trim().eq_ignore_ascii_case(isa.name()));
        let allowed = Self::ALL.into_iter().take(ceiling.map_or(usize::MAX, |index| index + 1));
        let chosen = allowed.rev().find(|isa| isa.is_supported()).unwrap_or(Self::Portable);
        if ceiling.is_none() && !wanted.trim().is_empty() {
            // With stderr closed there is nobody to tell.
            let _ = writeln!(
                std::io::stderr(),
                "unsnag: UNSNAG_ISA is {wanted:?}, not avx512, avx2, neon or portable; using {chosen}"
            );
        }
        chosen
    }

    #[inline]
    pub(crate) fn is_supported(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.is_supported() && is_x86_feature_detected!("avx512f"),
            _ => false,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

/// The name that `UNSNAG_ISA` takes.
impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
