//! `sgemm`, `dgemm`, `cgemm` and `zgemm`, with the symbols of CBLAS and of Fortran's BLAS.
//!
//! Integers are 32 bits wide. `docs/blas.md` says how to link or preload it.

mod gemm;
mod xerbla;

use std::ffi::{c_char, c_int};
use std::io::Write;
use std::{convert, fmt, ptr};

use gemm::{Gemm, Matrix, Op};
use unsnag::{Complex, Element};

type C32 = Complex<f32>;
type C64 = Complex<f64>;

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;

/// Prints a line to stderr. If that is closed there is nobody to tell, where `eprintln!` would panic.
fn warn(message: fmt::Arguments<'_>) {
    _ = writeln!(std::io::stderr(), "unsnag-blas: {message}");
}

/// # Safety
/// The matrices must be as large as the arguments say, and C apart from the others.
unsafe fn cblas<T: Element>(name: &std::ffi::CStr, layout: c_int, gemm: Gemm<T>) {
    let row_major = layout == ROW_MAJOR;
    // Positions count from the layout, which is 0 here and 1 for the handler. The reference checks
    // the two ops itself, and leaves the rest to the column-major routine.
    let outcome = match gemm {
        _ if !row_major && layout != COLUMN_MAJOR => Err(0),
        Gemm { a: Matrix { op: None, .. }, .. } => Err(1),
        Gemm { b: Matrix { op: None, .. }, .. } => Err(2),
        // SAFETY: the caller promises the sizes and that C is apart; transposing keeps both true.
        _ => unsafe { if row_major { gemm.transposed() } else { gemm }.run() },
    };
    if let Err(position) = outcome {
        xerbla::cblas(name, position + 1, row_major);
    }
}

macro_rules! symbols {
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
            unsafe { cblas($cblas_name, layout, Gemm { m, n, k, alpha: $read(alpha), a, b, beta: $read(beta), c, ldc }) }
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

symbols!(f32, cblas_sgemm, c"cblas_sgemm", sgemm_, c"SGEMM ", f32, convert::identity);
symbols!(f64, cblas_dgemm, c"cblas_dgemm", dgemm_, c"DGEMM ", f64, convert::identity);
symbols!(C32, cblas_cgemm, c"cblas_cgemm", cgemm_, c"CGEMM ", *const C32, ptr::read);
symbols!(C64, cblas_zgemm, c"cblas_zgemm", zgemm_, c"ZGEMM ", *const C64, ptr::read);
