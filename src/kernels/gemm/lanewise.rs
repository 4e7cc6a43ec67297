//! A batch of matrix-vector products whose items lie side by side, as the channels of a depthwise
//! convolution do. Each lane of a vector is one item, and some rows share each load of B.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::axes::{A, Axes, Axis, B, BIAS, C};
use super::crew::Crew;
use super::lanes::Lanes;
use super::product::{Product, Source};
use super::routines::Routines;
use super::schedule::useful_threads;
use crate::kernels::Activation;
use crate::kernels::simd::{Routine, Simd};
use crate::tensor::{Error, Real};

const MAX_TERMS: usize = 128;
const TILE_ROWS: usize = 8;
/// A band of rows is done one vector of items after another.
const BAND_ROWS: usize = 8 * TILE_ROWS;

pub struct Lanewise<'a, T> {
    product: &'a Product<T>,
    items: Axis,
    rest: Axes,
}

impl<'a, T: Real> Lanewise<'a, T> {
    #[inline]
    pub fn suits(product @ Product { batch, m, n, k, .. }: &Product<T>) -> bool {
        batch.iter().any(Self::is_side_by_side)
            && n.len() == 1
            && m.len() >= TILE_ROWS / 2
            && (2..=MAX_TERMS).contains(&k.len())
            && product.complex.is_none()
            && product.source == Source::Strided
    }

    fn is_side_by_side(axis: &Axis) -> bool {
        axis.strides[A] == 1 && axis.strides[C] == 1 && axis.len >= 4
    }

    /// The product must suit.
    pub fn new(product: &'a mut Product<T>) -> Self {
        product.m.arrange(C);
        let mut rest = product.batch.clone();
        Self { product, items: rest.remove(Self::is_side_by_side).expect("it suits"), rest }
    }

    /// # Safety
    /// The product must be valid, and the CPU able to run the routines.
    pub unsafe fn run(&self, routines: &Routines<T>, crew: &Crew<'_>) -> Result<(), Error> {
        let work = routines.strips(self.product.outputs()).saturating_mul(self.product.k.len());
        let (threads, len) =
            (useful_threads(work, || crew.executor.threads()), self.rest.len() * self.bands());
        crew.share_indices(threads, len, 4, &|bands| {
            // SAFETY: the caller's promise, and each band is given to one thread.
            unsafe { (routines.lanewise)(&Bands { lanewise: self, bands }) };
            Ok(())
        })
    }

    fn bands(&self) -> usize {
        self.product.m.len().div_ceil(BAND_ROWS)
    }
}

/// It is valid if the product is, and no other thread uses these bands of C.
pub struct Bands<'a, T> {
    lanewise: &'a Lanewise<'a, T>,
    bands: Range<usize>,
}

impl<T: Real> Bands<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the argument be valid.
    pub unsafe fn run<S: Simd<T>>(bands: &Bands<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(bands) }
    }

    /// Computes `len` items from `first`, for rows with these offsets in A, C and the bias.
    #[inline(always)]
    unsafe fn vector<S: Simd<T>>(
        &self,
        simd: S,
        first: [isize; 4],
        len: usize,
        rows: [&[isize]; 3],
        steps: [&[isize]; 2],
    ) {
        let (&Product { a, b, c, bias, alpha, beta, activation, .. }, strides) =
            (self.lanewise.product, self.lanewise.items.strides);
        let mut weights = [MaybeUninit::<S::Vector>::uninit(); MAX_TERMS];
        for (weight, step) in weights.iter_mut().zip(steps[B]) {
            // SAFETY: these items have this term.
            weight.write(
                unsafe {
                    Lanes::<T, S, 1>::load(
                        simd,
                        b.wrapping_offset(first[B] + step),
                        strides[B],
                        len,
                    )
                }
                .parts[0],
            );
        }
        for start in (0..rows[0].len()).step_by(TILE_ROWS) {
            // A short tile sums its last row again, and stores it once.
            let (height, mut a_rows) = (TILE_ROWS.min(rows[0].len() - start), [a; TILE_ROWS]);
            for (index, row) in a_rows.iter_mut().enumerate() {
                *row = a.wrapping_offset(first[A] + rows[0][start + index.min(height - 1)]);
            }
            let mut sums = [simd.splat(T::ZERO); TILE_ROWS];
            for (&step, weight) in steps[A].iter().zip(&weights) {
                for (sum, row) in sums.iter_mut().zip(a_rows) {
                    // SAFETY: as above, and there is a weight for each step.
                    *sum = unsafe {
                        simd.mul_add(
                            simd.load_first(row.wrapping_offset(step), len),
                            weight.assume_init(),
                            *sum,
                        )
                    };
                }
            }
            for (index, &sum) in sums.iter().enumerate() {
                if index < height {
                    let (to, mut value) = (
                        c.wrapping_offset(first[C] + rows[1][start + index]),
                        simd.mul(sum, simd.splat(alpha[0])),
                    );
                    // SAFETY: these are elements of C and the bias, and C is read only if β is not 0.
                    unsafe {
                        if beta[0] != T::ZERO {
                            value =
                                simd.mul_add(simd.splat(beta[0]), simd.load_first(to, len), value);
                        }
                        if let Some(bias) = bias {
                            let from = bias.wrapping_offset(first[BIAS] + rows[2][start + index]);
                            value = simd.add(
                                value,
                                Lanes::<T, S, 1>::load(simd, from, strides[BIAS], len).parts[0],
                            );
                        }
                        if activation == Activation::Relu {
                            value = simd.max(simd.splat(T::ZERO), value);
                        }
                        simd.store_first(to, len, value);
                    }
                }
            }
        }
    }
}

impl<T: Real> Routine<T> for Bands<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Lanewise { product: Product { m, k, .. }, items, rest } = self.lanewise;
        let [mut a_steps, mut b_steps] = [[MaybeUninit::uninit(); MAX_TERMS]; 2];
        let steps =
            [k.tabulate(A, 0, &mut a_steps[..k.len()]), k.tabulate(B, 0, &mut b_steps[..k.len()])];
        let [mut a_rows, mut c_rows, mut bias_rows] = [[MaybeUninit::uninit(); BAND_ROWS]; 3];
        for band in self.bands.clone() {
            let (mut first, start) = (
                rest.locate(band / self.lanewise.bands()),
                band % self.lanewise.bands() * BAND_ROWS,
            );
            let height = BAND_ROWS.min(m.len() - start);
            let rows = [
                m.tabulate(A, start, &mut a_rows[..height]),
                m.tabulate(C, start, &mut c_rows[..height]),
                m.tabulate(BIAS, start, &mut bias_rows[..height]),
            ];
            for item in (0..items.len).step_by(S::LANES) {
                // SAFETY: the argument is valid. The same call twice, so that whole vectors need no mask.
                unsafe {
                    match items.len - item {
                        len if len < S::LANES => self.vector(simd, first, len, rows, steps),
                        _ => self.vector(simd, first, S::LANES, rows, steps),
                    }
                }
                for (first, stride) in first.iter_mut().zip(items.strides) {
                    *first = first.wrapping_add(stride.wrapping_mul(S::LANES as isize));
                }
            }
        }
    }
}
