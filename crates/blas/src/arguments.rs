//! Matrices and vectors as BLAS passes them.

use std::ffi::c_int;

use crate::product::Strided;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Plain,
    Transpose,
    ConjugateTranspose,
    /// OpenBLAS's addition to the reference.
    Conjugate,
}

impl Op {
    pub fn from_letter(letter: u8) -> Option<Self> {
        match letter.to_ascii_uppercase() {
            b'N' => Some(Self::Plain),
            b'T' => Some(Self::Transpose),
            b'C' => Some(Self::ConjugateTranspose),
            _ => None,
        }
    }

    pub fn from_cblas(code: c_int) -> Option<Self> {
        match code {
            111 => Some(Self::Plain),
            112 => Some(Self::Transpose),
            113 => Some(Self::ConjugateTranspose),
            114 => Some(Self::Conjugate),
            _ => None,
        }
    }

    pub fn then_transposed(self) -> Self {
        match self {
            Self::Plain => Self::Transpose,
            Self::Transpose => Self::Plain,
            Self::ConjugateTranspose => Self::Conjugate,
            Self::Conjugate => Self::ConjugateTranspose,
        }
    }
}

/// Column-major.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    /// None if the argument was not one.
    pub op: Option<Op>,
    pub first: *const T,
    /// Between the stored columns.
    pub step: c_int,
}

impl<T: Copy> Matrix<T> {
    pub fn is_transposed(self) -> bool {
        matches!(self.op, Some(Op::Transpose | Op::ConjugateTranspose))
    }

    /// Whether the stored columns are far enough apart, if `op` of it has this shape.
    pub fn fits(self, rows: c_int, columns: c_int) -> bool {
        self.step >= 1.max(if self.is_transposed() { columns } else { rows })
    }

    /// `op` of it.
    pub fn strided(self) -> Strided<T> {
        let is_conjugate = matches!(self.op, Some(Op::Conjugate | Op::ConjugateTranspose));
        let stored = Strided { first: self.first, strides: [1, self.step as isize], is_conjugate };
        if self.is_transposed() { stored.transposed() } else { stored }
    }
}

#[derive(Clone, Copy)]
pub struct Vector<T> {
    /// With a negative step, this is the last element.
    pub lowest: *const T,
    pub step: c_int,
}

impl<T> Vector<T> {
    pub fn column(self, len: c_int) -> Strided<T> {
        let step = self.step as isize;
        let first = self.lowest.wrapping_offset((1 - len as isize).wrapping_mul(step.min(0)));
        Strided { first, strides: [step, 1], is_conjugate: false }
    }
}
