//! The number types that kernels compute with.

use std::fmt::Debug;
use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use num_complex::Complex;

/// `f32`, `f64`, or a [`Complex`] of either. No other type can implement it.
///
/// `Complex` is that of `num-complex` 0.4.
#[expect(private_bounds)]
pub trait Element:
    Sealed
    + Copy
    + Debug
    + Default
    + PartialEq
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + 'static
{
    /// The number 0.
    const ZERO: Self;
    /// The number 1.
    const ONE: Self;
}

/// An element as the one or two real numbers that it is made of.
pub(crate) trait Sealed: Pod {
    /// Not `Real`, which would clash with that of a user's own trait.
    type RealPart: Real;
    const IS_COMPLEX: bool;

    fn parts(self) -> [Self::RealPart; 2];
}

pub(crate) trait Real:
    Element + Sealed<RealPart = Self> + PartialOrd + Div<Output = Self>
{
    /// Picks whichever of two values is made for this type, so that generic code can call code
    /// that is compiled once, in this crate.
    fn select<F: Family>(single: F::Of<f32>, double: F::Of<f64>) -> F::Of<Self>;
}

/// A type that exists for each real type.
pub(crate) trait Family {
    type Of<T: Real>;
}

macro_rules! elements {
    ($real:ty, $choice:tt) => {
        impl Element for $real {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
        }

        impl Sealed for $real {
            type RealPart = Self;
            const IS_COMPLEX: bool = false;

            fn parts(self) -> [Self; 2] {
                [self, 0.0]
            }
        }

        impl Real for $real {
            #[inline]
            fn select<F: Family>(single: F::Of<f32>, double: F::Of<f64>) -> F::Of<Self> {
                (single, double).$choice
            }
        }

        impl Element for Complex<$real> {
            const ZERO: Self = Complex::new(0.0, 0.0);
            const ONE: Self = Complex::new(1.0, 0.0);
        }

        impl Sealed for Complex<$real> {
            type RealPart = $real;
            const IS_COMPLEX: bool = true;

            fn parts(self) -> [$real; 2] {
                [self.re, self.im]
            }
        }
    };
}

elements!(f32, 0);
elements!(f64, 1);
