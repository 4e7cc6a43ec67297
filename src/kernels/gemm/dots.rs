//! The kernel for too few columns to fill a vector: it runs its vectors along the sum instead.

use super::strips::Strip;
use crate::kernels::simd::{MAX_LANES, Routine, Simd};
use crate::tensor::Real;

pub const ROWS: usize = 4;
const MAX_COLUMNS: usize = 4;

/// `C = α · A · B + β · C`, where each row of A and each column of B is `depth` adjacent elements.
///
/// It is valid if those are readable, and the elements of C writable, and initialised unless β is 0.
pub struct Dots<'a, T> {
    pub a: *const T,
    pub a_rows: &'a [isize],
    pub b: *const T,
    pub b_columns: &'a [isize],
    pub depth: usize,
    /// Row `i` is adjacent elements from `c + c_rows[i] + c_strip.offset`.
    pub c: *mut T,
    pub c_rows: &'a [isize],
    pub c_strip: Strip,
    pub alpha: T,
    pub beta: T,
    /// The most columns to take at once.
    pub group: usize,
}

impl<T: Real> Dots<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the argument be valid.
    pub unsafe fn run<S: Simd<T>>(dots: &Dots<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(dots) }
    }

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
                    // SAFETY: the caller's promise, and the terms are within the depth.
                    *b = unsafe { simd.$load(self.b.wrapping_offset(column).add($start) $(, $len)?) };
                }
                for row in 0..ROWS {
                    // SAFETY: as above.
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

/// The sum of each vector's lanes. Each halving step handles two vectors at once.
#[inline(always)]
pub fn add_up_lanes<T: Real, S: Simd<T>>(
    simd: S,
    mut vectors: [S::Vector; MAX_LANES],
) -> [T; MAX_LANES] {
    #[inline(always)]
    fn halve<T: Real, S: Simd<T>, const BLOCK: usize>(
        simd: S,
        vectors: &mut [S::Vector; MAX_LANES],
    ) {
        if BLOCK < S::LANES {
            for pair in 0..MAX_LANES / BLOCK / 2 {
                let [even, odd] = simd.exchange(vectors[2 * pair], vectors[2 * pair + 1], BLOCK);
                vectors[pair] = simd.add(even, odd);
            }
        }
    }
    halve::<T, S, 1>(simd, &mut vectors);
    halve::<T, S, 2>(simd, &mut vectors);
    halve::<T, S, 4>(simd, &mut vectors);
    halve::<T, S, 8>(simd, &mut vectors);
    let mut totals = [T::ZERO; MAX_LANES];
    for (totals, &vector) in totals.chunks_exact_mut(S::LANES).zip(&vectors) {
        // SAFETY: the chunk is a vector long.
        unsafe { simd.store(totals.as_mut_ptr(), vector) };
    }
    totals
}

impl<T: Real> Routine<T> for Dots<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let width = self.b_columns.len();
        let group = width.div_ceil(width.div_ceil(self.group));
        for (a_rows, c_rows) in self.a_rows.chunks(ROWS).zip(self.c_rows.chunks(ROWS)) {
            // Missing rows repeat the last, and are not written.
            let mut rows = [self.a; ROWS];
            for (i, row) in rows.iter_mut().enumerate() {
                *row = row.wrapping_offset(a_rows[i.min(a_rows.len() - 1)]);
            }
            let mut start = self.c.wrapping_offset(self.c_strip.offset);
            for columns in self.b_columns.chunks(group) {
                // SAFETY: the argument is valid.
                let products = unsafe {
                    match columns.len() {
                        1 => self.products::<S, 1>(simd, rows, columns),
                        2 => self.products::<S, 2>(simd, rows, columns),
                        3 => self.products::<S, 3>(simd, rows, columns),
                        _ => self.products::<S, MAX_COLUMNS>(simd, rows, columns),
                    }
                };
                for (&row, products) in c_rows.iter().zip(products.as_chunks::<MAX_COLUMNS>().0) {
                    for (column, &product) in products.iter().enumerate() {
                        if column < columns.len() {
                            // SAFETY: it is an element of C, and is read only if β is not 0.
                            unsafe {
                                let c = start.wrapping_offset(row).add(column);
                                let new = self.alpha * product;
                                c.write(if self.beta == T::ZERO {
                                    new
                                } else {
                                    new + self.beta * *c
                                });
                            }
                        }
                    }
                }
                start = start.wrapping_add(group);
            }
        }
    }
}
