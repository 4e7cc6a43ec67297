//! Scales, adds the bias and applies the activation, to rows of C that were just written.

use super::strips::{Spacing, Strips};
use crate::kernels::Activation;
use crate::kernels::simd::{MAX_LANES, Routine, Simd};
use crate::tensor::Real;

/// It is valid if the strips of C are adjacent and writable, and those of the bias readable.
pub struct Finish<'a, T> {
    pub c: *mut T,
    pub c_rows: &'a [isize],
    pub c_strips: Strips<'a>,
    pub bias: Option<Bias<'a, T>>,
    pub activation: Activation,
}

/// Where the bias starts, and the factors that come before it, which have its strides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine<T> {
    pub bias: *const T,
    pub factors: Option<*const T>,
}

impl<T> Affine<T> {
    #[inline(always)]
    pub fn wrapping_offset(self, count: isize) -> Self {
        let factors = self.factors.map(|first| first.wrapping_offset(count));
        Self { bias: self.bias.wrapping_offset(count), factors }
    }

    #[inline]
    pub fn cast<U>(self) -> Affine<U> {
        Affine { bias: self.bias.cast(), factors: self.factors.map(<*const T>::cast) }
    }
}

#[derive(Clone, Copy)]
pub struct Bias<'a, T> {
    pub first: Affine<T>,
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
}

impl<T: Real> Finish<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the argument be valid.
    pub unsafe fn run<S: Simd<T>>(finish: &Finish<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(finish) }
    }
}

impl<T: Real> Bias<'_, T> {
    /// # Safety
    /// The strip must be readable from `first`.
    #[inline(always)]
    unsafe fn load<S: Simd<T>>(
        &self,
        simd: S,
        first: *const T,
        row: usize,
        index: usize,
    ) -> S::Vector {
        let (row, strip) = (first.wrapping_offset(self.rows[row]), self.strips.strips[index]);
        // SAFETY: the caller's promise.
        unsafe {
            match strip.spacing {
                Spacing::Adjacent => simd.load_first(row.wrapping_offset(strip.offset), strip.len),
                Spacing::Repeated => simd.splat(row.wrapping_offset(strip.offset).read()),
                Spacing::Broken(_) | Spacing::Irregular => {
                    let mut lanes = [T::ZERO; MAX_LANES];
                    let offsets = &self.strips.lanes[index * S::LANES..][..strip.len];
                    for (lane, &offset) in lanes.iter_mut().zip(offsets) {
                        *lane = row.wrapping_offset(offset).read();
                    }
                    simd.load(lanes.as_ptr())
                }
            }
        }
    }
}

impl<T: Real> Routine<T> for Finish<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Self { c, c_rows, c_strips, bias, activation } = *self;
        for (row, &c_row) in c_rows.iter().enumerate() {
            for (index, strip) in c_strips.strips.iter().enumerate() {
                let at = c.wrapping_offset(c_row + strip.offset);
                // SAFETY: the argument is valid.
                let mut value = unsafe { simd.load_first(at, strip.len) };
                if let Some(bias) = &bias {
                    // SAFETY: the argument is valid.
                    unsafe {
                        if let Some(factors) = bias.first.factors {
                            value = simd.mul(value, bias.load(simd, factors, row, index));
                        }
                        value = simd.add(value, bias.load(simd, bias.first.bias, row, index));
                    }
                }
                if activation == Activation::Relu {
                    value = simd.max(simd.splat(T::ZERO), value);
                }
                // SAFETY: as above.
                unsafe { simd.store_first(at, strip.len, value) };
            }
        }
    }
}
