//! Vectors, and the choice of an instruction set at run time.

#[cfg(any(test, target_arch = "x86_64"))]
pub mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod cache;
mod capabilities;
pub mod dots;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod transpose;
mod vector;
mod words;

pub(crate) use crate::tensor::CACHE_LINE;
#[cfg(target_arch = "x86_64")]
pub use cache::has_fast_bf16;
pub use cache::{
    fence_streaming_stores, is_recent_zen, is_skylake_server, level2_bytes, prefetch_far,
    prefetch_near,
};
pub use capabilities::{Extension, Target, current, extension};
pub use isa::Isa;
pub use transpose::{PIECE_BYTES, load_transposed, transpose};
pub use vector::{MAX_LANES, Routine, Simd, opaque, opaque_anew, opaque_pointer};
pub use words::Load;

use crate::tensor::Real;

/// A type that every instruction set of this build has vectors of.
pub trait SimdReal: Real {
    #[cfg(target_arch = "x86_64")]
    type Avx512: Simd<Self>;
    #[cfg(target_arch = "x86_64")]
    type Avx2: Simd<Self>;
    #[cfg(target_arch = "aarch64")]
    type Neon: Simd<Self>;
    type Portable: Simd<Self>;
}

macro_rules! simd_reals {
    ($($real:ty),*) => {$(
        impl SimdReal for $real {
            #[cfg(target_arch = "x86_64")]
            type Avx512 = avx512::Avx512;
            #[cfg(target_arch = "x86_64")]
            type Avx2 = avx2::Avx2;
            #[cfg(target_arch = "aarch64")]
            type Neon = neon::Neon;
            type Portable = portable::Arrays<{ Isa::Portable.lanes(size_of::<$real>()) }>;
        }
    )*};
}
simd_reals!(f32, f64);

/// Calls `$function` with the types before the semicolon, and then with the [`Simd`] type for `$real` of the
/// instruction set in use.
macro_rules! with_current {
    ($function:ident::<$($first:ty)?; $real:ty>($($argument:expr),*)) => {{
        use $crate::kernels::simd::{SimdReal, Target, current};
        match current().0 {
            #[cfg(target_arch = "x86_64")]
            Target::Avx512 => $function::<$($first,)? <$real as SimdReal>::Avx512>($($argument),*),
            #[cfg(target_arch = "x86_64")]
            Target::Avx2 => $function::<$($first,)? <$real as SimdReal>::Avx2>($($argument),*),
            #[cfg(target_arch = "aarch64")]
            Target::Neon => $function::<$($first,)? <$real as SimdReal>::Neon>($($argument),*),
            Target::Portable => $function::<$($first,)? <$real as SimdReal>::Portable>($($argument),*),
        }
    }};
}
pub(crate) use with_current;

/// Runs `routine`, compiled for the instruction set in use. A program links only the routines
/// that it can reach through this.
///
/// # Safety
/// The routine must be valid, as its type says.
#[inline]
pub unsafe fn enter<T: SimdReal>(routine: &impl Routine<T>) {
    #[inline(always)]
    unsafe fn on<T: Real, S: Simd<T>>(routine: &impl Routine<T>) {
        // SAFETY: `S` is the current target, which the CPU has, and `enter`'s caller promises the rest.
        unsafe { S::enter(routine) }
    }
    // SAFETY: the caller promises a valid routine.
    unsafe { with_current!(on::<T; T>(routine)) }
}

impl Isa {
    /// The set in use: the one that `UNSNAG_ISA` names (such as `avx512`, `avx2`, `neon` or `portable`), or
    /// else the best that the CPU has. The variable is read once. If the CPU lacks the set that it
    /// names, a line on standard error says so.
    #[inline]
    pub fn current() -> Self {
        current().1
    }
}
