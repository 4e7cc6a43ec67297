//! The number types that tensors hold, and those of them that kernels compute with.

use std::fmt::Debug;
use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::Complex;

/// What a tensor can hold: an [`Element`], [`bf16`], [`f16`](struct@f16), `i8`, `u8`, `i32` or `i64`. No
/// other type can implement it.
#[expect(private_bounds)]
pub trait Stored: Bits + Copy + Debug + Default + PartialEq + Send + Sync + 'static {}

pub(crate) trait Bits: Pod {}

macro_rules! stored {
    ($($type:ty),*) => {$(
        impl Stored for $type {}
        impl Bits for $type {}
    )*};
}
stored!(f32, f64, Complex<f32>, Complex<f64>, bf16, f16, i8, u8, i32, i64);

/// `f32`, `f64`, or a [`Complex`] of either. No other type can implement it.
///
/// `Complex` is that of `num-complex` 0.4.
#[expect(private_bounds)]
pub trait Element:
    Sealed + Stored + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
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
    /// How many of those there are.
    const REALS: isize;
    const IS_COMPLEX: bool = Self::REALS == 2;

    fn parts(self) -> [Self::RealPart; 2];
}

pub(crate) trait Real:
    Element + Sealed<RealPart = Self> + PartialOrd + Div<Output = Self>
{
    /// The nearest to a constant.
    fn of(constant: f64) -> Self;

    /// The one of two forms of a function that is made for this type.
    fn apply(self, single: impl Fn(f32) -> f32, double: impl Fn(f64) -> f64) -> Self;

    /// Picks whichever of two values is made for this type.
    fn select<F: Family>(single: F::Of<f32>, double: F::Of<f64>) -> F::Of<Self>;
}

/// A type that exists for each real type.
pub(crate) trait Family {
    type Of<T: Real>;
}

/// `$function` for the type `$real`, as a pointer of type `$pointer`. In both, `T` stands for that type.
///
/// A generic function is compiled in the crate that calls it, at that crate's level of optimisation.
/// This one is compiled once, here, and a program links it only for the types that it uses.
macro_rules! compiled_here {
    ($real:ty, $function:expr, $pointer:ty) => {{
        struct Pointer;
        impl $crate::tensor::Family for Pointer {
            type Of<T: $crate::tensor::Real> = &'static $pointer;
        }
        let single = {
            type T = f32;
            static SINGLE: $pointer = $function;
            &SINGLE
        };
        let double = {
            type T = f64;
            static DOUBLE: $pointer = $function;
            &DOUBLE
        };
        *<$real as $crate::tensor::Real>::select::<Pointer>(single, double)
    }};
}
pub(crate) use compiled_here;

macro_rules! elements {
    ($real:ty, $choice:tt) => {
        impl Element for $real {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
        }

        impl Sealed for $real {
            type RealPart = Self;
            const REALS: isize = 1;

            fn parts(self) -> [Self; 2] {
                [self, 0.0]
            }
        }

        impl Real for $real {
            #[inline(always)]
            fn of(constant: f64) -> Self {
                constant as $real
            }

            #[inline(always)]
            fn apply(self, single: impl Fn(f32) -> f32, double: impl Fn(f64) -> f64) -> Self {
                (single, double).$choice(self)
            }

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
            const REALS: isize = 2;

            fn parts(self) -> [$real; 2] {
                [self.re, self.im]
            }
        }
    };
}

elements!(f32, 0);
elements!(f64, 1);
