//! What happens to a sum on its way to C: `activation((α · sum + β · c) · factor + bias + residual)`.
//!
//! Every kernel ends each block with [`add_to_totals`]. α and β follow the last block, and then [`finish`]:
//! either at once, or as routines of their own, which keeps them out of the many sizes of tile.

use super::complex::Conjugate;
use crate::kernels::activation::Activation;
use crate::kernels::simd::Simd;
use crate::tensor::Real;

#[derive(Clone, Copy)]
pub struct Epilogue<T> {
    /// Real and imaginary parts.
    pub alpha: [T; 2],
    pub beta: [T; 2],
    pub bias: Option<Bias<T>>,
    pub residual: Option<Residual<T>>,
    pub activation: Activation,
}

/// An addend that lies as the whole of C does. So it needs no strides, but C must not be a staged box.
#[derive(Clone, Copy)]
pub struct Residual<T> {
    pub first: *const T,
    /// The address of C's first element.
    pub origin: usize,
}

impl<T> Residual<T> {
    /// Its element for this one of C.
    #[inline(always)]
    pub fn beside(self, c: *const T) -> *const T {
        self.first.wrapping_byte_add(c.addr().wrapping_sub(self.origin))
    }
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
        Self { alpha, beta, bias: None, residual: None, activation: Activation::Identity }
    };

    #[inline(always)]
    pub fn reads_c(&self) -> bool {
        self.beta != [T::ZERO; 2]
    }

    /// Whether α and β do anything.
    #[inline(always)]
    pub fn scales(&self) -> bool {
        self.reads_c() || self.alpha != [T::ONE, T::ZERO]
    }

    /// α and β, if they are real.
    #[inline(always)]
    pub fn real_scales(&self) -> [T; 2] {
        [self.alpha[0], self.beta[0]]
    }

    /// Whether [`finish`] does anything.
    #[inline]
    pub fn finishes(&self) -> bool {
        self.bias.is_some() || self.residual.is_some() || self.activation != Activation::Identity
    }

    /// For one of so many pieces of a sum over several axes: later ones add to C, and only the last finishes.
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

/// The totals, from the chains of one block and those at `place`, or from zeros unless it `adds`. They
/// are the first rows, if each has `UNIT` rows of chains. A total is never -0, so more zeros leave it alone.
///
/// # Safety
/// Each place must be readable and initialised, if it adds.
#[inline(always)]
pub unsafe fn add_to_totals<
    T: Real,
    S: Simd<T>,
    const ROWS: usize,
    const COLUMNS: usize,
    const UNIT: usize,
>(
    simd: S,
    mut sums: [[S::Vector; COLUMNS]; ROWS],
    complex: Option<Conjugate>,
    adds: bool,
    place: impl Place<T>,
) -> [[S::Vector; COLUMNS]; ROWS] {
    for row in 0..ROWS / UNIT {
        #[expect(clippy::needless_range_loop, reason = "it is the inner index of the sums")]
        for column in 0..COLUMNS {
            let parts = [sums[row * UNIT][column], sums[row * UNIT + UNIT - 1][column]];
            sums[row][column] = complex.map_or(
                parts[0],
                #[inline(always)]
                |it| it.join(simd, parts),
            );
        }
    }
    // The test is outside the loops, where the compiler does not always move it.
    if adds {
        for (row, sums) in sums[..ROWS / UNIT].iter_mut().enumerate() {
            for (column, sum) in sums.iter_mut().enumerate() {
                let (from, len) = place(row, column);
                // SAFETY: the caller promises these lanes, since it adds.
                *sum = simd.add(unsafe { simd.load_first(from, len) }, *sum);
            }
        }
    } else {
        for sum in sums[..ROWS / UNIT].as_flattened_mut() {
            *sum = simd.add(simd.splat(T::ZERO), *sum);
        }
    }
    sums
}

/// `total = α · total + β · c`. All these loads come before any [`store`], since a load waits for a
/// masked store near it.
///
/// # Safety
/// Each place must be readable and initialised, unless β is 0.
#[inline(always)]
pub unsafe fn scale<T: Real, S: Simd<T>, const COLUMNS: usize>(
    simd: S,
    totals: &mut [[S::Vector; COLUMNS]],
    [alpha, beta]: [T; 2],
    place: impl Place<T>,
) {
    if alpha != T::ONE {
        for total in totals.as_flattened_mut() {
            *total = simd.mul(*total, simd.splat(alpha));
        }
    }
    if beta != T::ZERO {
        for (row, totals) in totals.iter_mut().enumerate() {
            for (column, total) in totals.iter_mut().enumerate() {
                let (from, len) = place(row, column);
                // SAFETY: the caller promises these lanes, since β is not 0.
                let old = unsafe { simd.load_first(from, len) };
                *total = simd.mul_add(simd.splat(beta), old, *total);
            }
        }
    }
}

/// `value = activation(value · factor + bias + residual)`, unless the activation is long. `load` gives the
/// vector at a row and a column, from the start of the factors or of the addends.
#[inline(always)]
pub fn finish<T: Real, S: Simd<T>, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    values: &mut [[S::Vector; COLUMNS]; ROWS],
    (bias, activation): (Option<Bias<T>>, Activation),
    residual: Option<[[S::Vector; COLUMNS]; ROWS]>,
    load: impl Fn(*const T, usize, usize) -> S::Vector,
) {
    if let Some(Bias { addends, factors }) = bias {
        // The test is outside the loops, so that they are unrolled and the values stay in registers.
        if let Some(factors) = factors {
            for (row, values) in values.iter_mut().enumerate() {
                for (column, value) in values.iter_mut().enumerate() {
                    *value = simd.mul(*value, load(factors, row, column));
                }
            }
        }
        for (row, values) in values.iter_mut().enumerate() {
            for (column, value) in values.iter_mut().enumerate() {
                *value = simd.add(*value, load(addends, row, column));
            }
        }
    }
    if let Some(residual) = residual {
        for (value, addend) in values.as_flattened_mut().iter_mut().zip(residual.as_flattened()) {
            *value = simd.add(*value, *addend);
        }
    }
    if activation != Activation::Identity {
        for value in values.as_flattened_mut() {
            // A copy, so that the values stay in registers.
            let mut lanes = [*value];
            activation.apply_short::<T>(bytemuck::must_cast_slice_mut(&mut lanes));
            *value = lanes[0];
        }
    }
}

/// # Safety
/// Each place must be writable.
#[inline(always)]
pub unsafe fn store<T: Real, S: Simd<T>, const COLUMNS: usize>(
    simd: S,
    values: &[[S::Vector; COLUMNS]],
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
