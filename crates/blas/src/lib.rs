//! BLAS's `gemm` with the symbols of CBLAS and of Fortran, and CBLAS's real `gemv` and `dot`.
//!
//! Integers are 32 bits wide. `docs/blas.md` says how to link or preload it, and how to put it under ndarray.

mod arguments;
mod product;
mod routines;
mod xerbla;

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::{convert, fmt, ptr};

use arguments::{Matrix, Op, Vector};
use routines::{Gemm, Gemv};
use unsnag::Complex;

type C32 = Complex<f32>;
type C64 = Complex<f64>;

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;

/// Prints a line to stderr. If that is closed there is nobody to tell, where `eprintln!` would panic.
fn warn(message: fmt::Arguments<'_>) {
    _ = writeln!(std::io::stderr(), "unsnag-blas: {message}");
}

/// Tells `run` whether the layout is row-major, and reports a bad argument.
fn cblas(
    name: &CStr,
    layout: c_int,
    swaps: &[[c_int; 2]],
    run: impl FnOnce(bool) -> Result<(), c_int>,
) {
    let is_row_major = layout == ROW_MAJOR;
    // Positions count from the layout, which is 0 here and 1 for the handler.
    let outcome = if is_row_major || layout == COLUMN_MAJOR { run(is_row_major) } else { Err(0) };
    if let Err(position) = outcome {
        xerbla::cblas(name, position + 1, is_row_major.then_some(swaps));
    }
}

macro_rules! gemm {
    ($element:ty, $cblas:ident, $cblas_name:literal, $fortran:ident, $fortran_name:literal, $scalar:ty, $read:expr) => {
        /// `C = α · op(A) · op(B) + β · C`.
        ///
        /// # Safety
        /// As for any CBLAS: the matrices must be as large as the arguments say, and C apart.
        #[unsafe(no_mangle)]
        #[rustfmt::skip]
        pub unsafe extern "C-unwind" fn $cblas(
            layout: c_int, op_a: c_int, op_b: c_int, m: c_int, n: c_int, k: c_int,
            alpha: $scalar, a: *const $element, lda: c_int, b: *const $element, ldb: c_int,
            beta: $scalar, c: *mut $element, ldc: c_int,
        ) {
            let a = Matrix { op: Op::from_cblas(op_a), first: a, step: lda };
            let b = Matrix { op: Op::from_cblas(op_b), first: b, step: ldb };
            // SAFETY: the caller promises the matrices' sizes, that C is apart, and a readable α and β.
            // Transposing keeps all that true.
            cblas($cblas_name, layout, Gemm::<$element>::SWAPS, |is_row_major| unsafe {
                let gemm = Gemm { m, n, k, alpha: $read(alpha), a, b, beta: $read(beta), c, ldc };
                gemm.check_ops()?;
                if is_row_major { gemm.transposed() } else { gemm }.run()
            });
        }

        /// The same in column-major order, with every argument by address.
        ///
        /// # Safety
        /// As for the CBLAS form, and every address must be readable.
        #[unsafe(no_mangle)]
        #[rustfmt::skip]
        pub unsafe extern "C-unwind" fn $fortran(
            op_a: *const c_char, op_b: *const c_char, m: *const c_int, n: *const c_int, k: *const c_int,
            alpha: *const $element, a: *const $element, lda: *const c_int, b: *const $element, ldb: *const c_int,
            beta: *const $element, c: *mut $element, ldc: *const c_int,
        ) {
            // SAFETY: the caller promises readable arguments, the matrices' sizes, and that C is apart.
            let outcome = unsafe {
                let a = Matrix { op: Op::from_letter(*op_a as u8), first: a, step: *lda };
                let b = Matrix { op: Op::from_letter(*op_b as u8), first: b, step: *ldb };
                Gemm { m: *m, n: *n, k: *k, alpha: *alpha, a, b, beta: *beta, c, ldc: *ldc }.run()
            };
            if let Err(position) = outcome {
                xerbla::fortran($fortran_name, position);
            }
        }
    };
}

gemm!(f32, cblas_sgemm, c"cblas_sgemm", sgemm_, c"SGEMM ", f32, convert::identity);
gemm!(f64, cblas_dgemm, c"cblas_dgemm", dgemm_, c"DGEMM ", f64, convert::identity);
gemm!(C32, cblas_cgemm, c"cblas_cgemm", cgemm_, c"CGEMM ", *const C32, ptr::read);
gemm!(C64, cblas_zgemm, c"cblas_zgemm", zgemm_, c"ZGEMM ", *const C64, ptr::read);

macro_rules! gemv_and_dot {
    ($element:ty, $gemv:ident, $gemv_name:literal, $dot:ident) => {
        /// `y = α · op(A) · x + β · y`.
        ///
        /// # Safety
        /// As for any CBLAS: the matrix and the vectors must be as large as the arguments say, and y apart.
        #[unsafe(no_mangle)]
        #[rustfmt::skip]
        pub unsafe extern "C-unwind" fn $gemv(
            layout: c_int, op: c_int, m: c_int, n: c_int,
            alpha: $element, a: *const $element, lda: c_int, x: *const $element, incx: c_int,
            beta: $element, y: *mut $element, incy: c_int,
        ) {
            let a = Matrix { op: Op::from_cblas(op), first: a, step: lda };
            let (x, y) = (Vector { lowest: x, step: incx }, Vector { lowest: y, step: incy });
            let gemv = Gemv { m, n, alpha, a, x, beta, y };
            // SAFETY: the caller promises the sizes and that y is apart. Transposing keeps both true.
            cblas($gemv_name, layout, Gemv::<$element>::SWAPS, |is_row_major| unsafe {
                if is_row_major { gemv.transposed() } else { gemv }.run()
            });
        }

        /// The sum of the products of the elements of x and y.
        ///
        /// # Safety
        /// As for any CBLAS: the vectors must be as long as the arguments say.
        #[unsafe(no_mangle)]
        #[rustfmt::skip]
        pub unsafe extern "C" fn $dot(
            n: c_int, x: *const $element, incx: c_int, y: *const $element, incy: c_int,
        ) -> $element {
            let (x, y) = (Vector { lowest: x, step: incx }, Vector { lowest: y, step: incy });
            // SAFETY: the caller promises the vectors' lengths.
            unsafe { routines::dot(n, x, y) }
        }
    };
}

gemv_and_dot!(f32, cblas_sgemv, c"cblas_sgemv", cblas_sdot);
gemv_and_dot!(f64, cblas_dgemv, c"cblas_dgemv", cblas_ddot);
