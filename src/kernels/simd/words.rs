//! Vectors of 32-bit words, from which narrow numbers are unpacked.

use bytemuck::cast;
use half::{bf16, f16};

use super::vector::{MAX_LANES, Simd};
use crate::tensor::Real;

/// A word for each lane of a vector of `f32`. Arithmetic wraps, and counts of bits are constants.
pub trait Words: Copy {
    type Words: bytemuck::Pod;

    fn splat_word(self, word: u32) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, words: Self::Words, bits: i32) -> Self::Words;
    fn shift_right(self, words: Self::Words, bits: i32) -> Self::Words;
    fn add_words(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn mul_words(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// The bits of the `f32` that is nearest to each signed word.
    fn to_floats(self, words: Self::Words) -> Self::Words;
    /// The bits of the `f32` that the low half of each word stands for as an f16.
    fn widen_f16(self, words: Self::Words) -> Self::Words;

    /// These two extend each number with zeros.
    ///
    /// # Safety
    /// One must be readable for each lane.
    unsafe fn load_bytes(self, from: *const u8) -> Self::Words;
    /// # Safety
    /// One must be readable for each lane.
    unsafe fn load_shorts(self, from: *const u16) -> Self::Words;
    /// The bits of each as an `f32`.
    ///
    /// # Safety
    /// One must be readable for each lane.
    unsafe fn load_f16(self, from: *const f16) -> Self::Words;
}

/// A number that is read as a `T`, with the same value.
pub trait Load<T: Real>: Copy + Default + 'static {
    fn widen(self) -> T;

    /// From a vector that was loaded as `T`, the number at an index within each lane.
    fn within<S: Simd<T>>(simd: S, lanes: S::Vector, index: usize) -> S::Vector;

    /// # Safety
    /// One must be readable for each lane.
    unsafe fn load<S: Simd<T>>(simd: S, from: *const Self) -> S::Vector;

    /// Loads `len` lanes, and makes the rest zero.
    ///
    /// # Safety
    /// `len` numbers must be readable, and be at most `LANES`.
    #[inline(always)]
    unsafe fn load_first<S: Simd<T>>(simd: S, from: *const Self, len: usize) -> S::Vector {
        // SAFETY: the caller promises `len` readable numbers, and `lanes` holds those of any vector.
        unsafe {
            if len == S::LANES {
                return Self::load(simd, from);
            }
            let mut lanes = [Self::default(); MAX_LANES];
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), len);
            Self::load(simd, lanes.as_ptr())
        }
    }
}

impl<T: Real> Load<T> for T {
    #[inline(always)]
    fn widen(self) -> T {
        self
    }

    #[inline(always)]
    fn within<S: Simd<T>>(_: S, lanes: S::Vector, _: usize) -> S::Vector {
        lanes
    }

    #[inline(always)]
    unsafe fn load<S: Simd<T>>(simd: S, from: *const T) -> S::Vector {
        // SAFETY: the caller promises a readable vector.
        unsafe { simd.load(from) }
    }

    #[inline(always)]
    unsafe fn load_first<S: Simd<T>>(simd: S, from: *const T, len: usize) -> S::Vector {
        // SAFETY: the caller promises `len` lanes.
        unsafe { simd.load_first(from, len) }
    }
}

#[inline(always)]
fn is_low_half(index: usize) -> bool {
    (index == 0) == cfg!(target_endian = "little")
}

impl Load<f32> for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn within<S: Simd<f32>>(simd: S, lanes: S::Vector, index: usize) -> S::Vector {
        cast(match is_low_half(index) {
            true => simd.shift_left(cast(lanes), 16),
            false => simd.and(cast(lanes), simd.splat_word(0xffff_0000)),
        })
    }

    #[inline(always)]
    unsafe fn load<S: Simd<f32>>(simd: S, from: *const Self) -> S::Vector {
        // SAFETY: the caller promises a number for each lane.
        cast(simd.shift_left(unsafe { simd.load_shorts(from.cast()) }, 16))
    }
}

impl Load<f32> for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32_const()
    }

    #[inline(always)]
    fn within<S: Simd<f32>>(simd: S, lanes: S::Vector, index: usize) -> S::Vector {
        cast(simd.widen_f16(simd.shift_right(cast(lanes), if is_low_half(index) { 0 } else { 16 })))
    }

    #[inline(always)]
    unsafe fn load<S: Simd<f32>>(simd: S, from: *const Self) -> S::Vector {
        // SAFETY: the caller promises a number for each lane.
        cast(unsafe { simd.load_f16(from) })
    }
}

/// Implements [`Words`] for an instruction set. Its loads get the numbers as arrays.
#[allow(unused_macros)]
macro_rules! words {
    (
        $set:ty, $words:ty, $lanes:literal;
        $(fn $name:ident($($argument:ident: $type:ty),*) = $body:expr;)*
        $(load $load:ident($numbers:ident: $number:ty) = $loaded:expr;)*
    ) => {
        impl $crate::kernels::simd::words::Words for $set {
            type Words = $words;

            $(
                #[inline(always)]
                fn $name(self, $($argument: $type),*) -> $words {
                    // SAFETY: `self` proves that the CPU has the instructions.
                    bytemuck::cast(unsafe { $body })
                }
            )*
            $(
                #[inline(always)]
                unsafe fn $load(self, from: *const $number) -> $words {
                    // SAFETY: the caller promises the numbers, and `self` proves the instructions.
                    bytemuck::cast(unsafe {
                        let $numbers = from.cast::<[$number; $lanes]>().read();
                        $loaded
                    })
                }
            )*
        }
    };
}
#[allow(unused_imports)]
pub(super) use words;
