//! A complex product as a real one with twice the columns and twice the depth.
//!
//! A and C are read as they lie, with real and imaginary parts side by side. Each element of B is
//! packed as the two rows `[re, im]` and `[-im, re]`, which the two parts of A's element multiply.
//! This is the "1m" method of Van Zee (2020), and the real kernel runs it at its full speed.

use super::format::PanelFormat;
use super::strips::Strips;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{Routine, Simd};
use crate::tensor::Real;

/// Which complex operands are conjugated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conjugate {
    pub a: bool,
    pub b: bool,
}

#[inline]
fn times<T: Real>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
    [a * c - b * d, a * d + b * c]
}

/// Fills in the odd rows of packed B from the even ones, and applies the conjugations and a
/// complex α. It is valid if the even rows have been gathered into `dense`.
pub struct Expand<T> {
    pub dense: *mut T,
    pub format: PanelFormat,
    pub rows: usize,
    pub columns: usize,
    pub conjugate: Conjugate,
    pub alpha: [T; 2],
}

/// One value in the real lanes, and another in the imaginary ones.
#[inline(always)]
fn alternating<T: Real, S: Simd<T>>(simd: S, re: T, im: T) -> S::Vector {
    simd.exchange(simd.splat(re), simd.splat(im), 1)[0]
}

#[inline(always)]
fn swap_parts<T: Real, S: Simd<T>>(simd: S, elements: S::Vector) -> S::Vector {
    let [re, im] = simd.exchange(elements, elements, 1);
    simd.exchange(im, re, 1)[0]
}

impl<T: Real> Routine<T> for Expand<T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Self { dense, format, rows, columns, conjugate, alpha: [re, im] } = *self;
        let a_sign = if conjugate.a { -T::ONE } else { T::ONE };
        let b_signs = alternating(simd, T::ONE, if conjugate.b { -T::ONE } else { T::ONE });
        let (odd_signs, cross) = (alternating(simd, -a_sign, a_sign), alternating(simd, -im, im));
        for (panel, columns) in pieces(0..columns, format.width()).enumerate() {
            for pair in 0..rows / 2 {
                let row = dense.wrapping_add(format.row(panel, 2 * pair));
                for strip in 0..columns.len().div_ceil(S::LANES) {
                    let at = row.wrapping_add(strip * S::LANES);
                    // SAFETY: this even row was gathered, and a short strip was padded.
                    let mut even = simd.mul(unsafe { simd.load(at) }, b_signs);
                    if im != T::ZERO {
                        let straight = simd.mul(even, simd.splat(re));
                        even = simd.mul_add(swap_parts(simd, even), cross, straight);
                    }
                    let odd = simd.mul(swap_parts(simd, even), odd_signs);
                    // SAFETY: the panel has room for whole vectors, in this row and in the odd one after it.
                    unsafe {
                        simd.store(at, even);
                        simd.store(at.add(format.row(0, 1)), odd);
                    }
                }
            }
        }
    }
}

/// Multiplies a block of C by a complex β.
///
/// # Safety
/// Each strip of each row must be adjacent, initialised and writable.
#[cold]
pub unsafe fn scale_block<T: Real>(c: *mut T, rows: &[isize], strips: Strips<'_>, beta: [T; 2]) {
    for row in rows {
        for strip in strips.strips {
            let start = c.wrapping_offset(row + strip.offset).cast::<[T; 2]>();
            // SAFETY: the caller promises this strip, which holds whole elements since vectors are even.
            let elements = unsafe { std::slice::from_raw_parts_mut(start, strip.len / 2) };
            elements.iter_mut().for_each(|element| *element = times(beta, *element));
        }
    }
}
