//! What happens to a sum on its way to C: `activation((α · sum + β · c) · factor + bias)`.
//!
//! Every kernel ends each pass with [`accumulate`]. [`finish`] follows the last pass, either at once
//! or as a routine of its own, which keeps it out of the many sizes of tile.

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
    pub const PLAIN: Self = {
        let (alpha, beta) = ([T::ONE, T::ZERO], [T::ZERO; 2]);
        Self { alpha, beta, bias: None, activation: Activation::Identity }
    };

    #[inline(always)]
    pub fn reads_c(&self) -> bool {
        self.beta != [T::ZERO; 2]
    }

    /// α and β for a kernel that takes only real ones. A complex α is applied while B is packed,
    /// and a complex β before the first pass.
    #[inline(always)]
    pub fn real_scales(&self) -> [T; 2] {
        [self.alpha, self.beta].map(|[re, im]| if im == T::ZERO { re } else { T::ONE })
    }

    /// Whether [`finish`] does anything.
    #[inline]
    pub fn finishes(&self) -> bool {
        self.bias.is_some() || self.activation != Activation::Identity
    }

    /// For one of so many passes over a sum: later ones add to C, and only the last finishes.
    #[inline]
    pub fn for_pass(mut self, pass: usize, passes: usize) -> Self {
        if pass > 0 {
            self.beta = [T::ONE, T::ZERO];
        }
        let is_last = pass + 1 >= passes;
        if is_last { self } else { Self { alpha: self.alpha, beta: self.beta, ..Self::PLAIN } }
    }
}

/// The address in C of the vector at a row and a column of some sums, and how many lanes it has.
pub trait Place<T>: Fn(usize, usize) -> (*mut T, usize) + Copy {}
impl<T, F: Fn(usize, usize) -> (*mut T, usize) + Copy> Place<T> for F {}

/// `sum = α · sum + β · c`. All these loads come before any [`store`], since a load waits for a
/// masked store near it.
///
/// # Safety
/// Each place must be readable and initialised, unless β is 0.
#[inline(always)]
pub unsafe fn accumulate<T: Real, S: Simd<T>, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    mut sums: [[S::Vector; COLUMNS]; ROWS],
    [alpha, beta]: [T; 2],
    place: impl Place<T>,
) -> [[S::Vector; COLUMNS]; ROWS] {
    if alpha != T::ONE {
        for sum in sums.as_flattened_mut() {
            *sum = simd.mul(*sum, simd.splat(alpha));
        }
    }
    if beta != T::ZERO {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (column, sum) in sums.iter_mut().enumerate() {
                let (from, len) = place(row, column);
                // SAFETY: the caller promises these lanes, since β is not 0.
                *sum = simd.mul_add(simd.splat(beta), unsafe { simd.load_first(from, len) }, *sum);
            }
        }
    }
    sums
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

/// # Safety
/// Each place must be writable.
#[inline(always)]
pub unsafe fn store<T: Real, S: Simd<T>, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    values: [[S::Vector; COLUMNS]; ROWS],
    place: impl Place<T>,
) {
    for (row, values) in values.iter().enumerate() {
        for (column, &value) in values.iter().enumerate() {
            let (to, len) = place(row, column);
            // SAFETY: the caller promises that these lanes are writable.
            unsafe { simd.store_first(to, len, value) };
        }
    }
}
