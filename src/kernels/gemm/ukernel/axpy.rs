//! The kernel for so few rows that only memory sets the pace. It keeps a vector of each of some
//! rows of B in registers, so that every load instruction walks one row a line at a time. Hardware
//! prefetchers follow that at up to twice the speed of a tile's pattern.

use super::epilogue::{accumulate, store};
use super::table::MAX_ROWS;
use super::tile::{RowsOfA, Tile};
use crate::kernels::simd::{Routine, Simd, prefetch_near};
use crate::kernels::tuning::blocked::{AXPY_DEPTH as DEPTH, AXPY_DEPTH_IF_COLLIDING};
use crate::kernels::tuning::prefetch::AXPY_BYTES_AHEAD;
use crate::tensor::Real;

/// It is valid if the tile is, with at most `MAX_ROWS` rows and `DEPTH` terms, which are in `steps`.
pub struct Axpy<'a, T>(pub &'a Tile<'a, T>);

impl<T: Real> Axpy<'_, T> {
    /// # Safety
    /// It must be valid, and `depth` be the tile's.
    #[inline(always)]
    unsafe fn strips<S: Simd<T>>(&self, simd: S, a: &[[T; DEPTH]], depth: usize) {
        let Tile { b, b_step, c, c_rows, c_strips, scales, .. } = *self.0;
        for (index, strip) in c_strips.iter().enumerate() {
            let mut terms = [simd.splat(T::ZERO); DEPTH];
            for (p, term) in terms[..depth].iter_mut().enumerate() {
                let from = b.wrapping_add(index * S::LANES).wrapping_offset(p as isize * b_step);
                prefetch_near(from.wrapping_byte_add(AXPY_BYTES_AHEAD));
                // SAFETY: a valid tile has this term of this strip in B.
                *term = unsafe { simd.load_first(from, strip.len) };
            }
            for (a, row) in a.iter().zip(c_rows) {
                let mut sum = simd.splat(T::ZERO);
                for (&a, &term) in a.iter().zip(&terms[..depth]) {
                    sum = simd.mul_add(simd.splat(a), term, sum);
                }
                let place = |_, _| (c.wrapping_offset(row + strip.offset), strip.len);
                // SAFETY: this is a strip of a valid tile's C.
                unsafe { store(simd, accumulate(simd, [[sum]], scales, place), place) };
            }
        }
    }
}

impl<T: Real> Routine<T> for Axpy<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let RowsOfA { first, rows, steps, .. } = self.0.a;
        let mut a = [[T::ZERO; DEPTH]; MAX_ROWS];
        for (values, row) in a.iter_mut().zip(rows) {
            for (value, step) in values.iter_mut().zip(steps) {
                // SAFETY: a valid tile has this term of this row in A.
                *value = unsafe { first.wrapping_offset(row + step).read() };
            }
        }
        let a = &a[..rows.len()];
        // The same call thrice, so that the common cases are unrolled.
        // SAFETY: the caller promises a valid tile, and each arm passes its depth.
        unsafe {
            match steps.len() {
                DEPTH => self.strips(simd, a, DEPTH),
                AXPY_DEPTH_IF_COLLIDING => self.strips(simd, a, AXPY_DEPTH_IF_COLLIDING),
                depth => self.strips(simd, a, depth),
            }
        }
    }
}
