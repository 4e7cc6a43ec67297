//! Complex arithmetic on vectors that have each element's real and imaginary parts side by side.
//!
//! A kernel multiplies B as it lies by the real parts of A, and again by the imaginary ones. That is four
//! real sums for each element, which meet only at the end of a block. So the factors can change places.

use crate::kernels::simd::Simd;
use crate::tensor::Real;

/// Which complex operands are conjugated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conjugate {
    pub a: bool,
    pub b: bool,
}

impl Conjugate {
    /// The sum of the complex products, from the sums for A's real parts and for its imaginary ones.
    #[inline(always)]
    pub fn join<T: Real, S: Simd<T>>(self, simd: S, [re, im]: [S::Vector; 2]) -> S::Vector {
        let [a, b] = [self.a, self.b].map(|is_negated| if is_negated { -T::ONE } else { T::ONE });
        let straight = simd.mul(re, alternating(simd, T::ONE, b));
        simd.mul_add(swap_parts(simd, im), alternating(simd, -(a * b), a), straight)
    }
}

/// `sum + i · factor · elements`.
#[inline(always)]
pub fn add_imaginary<T: Real, S: Simd<T>>(
    simd: S,
    sum: S::Vector,
    factor: T,
    elements: S::Vector,
) -> S::Vector {
    simd.mul_add(alternating(simd, -factor, factor), swap_parts(simd, elements), sum)
}

/// Each element's real part in both its lanes, and the same for the imaginary one. If `UNIT` is 1, the
/// first is the elements themselves.
#[inline(always)]
pub fn spread_parts<T: Real, S: Simd<T>, const UNIT: usize>(
    simd: S,
    elements: S::Vector,
) -> [S::Vector; 2] {
    if UNIT == 2 { simd.exchange(elements, elements, 1) } else { [elements; 2] }
}

#[inline(always)]
fn alternating<T: Real, S: Simd<T>>(simd: S, re: T, im: T) -> S::Vector {
    simd.exchange(simd.splat(re), simd.splat(im), 1)[0]
}

#[inline(always)]
fn swap_parts<T: Real, S: Simd<T>>(simd: S, elements: S::Vector) -> S::Vector {
    let [re, im] = simd.exchange(elements, elements, 1);
    simd.exchange(im, re, 1)[0]
}
