//! Elements of any type, as one of the two that are computed in.

use unsnag::{Error, Stored, bf16, f16};

use crate::{Dtype, Operator};

/// `f32`, or `i64` for integers and booleans.
pub trait Wide: Stored + PartialOrd {
    fn of_float(x: f32) -> Self;
    fn of_integer(x: i64) -> Self;
    fn float(self) -> f32;
    /// Rounded towards 0. A float past the ends gives the nearer one, and NaN gives 0.
    fn integer(self) -> i64;
    fn combine(self, operator: Operator, other: Self) -> Result<Self, Error>;
}

impl Wide for f32 {
    #[inline(always)]
    fn of_float(x: f32) -> Self {
        x
    }

    #[inline(always)]
    fn of_integer(x: i64) -> Self {
        x as Self
    }

    #[inline(always)]
    fn float(self) -> f32 {
        self
    }

    #[inline(always)]
    fn integer(self) -> i64 {
        self as i64
    }

    #[inline(always)]
    fn combine(self, operator: Operator, other: Self) -> Result<Self, Error> {
        Ok(operator.of_floats(self, other))
    }
}

impl Wide for i64 {
    #[inline(always)]
    fn of_float(x: f32) -> Self {
        x as Self
    }

    #[inline(always)]
    fn of_integer(x: i64) -> Self {
        x
    }

    #[inline(always)]
    fn float(self) -> f32 {
        self as f32
    }

    #[inline(always)]
    fn integer(self) -> i64 {
        self
    }

    #[inline(always)]
    fn combine(self, operator: Operator, other: Self) -> Result<Self, Error> {
        let by_zero = || Error::Shape("an integer was divided by 0".into());
        operator.of_integers(self, other).ok_or_else(by_zero)
    }
}

/// Fills `to` from elements that are `step` apart.
///
/// # Safety
/// As many must be readable, and have this type.
#[inline(always)]
pub unsafe fn load<W: Wide>(from: *const u8, dtype: Dtype, step: isize, to: &mut [W]) {
    macro_rules! each {
        ($x:ident: $type:ty => $wide:expr) => {{
            let read = |at: isize| {
                // SAFETY: this is one of the elements that the caller promises.
                let $x = unsafe { from.cast::<$type>().offset(at).read() };
                $wide
            };
            match step {
                0 if !to.is_empty() => to.fill(read(0)),
                1 => (0..).zip(to).for_each(|(at, to)| *to = read(at)),
                _ => (0..).zip(to).for_each(|(at, to)| *to = read(at * step)),
            }
        }};
    }
    match dtype {
        Dtype::F32 => each!(x: f32 => W::of_float(x)),
        Dtype::Bf16 => each!(x: bf16 => W::of_float(x.to_f32())),
        Dtype::F16 => each!(x: f16 => W::of_float(x.to_f32())),
        Dtype::I64 => each!(x: i64 => W::of_integer(x)),
        Dtype::I32 => each!(x: i32 => W::of_integer(x.into())),
        Dtype::I8 => each!(x: i8 => W::of_integer(x.into())),
        Dtype::U8 => each!(x: u8 => W::of_integer(x.into())),
        Dtype::Bool => each!(x: u8 => W::of_integer((x != 0).into())),
    }
}

/// Writes adjacent elements.
///
/// # Safety
/// As many must be writable, and have this type.
#[inline(always)]
pub unsafe fn store<W: Wide>(from: &[W], to: *mut u8, dtype: Dtype) {
    macro_rules! each {
        ($x:ident => $type:ty, $narrow:expr) => {
            for (at, &$x) in from.iter().enumerate() {
                let narrow: $type = $narrow;
                // SAFETY: this is one of the elements that the caller promises.
                unsafe { to.cast::<$type>().add(at).write(narrow) }
            }
        };
    }
    match dtype {
        Dtype::F32 => each!(x => f32, x.float()),
        Dtype::Bf16 => each!(x => bf16, bf16::from_f32(x.float())),
        Dtype::F16 => each!(x => f16, f16::from_f32(x.float())),
        Dtype::I64 => each!(x => i64, x.integer()),
        Dtype::I32 => each!(x => i32, x.integer() as i32),
        Dtype::I8 => each!(x => i8, x.integer() as i8),
        Dtype::U8 => each!(x => u8, x.integer() as u8),
        Dtype::Bool => each!(x => u8, (x != W::default()).into()),
    }
}

/// The type of the elements of a graph's tensor. A boolean is a `u8`.
pub trait Number: Stored + PartialOrd {
    fn combine(self, operator: Operator, other: Self) -> Result<Self, Error>;
}

impl Number for f32 {
    #[inline(always)]
    fn combine(self, operator: Operator, other: Self) -> Result<Self, Error> {
        Wide::combine(self, operator, other)
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn combine(self, operator: Operator, other: Self) -> Result<Self, Error> {
                Wide::combine(i64::from(self), operator, other.into()).map(|wide| wide as Self)
            }
        }
    )*};
}
integers!(i64, i32, i8, u8);

/// Evaluates `$body` with `$number` as the [`Number`] of a type that is not narrow.
macro_rules! with_number {
    ($dtype:expr, $number:ident => $body:expr) => {
        with_number!($dtype, $number => $body; F32: f32, I64: i64, I32: i32, I8: i8, U8: u8, Bool: u8)
    };
    ($dtype:expr, $number:ident => $body:expr; $($variant:ident: $type:ty),*) => {
        match $dtype {
            $($crate::Dtype::$variant => {
                type $number = $type;
                $body
            })*
            $crate::Dtype::Bf16 | $crate::Dtype::F16 => unreachable!("compiling widens it"),
        }
    };
}
pub(super) use with_number;
