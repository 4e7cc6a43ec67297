//! Functions that a kernel applies to its output while that is still in cache.

use std::f64;

use super::simd::{Routine, Simd};
use crate::math;
use crate::tensor::Real;

/// A function of each element of a real output, applied after the bias.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`. NaN stays NaN.
    Relu,
    /// `x · (1 + erf(x / √2)) / 2`.
    Gelu,
    /// Its approximation `x · (1 + tanh(√(2 / π) · (x + 0.044715 · x³))) / 2`.
    GeluTanh,
    /// `x · sigmoid(x)`, which is also called swish.
    Silu,
}

/// The compiler turns it into vectors, if it has only arithmetic, comparisons and inlined helpers.
macro_rules! each {
    ($x:ident in $values:ident => $result:expr) => {
        for value in $values {
            let $x = *value;
            *value = $result;
        }
    };
}

impl Activation {
    /// Applies it to each value, with the bits that a kernel gives.
    ///
    /// ```
    /// let mut values = [-2.0, 3.0];
    /// unsnag::Activation::Relu.apply(&mut values);
    /// assert_eq!(values, [0.0, 3.0]);
    /// ```
    #[inline(always)]
    pub fn apply(self, values: &mut [f32]) {
        self.apply_short(values);
        self.apply_long(values);
    }

    /// The functions that are short enough for a kernel to apply to its registers.
    #[inline(always)]
    pub(crate) fn apply_short<T: Real>(self, values: &mut [T]) {
        match self {
            Self::Relu => each!(x in values => if x < T::ZERO { T::of(0.0) } else { x }),
            Self::Identity | Self::Gelu | Self::GeluTanh | Self::Silu => {}
        }
    }

    /// Whether [`apply_long`](Self::apply_long) does anything.
    #[inline(always)]
    pub(crate) fn is_long(self) -> bool {
        match self {
            Self::Identity | Self::Relu => false,
            Self::Gelu | Self::GeluTanh | Self::Silu => true,
        }
    }

    /// The others, which are applied to a whole row once it is stored.
    #[inline(always)]
    fn apply_long<T: Real>(self, values: &mut [T]) {
        let (half, cubic) = (T::of(0.5), T::of(0.044715));
        // `(1 + tanh(y)) / 2` is `sigmoid(2 · y)`.
        let slope = T::of(f64::consts::FRAC_2_SQRT_PI * f64::consts::SQRT_2);
        match self {
            Self::Identity | Self::Relu => {}
            Self::Gelu if size_of::<T>() == size_of::<f32>() => {
                gelu(bytemuck::cast_slice_mut(values))
            }
            Self::Gelu => each!(x in values => {
                let erf = (x * T::of(f64::consts::FRAC_1_SQRT_2)).apply(math::erf, libm::erf);
                half * x * (T::ONE + erf)
            }),
            Self::GeluTanh => {
                each!(x in values => x * sigmoid(slope * x * (T::ONE + cubic * x * x)))
            }
            Self::Silu => each!(x in values => x * sigmoid(x)),
        }
    }
}

#[inline(always)]
fn gelu(values: &mut [f32]) {
    #[inline(always)]
    fn of<const N: usize>(values: &mut [f32]) -> &mut [f32] {
        let (chunks, rest) = values.as_chunks_mut::<N>();
        for chunk in chunks {
            let mut scaled = *chunk;
            for x in &mut scaled {
                *x *= std::f32::consts::FRAC_1_SQRT_2;
            }
            for (x, erf) in chunk.iter_mut().zip(math::erf_of_each(scaled)) {
                *x = 0.5 * *x * (1.0 + erf);
            }
        }
        rest
    }
    of::<1>(of::<16>(values));
}

#[inline(always)]
fn sigmoid<T: Real>(x: T) -> T {
    x.apply(math::sigmoid, |x| 1.0 / (1.0 + libm::exp(-x)))
}

/// Applies a long activation. It is valid if the elements are initialised, and ours alone.
pub struct LongActivation<T>(Activation, *mut [T]);

impl<T: Real> LongActivation<T> {
    /// # Safety
    /// `len` elements from `first` must be as the type says.
    #[inline(always)]
    pub unsafe fn apply<S: Simd<T>>(_: S, activation: Activation, first: *mut T, len: usize) {
        /// The functions are long, so their callers share one copy.
        #[inline(never)]
        unsafe fn shared<T: Real, S: Simd<T>>(routine: &LongActivation<T>) {
            // SAFETY: `apply` was given a token of `S`, and its caller promises the elements.
            unsafe { S::enter(routine) }
        }
        // SAFETY: the caller promises the elements.
        unsafe { shared::<T, S>(&Self(activation, std::ptr::slice_from_raw_parts_mut(first, len))) }
    }
}

impl<T: Real> Routine<T> for LongActivation<T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, _: S) {
        // SAFETY: the caller promises a valid routine.
        self.0.apply_long(unsafe { &mut *self.1 });
    }
}
