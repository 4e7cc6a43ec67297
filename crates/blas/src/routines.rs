//! The column-major routines. Each fails with the position of the first bad argument, as the
//! reference counts them.

use std::ffi::c_int;

use unsnag::Element;

use crate::arguments::{Matrix, Op, Vector};
use crate::product::Product;

fn check<const N: usize>(checks: [(c_int, bool); N]) -> Result<(), c_int> {
    checks.iter().find(|(_, holds)| !holds).map_or(Ok(()), |&(position, _)| Err(position))
}

#[derive(Clone, Copy)]
pub struct Gemm<T> {
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    pub alpha: T,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub beta: T,
    pub c: *mut T,
    pub ldc: c_int,
}

impl<T: Element> Gemm<T> {
    /// The positions in the CBLAS call that `transposed` swaps.
    pub const SWAPS: &[[c_int; 2]] = &[[4, 5], [9, 11]];

    /// The product that has, in column-major order, the memory of this one in row-major order.
    pub fn transposed(self) -> Self {
        Self { m: self.n, n: self.m, a: self.b, b: self.a, ..self }
    }

    /// CBLAS checks these before it transposes.
    pub fn check_ops(&self) -> Result<(), c_int> {
        check([(1, self.a.op.is_some()), (2, self.b.op.is_some())])
    }

    /// # Safety
    /// The matrices must be as large as the arguments say, and C apart from the others.
    pub unsafe fn run(self) -> Result<(), c_int> {
        let Self { m, n, k, alpha, a, b, beta, c, ldc } = self;
        let c = Matrix { op: Some(Op::Plain), first: c.cast_const(), step: ldc };
        self.check_ops()?;
        check([(3, m >= 0), (4, n >= 0), (5, k >= 0)])?;
        check([(8, a.fits(m, k)), (10, b.fits(k, n)), (13, c.fits(m, n))])?;
        let (sizes, [a, b, c]) = ([m, n, k].map(|it| it as usize), [a, b, c].map(Matrix::strided));
        // SAFETY: the caller promises the matrices, and the checks above have passed.
        unsafe { Product { sizes, alpha, a, b, beta, c }.run() };
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Gemv<T> {
    /// The shape in which A is stored.
    pub m: c_int,
    pub n: c_int,
    pub alpha: T,
    pub a: Matrix<T>,
    pub x: Vector<T>,
    pub beta: T,
    pub y: Vector<T>,
}

impl<T: Element> Gemv<T> {
    /// The positions in the CBLAS call that `transposed` swaps.
    pub const SWAPS: &[[c_int; 2]] = &[[3, 4]];

    /// The product that has, in column-major order, the memory of this one in row-major order.
    pub fn transposed(self) -> Self {
        let a = Matrix { op: self.a.op.map(Op::then_transposed), ..self.a };
        Self { m: self.n, n: self.m, a, ..self }
    }

    /// # Safety
    /// The matrix and the vectors must be as large as the arguments say, and y writable and apart.
    pub unsafe fn run(self) -> Result<(), c_int> {
        let Self { m, n, alpha, a, x, beta, y } = self;
        let [rows, terms] = if a.is_transposed() { [n, m] } else { [m, n] };
        check([(1, a.op.is_some()), (2, m >= 0), (3, n >= 0)])?;
        check([(6, a.fits(rows, terms)), (8, x.step != 0), (11, y.step != 0)])?;
        // Unlike `gemm`, the reference does not scale y where there are no terms.
        if terms > 0 {
            let (a, b, c) = (a.strided(), x.column(terms), y.column(rows));
            let sizes = [rows as usize, 1, terms as usize];
            // SAFETY: the caller promises the operands, and the checks above have passed.
            unsafe { Product { sizes, alpha, a, b, beta, c }.run() };
        }
        Ok(())
    }
}

/// It has no bad arguments.
///
/// # Safety
/// The vectors must be as long as the arguments say.
pub unsafe fn dot<T: Element>(len: c_int, x: Vector<T>, y: Vector<T>) -> T {
    let (len, mut sum) = (len.max(0), T::ZERO);
    let (a, b) = (x.column(len).transposed(), y.column(len));
    let c = Vector { lowest: (&raw mut sum).cast_const(), step: 1 }.column(1);
    // SAFETY: the caller promises the vectors, and `sum` is one writable element of our own.
    unsafe { Product { sizes: [1, 1, len as usize], alpha: T::ONE, a, b, beta: T::ZERO, c }.run() };
    sum
}
