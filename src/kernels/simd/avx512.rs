//! AVX-512F: 32 registers of 64 bytes, with masks.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::isa::Isa;
use super::vector::{Routine, Simd, intrinsics, pin};
use super::words::words;

#[derive(Clone, Copy)]
pub struct Avx512(pub(super) ());

/// The lane of `a` or, from `LANES` on, of `b` that each lane of each result of an exchange takes.
macro_rules! exchange_indices {
    ($index:ty, $lanes:literal, $block:expr) => {{
        let mut indices = [[0 as $index; $lanes]; 2];
        for lane in 0..$lanes {
            let from = if lane & $block == 0 { lane } else { lane - $block + $lanes };
            indices[0][lane] = from as $index;
            indices[1][lane] = (from + $block) as $index;
        }
        cast::<_, [__m512i; 2]>(indices)
    }};
}

macro_rules! vectors {
    (
        $real:ty, $vector:ty, $index:ty, $lanes:literal,
        $splat:ident $add:ident $mul:ident $fma:ident $permute:ident
        $load:ident $store:ident $stream:ident $load_masked:ident $store_masked:ident
    ) => {
        impl Simd<$real> for Avx512 {
            type Vector = $vector;
            const ISA: Isa = Isa::Avx512;

            pin!($vector, "avx512f", zmm_reg);

            intrinsics! {
                $real, "avx512f", $load, $store;
                fn splat(value: $real) = $splat(value);
                fn add(a: $vector, b: $vector) = $add(a, b);
                fn mul(a: $vector, b: $vector) = $mul(a, b);
                fn mul_add(a: $vector, b: $vector, c: $vector) = $fma(a, b, c);
            }

            #[inline(always)]
            fn exchange(self, a: $vector, b: $vector, block: usize) -> [$vector; 2] {
                let [first, second] = exchange_indices!($index, $lanes, block);
                // SAFETY: `self` proves that the CPU has the instruction.
                unsafe { [$permute(a, first, b), $permute(a, second, b)] }
            }

            #[inline(always)]
            fn unzip(self, a: $vector, b: $vector) -> [$vector; 2] {
                let (a, b) = (cast(a), cast(b));
                // SAFETY: `self` proves that the CPU has the instruction.
                cast(unsafe { [_mm512_shuffle_ps(a, b, 0x88), _mm512_shuffle_ps(a, b, 0xdd)] })
            }

            #[inline(always)]
            unsafe fn load_pieces(self, from: impl Fn(usize) -> *const $real) -> $vector {
                // SAFETY: the caller promises the four pieces, and these loads need no alignment.
                cast(unsafe {
                    let mut all = _mm512_castps128_ps512(_mm_loadu_ps(from(0).cast()));
                    all = _mm512_insertf32x4(all, _mm_loadu_ps(from(1).cast()), 1);
                    all = _mm512_insertf32x4(all, _mm_loadu_ps(from(2).cast()), 2);
                    _mm512_insertf32x4(all, _mm_loadu_ps(from(3).cast()), 3)
                })
            }

            #[inline(always)]
            unsafe fn store_streaming(self, to: *mut $real, vector: $vector) {
                // SAFETY: the caller promises a writable, aligned vector, and a fence.
                unsafe { $stream(to, vector) }
            }

            #[inline(always)]
            unsafe fn load_first(self, from: *const $real, len: usize) -> $vector {
                // SAFETY: the caller promises `len` lanes, and masked ones are not touched.
                unsafe { $load_masked(((1u32 << len) - 1) as _, from) }
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut $real, len: usize, vector: $vector) {
                // SAFETY: the caller promises `len` lanes, and masked ones are not touched.
                unsafe { $store_masked(to, ((1u32 << len) - 1) as _, vector) }
            }
        }
    };
}

vectors!(
    f32, __m512, i32, 16,
    _mm512_set1_ps _mm512_add_ps _mm512_mul_ps _mm512_fmadd_ps _mm512_permutex2var_ps
    _mm512_loadu_ps _mm512_storeu_ps _mm512_stream_ps _mm512_maskz_loadu_ps _mm512_mask_storeu_ps
);
vectors!(
    f64, __m512d, i64, 8,
    _mm512_set1_pd _mm512_add_pd _mm512_mul_pd _mm512_fmadd_pd _mm512_permutex2var_pd
    _mm512_loadu_pd _mm512_storeu_pd _mm512_stream_pd _mm512_maskz_loadu_pd _mm512_mask_storeu_pd
);

words! {
    Avx512, __m512i, 16;
    fn splat_word(word: u32) = _mm512_set1_epi32(word as i32);
    fn and(a: __m512i, b: __m512i) = _mm512_and_si512(a, b);
    fn shift_left(words: __m512i, bits: i32) = _mm512_sll_epi32(words, _mm_cvtsi32_si128(bits));
    fn shift_right(words: __m512i, bits: i32) = _mm512_srl_epi32(words, _mm_cvtsi32_si128(bits));
    fn add_words(a: __m512i, b: __m512i) = _mm512_add_epi32(a, b);
    fn mul_words(a: __m512i, b: __m512i) = _mm512_mullo_epi32(a, b);
    fn to_floats(words: __m512i) = _mm512_cvtepi32_ps(words);
    fn widen_f16(words: __m512i) = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words));
    load load_bytes(bytes: u8) = _mm512_cvtepu8_epi32(cast(bytes));
    load load_shorts(shorts: u16) = _mm512_cvtepu16_epi32(cast(shorts));
    load load_f16(halves: half::f16) = _mm512_cvtph_ps(cast(halves));
}
