//! The column-major routine that all eight symbols come to.

use std::ffi::c_int;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use unsnag::{CurrentPool, Element, Error, Layout, Matmul, View, ViewMut};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Plain,
    Transpose,
    ConjugateTranspose,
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
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Matrix<T> {
    /// None if the argument was not one.
    pub op: Option<Op>,
    pub first: *const T,
    /// Between the stored columns.
    pub step: c_int,
}

impl<T: Element> Matrix<T> {
    /// Whether the stored columns are far enough apart, if `op` of it has this shape.
    fn fits(&self, rows: c_int, columns: c_int) -> bool {
        self.step >= 1.max(if self.op == Some(Op::Plain) { rows } else { columns })
    }

    /// # Safety
    /// `op` of the matrix must have this shape, and its elements be readable and unchanged during `'a`.
    unsafe fn view<'a>(&self, shape: [usize; 2]) -> Result<View<'a, T>, Error> {
        let strides = if self.op == Some(Op::Plain) {
            [1, self.step as isize]
        } else {
            [self.step as isize, 1]
        };
        // SAFETY: the caller's promise.
        Ok(unsafe { View::from_raw_parts(self.first, Layout::strided(&shape, &strides)?) })
    }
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
    /// The product that has, in column-major order, the memory of this one in row-major order.
    pub fn transposed(self) -> Self {
        Self { m: self.n, n: self.m, a: self.b, b: self.a, ..self }
    }

    /// Fails with the position of the first bad argument, as the reference counts them.
    ///
    /// # Safety
    /// The matrices must be as large as the arguments say, and C apart from the others.
    pub unsafe fn run(self) -> Result<(), c_int> {
        let Self { m, n, k, alpha, a, b, beta, ldc, .. } = self;
        let checks = [
            (1, a.op.is_some()),
            (2, b.op.is_some()),
            (3, m >= 0),
            (4, n >= 0),
            (5, k >= 0),
            (8, a.fits(m, k)),
            (10, b.fits(k, n)),
            (13, ldc >= m.max(1)),
        ];
        if let Some(&(position, _)) = checks.iter().find(|(_, holds)| !holds) {
            return Err(position);
        }
        if m == 0 || n == 0 || (alpha == T::ZERO || k == 0) && beta == T::ONE {
            return Ok(());
        }
        // SAFETY: the caller's promise, and the sizes are not negative.
        let outcome = catch_unwind(AssertUnwindSafe(|| unsafe { self.compute() }));
        if let Some(cause) = outcome.map_or(Some("an internal error".into()), |result| {
            result.err().map(|error| error.to_string())
        }) {
            // BLAS has no way to return an error. With stderr closed there is nobody to tell.
            let _ = writeln!(
                std::io::stderr(),
                "unsnag-blas: gemm failed, and C is not valid: {cause}"
            );
        }
        Ok(())
    }

    /// # Safety
    /// As for `run`, whose checks must have passed.
    unsafe fn compute(self) -> Result<(), Error> {
        // With α = 0 the factors need not exist, so they are viewed as empty.
        let [m, n, k] = [self.m, self.n, if self.alpha == T::ZERO { 0 } else { self.k }]
            .map(|len| len as usize);
        // SAFETY: the promise of `run`'s caller. With β = 0, C is not read.
        let (a, b, c) = unsafe {
            let c = ViewMut::from_raw_parts(
                self.c,
                Layout::strided(&[m, n], &[1, self.ldc as isize])?,
            )?;
            (self.a.view([m, k])?, self.b.view([k, n])?, c)
        };
        let mut product = Matmul::new(a, b).alpha(self.alpha).beta(self.beta);
        if self.a.op == Some(Op::ConjugateTranspose) {
            product = product.conjugate_a();
        }
        if self.b.op == Some(Op::ConjugateTranspose) {
            product = product.conjugate_b();
        }
        product.run(&CurrentPool, c)
    }
}
