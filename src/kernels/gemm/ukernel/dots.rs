//! The kernel for too few columns to fill a vector: it runs its vectors along the sum instead.

use super::epilogue::{accumulate, store};
use crate::kernels::simd::{Routine, Scalar, Simd, add_up_lanes};
use crate::tensor::Real;

pub const ROWS: usize = 4;
const MAX_COLUMNS: usize = 4;
/// Each sum ends as one number.
const ONE: Scalar = Scalar {};

/// `C = α · A · B + β · C`, where each row of A and each column of B is `depth` adjacent elements.
///
/// It is valid if those are readable, and the elements of C writable, and initialised unless β is 0.
pub struct Dots<'a, T> {
    pub a: *const T,
    pub a_rows: &'a [isize],
    pub b: *const T,
    pub b_columns: &'a [isize],
    pub depth: usize,
    /// Row `i` is adjacent elements from `c + c_rows[i]`.
    pub c: *mut T,
    pub c_rows: &'a [isize],
    /// α and β.
    pub scales: [T; 2],
}

impl<T: Real> Dots<'_, T> {
    /// The products of some rows with some columns, row by row.
    ///
    /// # Safety
    /// All must be readable.
    #[inline(always)]
    unsafe fn products<S: Simd<T>, const COLUMNS: usize>(
        &self,
        simd: S,
        rows: [*const T; ROWS],
        columns: &[isize],
    ) -> [T; ROWS * MAX_COLUMNS] {
        let mut sums = [simd.splat(T::ZERO); ROWS * MAX_COLUMNS];
        let columns: [isize; COLUMNS] = columns.try_into().unwrap();
        macro_rules! add_terms {
            ($start:expr, $load:ident $(, $len:expr)?) => {{
                let mut b = [simd.splat(T::ZERO); COLUMNS];
                for (b, column) in b.iter_mut().zip(columns) {
                    // SAFETY: the caller promises this column, and the terms are within the depth.
                    *b = unsafe { simd.$load(self.b.wrapping_offset(column).add($start) $(, $len)?) };
                }
                for row in 0..ROWS {
                    // SAFETY: the caller promises this row, and the terms are within the depth.
                    let a = unsafe { simd.$load(rows[row].add($start) $(, $len)?) };
                    for (column, &b) in b.iter().enumerate() {
                        let sum = &mut sums[row * MAX_COLUMNS + column];
                        *sum = simd.mul_add(a, b, *sum);
                    }
                }
            }};
        }
        let (whole, rest) = (self.depth / S::LANES, self.depth % S::LANES);
        for vector in 0..whole {
            add_terms!(vector * S::LANES, load);
        }
        if rest > 0 {
            add_terms!(whole * S::LANES, load_first, rest);
        }
        add_up_lanes(simd, sums)
    }
}

impl<T: Real> Routine<T> for Dots<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let (width, fitting) =
            (self.b_columns.len(), if S::REGISTERS >= 32 { MAX_COLUMNS } else { 3 });
        let (group, scales) = (width.div_ceil(width.div_ceil(fitting)), self.scales);
        for (a_rows, c_rows) in self.a_rows.chunks(ROWS).zip(self.c_rows.chunks(ROWS)) {
            // Missing rows repeat the last, and are not written.
            let mut rows = [self.a; ROWS];
            for (i, row) in rows.iter_mut().enumerate() {
                *row = row.wrapping_offset(a_rows[i.min(a_rows.len() - 1)]);
            }
            let mut start = self.c;
            for columns in self.b_columns.chunks(group) {
                // SAFETY: these are rows and columns of valid dots.
                let products = unsafe {
                    match columns.len() {
                        1 => self.products::<S, 1>(simd, rows, columns),
                        2 => self.products::<S, 2>(simd, rows, columns),
                        3 => self.products::<S, 3>(simd, rows, columns),
                        _ => self.products::<S, MAX_COLUMNS>(simd, rows, columns),
                    }
                };
                for (&row, products) in c_rows.iter().zip(products.as_chunks::<MAX_COLUMNS>().0) {
                    for (column, &sum) in products.iter().enumerate() {
                        let place = |_, _| (start.wrapping_offset(row).wrapping_add(column), 1);
                        if column < columns.len() {
                            // SAFETY: it is an element of C, which valid dots may write.
                            unsafe { store(ONE, accumulate(ONE, [[[sum]]], scales, place), place) };
                        }
                    }
                }
                start = start.wrapping_add(group);
            }
        }
    }
}
