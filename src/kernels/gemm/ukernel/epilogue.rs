//! What happens to a sum on its way to C: `activation((α · sum + β · c) · factor + bias)`.
//!
//! Every kernel calls [`accumulate`] at the end of each pass. [`finish`] follows the last pass,
//! either at once or as a routine of its own, which keeps it out of the many sizes of tile.

use crate::kernels::activation::Activation;
use crate::kernels::simd::Simd;
use crate::tensor::Real;

#[derive(Clone, Copy)]
pub struct Epilogue<T> {
    /// Real and imaginary parts.
    pub alpha: [T; 2],
    pub beta: [T; 2],
    pub bias: Option<Bias<T>>,
    pub activation: Activation,
}

/// Where the bias starts, and the factors that come before it, which have its strides.
#[derive(Clone, Copy)]
pub struct Bias<T> {
    pub addends: *const T,
    pub factors: Option<*const T>,
}

impl<T> Bias<T> {
    #[inline(always)]
    pub fn offset(self, count: isize) -> Self {
        let factors = self.factors.map(|first| first.wrapping_offset(count));
        Self { addends: self.addends.wrapping_offset(count), factors }
    }
}

impl<T: Real> Epilogue<T> {
    /// Writes the sum as it is.
    pub const PLAIN: Self = Self {
        alpha: [T::ONE, T::ZERO],
        beta: [T::ZERO; 2],
        bias: None,
        activation: Activation::Identity,
    };

    #[inline(always)]
    pub fn reads_c(&self) -> bool {
        self.beta != [T::ZERO; 2]
    }

    /// Whether [`finish`] does anything.
    #[inline]
    pub fn finishes(&self) -> bool {
        self.bias.is_some() || self.activation != Activation::Identity
    }

    /// For one of several passes over a sum: later ones add to C, and only the last finishes.
    #[inline]
    pub fn for_pass(mut self, is_first: bool, is_last: bool) -> Self {
        if !is_first {
            self.beta = [T::ONE, T::ZERO];
        }
        if is_last { self } else { Self { alpha: self.alpha, beta: self.beta, ..Self::PLAIN } }
    }
}

/// `sum = α · sum + β · old(row, column)`. With β = 0 it never calls `old`.
///
/// All loads come before the caller's stores, since a load waits for a masked store near it.
#[inline(always)]
pub fn accumulate<T: Real, S: Simd<T>, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    sums: &mut [[S::Vector; COLUMNS]; ROWS],
    [alpha, beta]: [T; 2],
    old: impl Fn(usize, usize) -> S::Vector,
) {
    if alpha != T::ONE {
        for sum in sums.as_flattened_mut() {
            *sum = simd.mul(*sum, simd.splat(alpha));
        }
    }
    if beta != T::ZERO {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = simd.mul_add(simd.splat(beta), old(row, column), *sum);
            }
        }
    }
}

/// `value = activation(value · factor + bias)`. `load` gives the vector at a row and a column, from
/// the start of the factors or of the addends.
#[inline(always)]
pub fn finish<T: Real, S: Simd<T>, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    values: &mut [[S::Vector; COLUMNS]; ROWS],
    (bias, activation): (Option<Bias<T>>, Activation),
    load: impl Fn(*const T, usize, usize) -> S::Vector,
) {
    if let Some(Bias { addends, factors }) = bias {
        for (row, values) in values.iter_mut().enumerate() {
            for (column, value) in values.iter_mut().enumerate() {
                if let Some(factors) = factors {
                    *value = simd.mul(*value, load(factors, row, column));
                }
                *value = simd.add(*value, load(addends, row, column));
            }
        }
    }
    if activation != Activation::Identity {
        for value in values.as_flattened_mut() {
            // A copy, so that the values stay in registers.
            let mut lanes = [*value];
            activation.apply_to::<T>(bytemuck::must_cast_slice_mut(&mut lanes));
            *value = lanes[0];
        }
    }
}
