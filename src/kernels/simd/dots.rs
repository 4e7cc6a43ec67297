//! Instructions that multiply the few terms in each word, and add them to that lane's sum.

use bytemuck::{Pod, cast};

use super::isa::Isa;
use super::vector::{Routine, Simd};

/// The terms are integers, signed in A and unsigned in B, unless the implementing type says otherwise.
pub trait Dot: 'static {
    /// The set whose vectors it works on.
    const ISA: Isa;
    /// How many terms share a word.
    const TERMS: usize;
    /// Whether it takes B's terms as signed too.
    const IS_SIGNED: bool = false;
    /// How many terms may be added before the sums must be [widened](Self::widen).
    const MAX_TERMS: usize = usize::MAX;

    /// Runs `routine`, compiled with the instruction.
    ///
    /// # Safety
    /// The CPU must have it, and the routine must be valid.
    unsafe fn enter<R: Routine<f32>>(routine: &R);

    /// # Safety
    /// The CPU must have the instruction.
    unsafe fn add<V: Pod>(sums: V, a: V, b: V) -> V;

    /// The sums as whole words.
    ///
    /// # Safety
    /// The CPU must have the instruction.
    #[inline(always)]
    unsafe fn widen<V: Pod>(sums: V) -> V {
        sums
    }
}

/// Pairs of 16-bit terms, on any CPU.
pub struct PortableDot;

impl Dot for PortableDot {
    const ISA: Isa = Isa::Portable;
    const TERMS: usize = 2;

    unsafe fn enter<R: Routine<f32>>(routine: &R) {
        // SAFETY: the caller promises a valid routine.
        unsafe { <super::portable::Arrays<4> as Simd<f32>>::enter(routine) }
    }

    #[inline(always)]
    unsafe fn add<V: Pod>(sums: V, a: V, b: V) -> V {
        let (sums, [a, b]): ([i32; 4], [[i16; 8]; 2]) = (cast(sums), [cast(a), cast(b)]);
        let term = |i: usize| i32::from(a[i]) * i32::from(b[i]);
        cast::<[i32; 4], _>(std::array::from_fn(|i| {
            sums[i].wrapping_add(term(2 * i) + term(2 * i + 1))
        }))
    }
}

#[allow(unused_macros)]
macro_rules! dot {
    (
        $(#[$doc:meta])* $name:ident: $set:ident, $features:literal, $terms:literal;
        $(const $constant:ident: $type:ty = $value:expr;)*
        $(fn $method:ident($($argument:ident),*) = $body:expr;)*
    ) => {
        $(#[$doc])*
        pub struct $name;

        impl Dot for $name {
            const ISA: Isa = Isa::$set;
            const TERMS: usize = $terms;
            $(const $constant: $type = $value;)*

            entry!(f32, $features, $set(()));

            $(
                #[inline(always)]
                unsafe fn $method<V: Pod>($($argument: V),*) -> V {
                    $(let $argument = cast($argument);)*
                    // SAFETY: the caller promises that the CPU has the instructions.
                    cast(unsafe { $body })
                }
            )*
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::super::avx2::Avx2;
    use super::super::avx512::Avx512;
    use super::super::vector::entry;
    use super::*;

    /// So many products of a byte and a nibble cannot overflow the two 16-bit sums of a lane.
    const SHORT_TERMS: usize = 32;

    dot! {
        /// `vpmaddwd`, which never saturates on bytes that are widened to 16 bits.
        Shorts256: Avx2, "avx2,fma,f16c", 2;
        fn add(sums, a, b) = _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
    }
    dot! {
        Shorts512: Avx512, "avx512f,avx512bw", 2;
        fn add(sums, a, b) = _mm512_add_epi32(sums, _mm512_madd_epi16(a, b));
    }
    dot! {
        /// `vpmaddubsw`, which would saturate if B's terms were whole bytes.
        Nibbles256: Avx2, "avx2,fma,f16c", 4;
        const MAX_TERMS: usize = SHORT_TERMS;
        fn add(sums, a, b) = _mm256_add_epi16(sums, _mm256_maddubs_epi16(b, a));
        fn widen(sums) = _mm256_madd_epi16(sums, _mm256_set1_epi16(1));
    }
    dot! {
        Nibbles512: Avx512, "avx512f,avx512bw", 4;
        const MAX_TERMS: usize = SHORT_TERMS;
        fn add(sums, a, b) = _mm512_add_epi16(sums, _mm512_maddubs_epi16(b, a));
        fn widen(sums) = _mm512_madd_epi16(sums, _mm512_set1_epi16(1));
    }
    dot! {
        /// The same, widened at once. It cannot saturate if B's terms are at most 128.
        SmallBytes256: Avx2, "avx2,fma,f16c", 4;
        fn add(sums, a, b) = _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(b, a), _mm256_set1_epi16(1)));
    }
    dot! {
        SmallBytes512: Avx512, "avx512f,avx512bw", 4;
        fn add(sums, a, b) = _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(b, a), _mm512_set1_epi16(1)));
    }
    dot! {
        /// `vpdpbusd`.
        Bytes256: Avx2, "avx2,fma,f16c,avxvnni", 4;
        fn add(sums, a, b) = _mm256_dpbusd_avx_epi32(sums, b, a);
    }
    dot! {
        Bytes512: Avx512, "avx512f,avx512bw,avx512vnni", 4;
        fn add(sums, a, b) = _mm512_dpbusd_epi32(sums, b, a);
    }
    dot! {
        /// `vdpbf16ps`, whose terms are bf16 and whose sums are f32.
        Bf16s512: Avx512, "avx512f,avx512bw,avx512bf16", 2;
        fn add(sums, a, b) = _mm512_dpbf16_ps(sums, transmute::<__m512, __m512bh>(b), transmute::<__m512, __m512bh>(a));
    }
}

#[cfg(target_arch = "aarch64")]
pub mod arm {
    use std::arch::aarch64::*;

    use super::super::neon::Neon;
    use super::super::vector::entry;
    use super::*;

    dot! {
        /// For CPUs without `sdot`.
        Shorts128: Neon, "neon", 2;
        fn add(sums, a, b) = {
            let low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
            vaddq_s32(sums, vpaddq_s32(low, vmull_high_s16(a, b)))
        };
    }
    dot! {
        Bytes128: Neon, "neon,dotprod", 4;
        const IS_SIGNED: bool = true;
        fn add(sums, a, b) = sdot(sums, a, b);
    }

    /// Its intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
        // SAFETY: it uses only these registers, and the function has the feature.
        unsafe {
            std::arch::asm!(
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sums, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags),
            )
        };
        sums
    }
}
