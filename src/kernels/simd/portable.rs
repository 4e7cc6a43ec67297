//! Arrays in place of vectors, for any CPU.

use std::array::from_fn;

use super::isa::Isa;
use super::vector::{Routine, Simd};
use super::words::Words;
use crate::tensor::Real;

/// `LANES` must make 16 bytes.
#[derive(Clone, Copy)]
pub struct Arrays<const LANES: usize>;

impl<T: Real, const LANES: usize> Simd<T> for Arrays<LANES> {
    type Vector = [T; LANES];
    const ISA: Isa = Isa::Portable;

    #[inline(never)]
    unsafe fn enter<R: Routine<T>>(routine: &R) {
        // SAFETY: the caller promises a valid routine.
        unsafe { routine.run(Self) }
    }

    #[inline(always)]
    fn splat(self, value: T) -> Self::Vector {
        [value; LANES]
    }

    #[inline(always)]
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| a[i] + b[i])
    }

    #[inline(always)]
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| a[i] * b[i])
    }

    /// Rounds twice: a fused one would be a slow library call on the CPUs that come here.
    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline(always)]
    fn exchange(self, a: Self::Vector, b: Self::Vector, block: usize) -> [Self::Vector; 2] {
        [0, block]
            .map(|odd| from_fn(|i| if i & block == 0 { a[i + odd] } else { b[i - block + odd] }))
    }

    #[inline(always)]
    fn unzip(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        let lane = |i: usize| if i < LANES { a[i] } else { b[i - LANES] };
        [from_fn(|i| lane(2 * i)), from_fn(|i| lane(2 * i + 1))]
    }

    #[inline(always)]
    unsafe fn load(self, from: *const T) -> Self::Vector {
        // SAFETY: the caller promises `LANES` readable elements.
        unsafe { from.cast::<Self::Vector>().read() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, vector: Self::Vector) {
        // SAFETY: the caller promises `LANES` writable elements.
        unsafe { to.cast::<Self::Vector>().write(vector) }
    }
}

impl<const LANES: usize> Words for Arrays<LANES> {
    type Words = [u32; 4];

    #[inline(always)]
    fn splat_word(self, word: u32) -> [u32; 4] {
        [word; 4]
    }

    #[inline(always)]
    fn and(self, a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        from_fn(|i| a[i] & b[i])
    }

    #[inline(always)]
    fn shift_left(self, words: [u32; 4], bits: i32) -> [u32; 4] {
        words.map(|word| word << bits)
    }

    #[inline(always)]
    fn shift_right(self, words: [u32; 4], bits: i32) -> [u32; 4] {
        words.map(|word| word >> bits)
    }

    #[inline(always)]
    fn add_words(self, a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    #[inline(always)]
    fn mul_words(self, a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        from_fn(|i| a[i].wrapping_mul(b[i]))
    }

    #[inline(always)]
    fn to_floats(self, words: [u32; 4]) -> [u32; 4] {
        words.map(|word| (word as i32 as f32).to_bits())
    }

    #[inline(always)]
    fn widen_f16(self, words: [u32; 4]) -> [u32; 4] {
        words.map(|word| half::f16::from_bits(word as u16).to_f32_const().to_bits())
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> [u32; 4] {
        // SAFETY: the caller promises a number for each lane.
        unsafe { from.cast::<[u8; 4]>().read() }.map(u32::from)
    }

    #[inline(always)]
    unsafe fn load_shorts(self, from: *const u16) -> [u32; 4] {
        // SAFETY: the caller promises a number for each lane.
        unsafe { from.cast::<[u16; 4]>().read() }.map(u32::from)
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const half::f16) -> [u32; 4] {
        // SAFETY: the caller promises a number for each lane.
        unsafe { from.cast::<[half::f16; 4]>().read() }.map(|it| it.to_f32_const().to_bits())
    }
}
