//! AVX2 with FMA: 16 registers of 32 bytes.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::isa::Isa;
use super::vector::{Routine, Simd, intrinsics, pin};
use super::words::words;

#[derive(Clone, Copy)]
pub struct Avx2(pub(super) ());

impl Avx2 {
    /// All ones in the first `bytes` bytes.
    #[inline(always)]
    fn mask(self, bytes: usize) -> __m256i {
        let starts = cast([0i32, 4, 8, 12, 16, 20, 24, 28]);
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes as i32), starts) }
    }

    /// Stores the first `bytes`, a multiple of 4 below 32. AMD's masked store is much slower.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store_bytes(self, mut to: *mut f32, bytes: usize, vector: __m256) {
        // SAFETY: only those bytes are stored, and `self` proves that the CPU has the instructions.
        unsafe {
            let mut rest = _mm256_castps256_ps128(vector);
            if bytes & 16 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps(vector, 1));
            }
            if bytes & 8 != 0 {
                _mm_storeu_si64(to.cast(), cast(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if bytes & 4 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }

    #[inline(always)]
    fn exchange_bytes(self, a: __m256, b: __m256, bytes: usize) -> [__m256; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            match bytes {
                16 => [_mm256_permute2f128_ps(a, b, 0x20), _mm256_permute2f128_ps(a, b, 0x31)],
                8 => [_mm256_shuffle_ps(a, b, 0x44), _mm256_shuffle_ps(a, b, 0xee)],
                _ => [
                    _mm256_blend_ps(a, _mm256_moveldup_ps(b), 0xaa),
                    _mm256_blend_ps(_mm256_movehdup_ps(a), b, 0xaa),
                ],
            }
        }
    }
}

macro_rules! vectors {
    (
        $real:ty, $vector:ty, $lanes:literal,
        $splat:ident $add:ident $mul:ident $fma:ident
        $load:ident $store:ident $stream:ident $load_masked:ident
    ) => {
        impl Simd<$real> for Avx2 {
            type Vector = $vector;
            const ISA: Isa = Isa::Avx2;

            pin!($vector, "avx", ymm_reg);

            intrinsics! {
                $real, "avx2,fma,f16c", $load, $store;
                fn splat(value: $real) = $splat(value);
                fn add(a: $vector, b: $vector) = $add(a, b);
                fn mul(a: $vector, b: $vector) = $mul(a, b);
                fn mul_add(a: $vector, b: $vector, c: $vector) = $fma(a, b, c);
            }

            #[inline(always)]
            fn exchange(self, a: $vector, b: $vector, block: usize) -> [$vector; 2] {
                cast(self.exchange_bytes(cast(a), cast(b), block * size_of::<$real>()))
            }

            #[inline(always)]
            fn unzip(self, a: $vector, b: $vector) -> [$vector; 2] {
                let (a, b) = (cast(a), cast(b));
                // SAFETY: `self` proves that the CPU has the instruction.
                cast(unsafe { [_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd)] })
            }

            #[inline(always)]
            unsafe fn load_pieces(self, from: impl Fn(usize) -> *const $real) -> $vector {
                // SAFETY: the caller promises both pieces, and these loads need no alignment.
                cast(unsafe { _mm256_loadu2_m128(from(1).cast(), from(0).cast()) })
            }

            #[inline(always)]
            unsafe fn store_streaming(self, to: *mut $real, vector: $vector) {
                // SAFETY: the caller promises a writable, aligned vector, and a fence.
                unsafe { $stream(to, vector) }
            }

            #[inline(always)]
            unsafe fn load_first(self, from: *const $real, len: usize) -> $vector {
                let mask = self.mask(len * size_of::<$real>());
                // SAFETY: the caller promises `len` lanes, and masked ones are not touched.
                unsafe { if len == $lanes { $load(from) } else { $load_masked(from, mask) } }
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut $real, len: usize, vector: $vector) {
                // SAFETY: the caller promises `len` writable lanes.
                unsafe {
                    match len {
                        $lanes => $store(to, vector),
                        _ => self.store_bytes(to.cast(), len * size_of::<$real>(), cast(vector)),
                    }
                }
            }
        }
    };
}

vectors!(
    f32, __m256, 8,
    _mm256_set1_ps _mm256_add_ps _mm256_mul_ps _mm256_fmadd_ps
    _mm256_loadu_ps _mm256_storeu_ps _mm256_stream_ps _mm256_maskload_ps
);
vectors!(
    f64, __m256d, 4,
    _mm256_set1_pd _mm256_add_pd _mm256_mul_pd _mm256_fmadd_pd
    _mm256_loadu_pd _mm256_storeu_pd _mm256_stream_pd _mm256_maskload_pd
);

words! {
    Avx2, __m256i, 8;
    fn splat_word(word: u32) = _mm256_set1_epi32(word as i32);
    fn and(a: __m256i, b: __m256i) = _mm256_and_si256(a, b);
    fn shift_left(words: __m256i, bits: i32) = _mm256_sll_epi32(words, _mm_cvtsi32_si128(bits));
    fn shift_right(words: __m256i, bits: i32) = _mm256_srl_epi32(words, _mm_cvtsi32_si128(bits));
    fn add_words(a: __m256i, b: __m256i) = _mm256_add_epi32(a, b);
    fn mul_words(a: __m256i, b: __m256i) = _mm256_mullo_epi32(a, b);
    fn to_floats(words: __m256i) = _mm256_cvtepi32_ps(words);
    fn widen_f16(words: __m256i) = {
        let lows = _mm256_shuffle_epi8(words, _mm256_set1_epi64x(0x0d0c_0908_0504_0100));
        _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(lows, 0x08)))
    };
    load load_bytes(bytes: u8) = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(bytes)));
    load load_shorts(shorts: u16) = _mm256_cvtepu16_epi32(cast(shorts));
    load load_f16(halves: half::f16) = _mm256_cvtph_ps(cast(halves));
}
