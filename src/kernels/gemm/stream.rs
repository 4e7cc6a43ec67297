//! The kernel for so few rows that only memory sets the pace. It keeps a vector of each of some
//! rows of B in registers, so that every load instruction walks one row a line at a time. Hardware
//! prefetchers follow that at up to twice the speed of a tile's pattern.

use super::routines::MAX_ROWS;
use super::tile::Tile;
use crate::kernels::simd::{CACHE_LINE, Routine, Simd, prefetch_near};
use crate::tensor::Real;

pub const DEPTH: usize = 12;
/// The depth when B's rows share a cache set and a line takes several loads: no more than its ways.
pub const WAYS: usize = 8;
pub const STRIPS: usize = 32;
/// The hardware stops at the end of each page, and this carries it over.
const BYTES_AHEAD: usize = 4 * CACHE_LINE;

pub struct Stream<'a, T>(&'a Tile<'a, T>);

impl<T: Real> Stream<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the tile be valid, with at most `MAX_ROWS` rows and `DEPTH` terms,
    /// which are in `a_steps`.
    pub unsafe fn run<S: Simd<T>>(tile: &Tile<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(&Stream(tile)) }
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn strips<S: Simd<T>>(&self, simd: S, a: &[[T; DEPTH]], depth: usize) {
        let Tile { b, b_step, c, c_rows, c_strips, alpha, beta, .. } = *self.0;
        for (index, strip) in c_strips.iter().enumerate() {
            let mut terms = [simd.splat(T::ZERO); DEPTH];
            for (p, term) in terms[..depth].iter_mut().enumerate() {
                let from = b.wrapping_add(index * S::LANES).wrapping_offset(p as isize * b_step);
                prefetch_near(from.wrapping_byte_add(BYTES_AHEAD));
                // SAFETY: the tile is valid.
                *term = unsafe { simd.load_first(from, strip.len) };
            }
            for (a, row) in a.iter().zip(c_rows) {
                let mut sum = simd.splat(T::ZERO);
                for (&a, &term) in a.iter().zip(&terms[..depth]) {
                    sum = simd.mul_add(simd.splat(a), term, sum);
                }
                sum = simd.mul(sum, simd.splat(alpha));
                let at = c.wrapping_offset(row + strip.offset);
                // SAFETY: the tile is valid, and C is read only if β is not 0.
                unsafe {
                    if beta != T::ZERO {
                        sum = simd.mul_add(simd.splat(beta), simd.load_first(at, strip.len), sum);
                    }
                    simd.store_first(at, strip.len, sum);
                }
            }
        }
    }
}

impl<T: Real> Routine<T> for Stream<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Tile { a: first, a_rows, a_steps, .. } = *self.0;
        let mut a = [[T::ZERO; DEPTH]; MAX_ROWS];
        for (values, row) in a.iter_mut().zip(a_rows) {
            for (value, step) in values.iter_mut().zip(a_steps) {
                // SAFETY: the tile is valid.
                *value = unsafe { first.wrapping_offset(row + step).read() };
            }
        }
        // SAFETY: the tile is valid. The same call, so that the common cases are unrolled.
        unsafe {
            match a_steps.len() {
                DEPTH => self.strips(simd, &a[..a_rows.len()], DEPTH),
                WAYS => self.strips(simd, &a[..a_rows.len()], WAYS),
                depth => self.strips(simd, &a[..a_rows.len()], depth),
            }
        }
    }
}
