//! The types of elements.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use unsnag::{bf16, f16};

/// The type of a tensor's elements.
///
/// A graph computes floats in `F32`. The two narrow floats are for [constants](crate::Constant) and arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the Rust type of its name")]
pub enum Dtype {
    F32,
    Bf16,
    F16,
    I64,
    I32,
    I8,
    U8,
    Bool,
}

impl Dtype {
    /// The size of an element.
    pub fn bytes(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::Bf16 | Self::F16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether it is `F32`, `Bf16` or `F16`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::Bf16 | Self::F16)
    }

    /// The type that a graph computes such elements in.
    pub fn widened(self) -> Self {
        if self.is_float() { Self::F32 } else { self }
    }

    pub(crate) fn is_narrow(self) -> bool {
        self != self.widened()
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The Rust type of a [`Dtype`]. No other type can implement it.
#[expect(private_bounds)]
pub trait Scalar: Sealed + Copy + Default + PartialEq + fmt::Debug + Send + Sync + 'static {
    /// Which one.
    const DTYPE: Dtype;
}

pub(crate) trait Sealed: NoUninit + CheckedBitPattern {}

macro_rules! scalars {
    ($($variant:ident: $type:ty),*) => {$(
        impl Sealed for $type {}

        impl Scalar for $type {
            const DTYPE: Dtype = Dtype::$variant;
        }
    )*};
}
scalars!(F32: f32, Bf16: bf16, F16: f16, I64: i64, I32: i32, I8: i8, U8: u8, Bool: bool);
