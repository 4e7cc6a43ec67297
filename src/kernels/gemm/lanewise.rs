//! The kernel for groups of one column that lie side by side, as the channels of a depthwise
//! convolution do. Each lane of a vector is one group, and some rows share each load of B.

use std::ops::Range;

use super::axes::{A, BIAS, C};
use super::pieces::{even_piece, pieces};
use super::regions::{Band, Regions};
use super::tile::Run;
use crate::kernels::Activation;
use crate::kernels::simd::{Routine, Simd, opaque_pointer};
use crate::tensor::Real;

pub const ROWS: usize = 4;
/// Groups are taken in pieces with about this many bytes of B, so that those and the inputs that
/// tiles share stay in the nearest cache.
const WEIGHT_BYTES: usize = 6 << 10;

/// It is valid if the regions are, the band is of them, and no other thread uses its rows of C.
pub struct Lanewise<'a, T> {
    pub regions: &'a Regions<'a, T>,
    pub band: &'a Band<'a>,
}

/// Some groups of a band, from one of its rows.
struct Place<'a, T> {
    whole: &'a Lanewise<'a, T>,
    row: usize,
    groups: Range<usize>,
    gap: isize,
}

/// `HEIGHT` rows from there. Unless `STRIDE` is 0, the runs come in lines of `TAPS`, each `gap` from
/// the last in A, and each row is `STRIDE` gaps from the last.
///
/// Each kind is a routine of its own, since together they run out of registers. It is valid if the
/// whole is, has these rows and groups, and they lie in that way, with `STRIDE` at most `TAPS`.
struct Rows<'a, T, const HEIGHT: usize, const TAPS: usize, const STRIDE: usize>(Place<'a, T>);

impl<T: Real> Lanewise<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the argument be valid.
    pub unsafe fn run<S: Simd<T>>(whole: &Lanewise<'_, T>) {
        let (taps, gap) = lines(whole.band.runs);
        let (tiles, rest) = whole.band.rows[0].as_chunks::<ROWS>();
        let fitting = (WEIGHT_BYTES / size_of::<T>()).div_ceil(whole.regions.depth);
        let (all, widest_tile) = (whole.regions.groups.len, 4 * S::LANES);
        let width = even_piece(all, fitting.next_multiple_of(widest_tile), widest_tile);
        for groups in pieces(0..all, width) {
            let place = |row| Place { whole, row, groups: groups.clone(), gap };
            for (index, rows) in tiles.iter().enumerate() {
                let place = place(index * ROWS);
                // SAFETY: the caller's promise, and the runs and these rows lie as was just found.
                unsafe {
                    match (taps, stride_in_gaps(rows, gap)) {
                        (3, 1) => S::enter(&Rows::<T, ROWS, 3, 1>(place)),
                        (3, 2) => S::enter(&Rows::<T, ROWS, 3, 2>(place)),
                        (5, 1) => S::enter(&Rows::<T, ROWS, 5, 1>(place)),
                        (5, 2) => S::enter(&Rows::<T, ROWS, 5, 2>(place)),
                        (7, 1) => S::enter(&Rows::<T, ROWS, 7, 1>(place)),
                        _ => S::enter(&Rows::<T, ROWS, 1, 0>(place)),
                    }
                }
            }
            for row in (tiles.len() * ROWS..).take(rest.len()) {
                // SAFETY: the caller's promise, and the row exists.
                unsafe { S::enter(&Rows::<T, 1, 1, 0>(place(row))) };
            }
        }
    }
}

/// Which groups a tile has: `WIDTH` vectors from `first`, of `len` each.
#[derive(Clone, Copy)]
struct Groups<const WIDTH: usize> {
    first: usize,
    len: usize,
}

impl<T: Real, const HEIGHT: usize, const TAPS: usize, const STRIDE: usize> Routine<T>
    for Rows<'_, T, HEIGHT, TAPS, STRIDE>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let (Lanewise { regions, band }, Range { start: mut first, end }) =
            (self.0.whole, self.0.groups.clone());
        let (mut a, mut c) = ([regions.a; HEIGHT], [regions.c; HEIGHT]);
        let [a_rows, c_rows, _] = band.rows;
        for row in 0..HEIGHT {
            a[row] = a[row].wrapping_offset(band.origin[A] + a_rows[self.0.row + row]);
            c[row] = c[row].wrapping_offset(band.origin[C] + c_rows[self.0.row + row]);
        }
        // SAFETY: the argument is valid, and has these groups.
        unsafe {
            while (S::REGISTERS >= 32 || HEIGHT == 1) && end - first >= 4 * S::LANES {
                self.tile(simd, (&a, &c), Groups::<4> { first, len: S::LANES });
                first += 4 * S::LANES;
            }
            while end - first >= 2 * S::LANES {
                self.tile(simd, (&a, &c), Groups::<2> { first, len: S::LANES });
                first += 2 * S::LANES;
            }
            while first < end {
                self.tile(simd, (&a, &c), Groups::<1> { first, len: S::LANES.min(end - first) });
                first += S::LANES;
            }
        }
    }
}

impl<T: Real, const HEIGHT: usize, const TAPS: usize, const STRIDE: usize>
    Rows<'_, T, HEIGHT, TAPS, STRIDE>
{
    /// # Safety
    /// The rows must be valid and have these groups, and each start at `a` and `c`.
    #[inline(always)]
    unsafe fn tile<S: Simd<T>, const WIDTH: usize>(
        &self,
        simd: S,
        (a, c): (&[*const T; HEIGHT], &[*mut T; HEIGHT]),
        groups: Groups<WIDTH>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let sums = match STRIDE {
                0 => self.sum_taps(simd, a, groups),
                _ => self.sum_lines(simd, a[0], groups),
            };
            self.write_back(simd, sums, c, groups);
        }
    }

    /// # Safety
    /// As for `tile`.
    #[inline(always)]
    unsafe fn sum_taps<S: Simd<T>, const WIDTH: usize>(
        &self,
        simd: S,
        a: &[*const T; HEIGHT],
        Groups { first, len }: Groups<WIDTH>,
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
        let mut sums = [[simd.splat(T::ZERO); WIDTH]; HEIGHT];
        let (b, mut rows) = (opaque_pointer(self.0.whole.regions.b.wrapping_add(first)), *a);
        for row in &mut rows {
            *row = opaque_pointer(row.wrapping_add(first));
        }
        for run in self.0.whole.band.runs {
            for vector in 0..WIDTH {
                let at = vector * S::LANES;
                // SAFETY: the caller's promise, and the run is a term of these rows.
                unsafe {
                    let weight = simd.load_first(b.wrapping_offset(run.b).wrapping_add(at), len);
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let value =
                            simd.load_first(row.wrapping_offset(run.a).wrapping_add(at), len);
                        sums[vector] = simd.mul_add(value, weight, sums[vector]);
                    }
                }
            }
        }
        sums
    }

    /// The rows' windows overlap, so this loads once what several of them need.
    ///
    /// # Safety
    /// As for `tile`, with the start of the first row. `STRIDE` must not be 0.
    #[inline(always)]
    unsafe fn sum_lines<S: Simd<T>, const WIDTH: usize>(
        &self,
        simd: S,
        a: *const T,
        Groups { first, len }: Groups<WIDTH>,
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
        let mut sums = [[simd.splat(T::ZERO); WIDTH]; HEIGHT];
        let a = opaque_pointer(a.wrapping_add(first));
        let b = opaque_pointer(self.0.whole.regions.b.wrapping_add(first));
        for line in self.0.whole.band.runs.as_chunks::<TAPS>().0 {
            for vector in 0..WIDTH {
                let (at, mut weights) = (vector * S::LANES, [simd.splat(T::ZERO); TAPS]);
                for (weight, run) in weights.iter_mut().zip(line) {
                    let from = b.wrapping_offset(run.b).wrapping_add(at);
                    // SAFETY: the caller's promise.
                    *weight = unsafe { simd.load_first(from, len) };
                }
                let mut from = a.wrapping_offset(line[0].a);
                for position in 0..(HEIGHT - 1) * STRIDE + TAPS {
                    // SAFETY: the caller's promise, and some row has a tap there.
                    let value = unsafe { simd.load_first(from.wrapping_add(at), len) };
                    for (row, sums) in sums.iter_mut().enumerate() {
                        if let Some(&weight) = weights.get(position.wrapping_sub(row * STRIDE)) {
                            sums[vector] = simd.mul_add(value, weight, sums[vector]);
                        }
                    }
                    from = from.wrapping_offset(self.0.gap);
                }
            }
        }
        sums
    }

    /// # Safety
    /// As for `tile`.
    #[inline(always)]
    unsafe fn write_back<S: Simd<T>, const WIDTH: usize>(
        &self,
        simd: S,
        mut sums: [[S::Vector; WIDTH]; HEIGHT],
        c: &[*mut T; HEIGHT],
        Groups { first, len }: Groups<WIDTH>,
    ) {
        let Regions { bias, groups, alpha, beta, activation, .. } = *self.0.whole.regions;
        let Band { origin, rows: [_, _, bias_rows], .. } = *self.0.whole.band;
        if alpha != T::ONE {
            for sum in sums.as_flattened_mut() {
                *sum = simd.mul(*sum, simd.splat(alpha));
            }
        }
        if beta != T::ZERO {
            for (sums, row) in sums.iter_mut().zip(c) {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the caller's promise; C is initialised unless β is 0.
                    let old = unsafe { simd.load_first(row.add(first + vector * S::LANES), len) };
                    *sum = simd.mul_add(simd.splat(beta), old, *sum);
                }
            }
        }
        if let Some(bias) = bias {
            for (sums, offset) in sums.iter_mut().zip(&bias_rows[self.0.row..][..HEIGHT]) {
                let row = bias.wrapping_offset(origin[BIAS] + offset);
                for (vector, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the caller's promise; the bias repeats, or is adjacent too.
                    let load = |row: *const T| unsafe {
                        match groups.strides[BIAS] {
                            0 => simd.splat(row.read()),
                            _ => simd.load_first(row.add(first + vector * S::LANES), len),
                        }
                    };
                    if let Some(factors) = row.factors {
                        *sum = simd.mul(*sum, load(factors));
                    }
                    *sum = simd.add(*sum, load(row.bias));
                }
            }
        }
        if activation == Activation::Relu {
            for sum in sums.as_flattened_mut() {
                *sum = simd.max(simd.splat(T::ZERO), *sum);
            }
        }
        for (sums, row) in sums.iter().zip(c) {
            for (vector, &sum) in sums.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { simd.store_first(row.add(first + vector * S::LANES), len, sum) };
            }
        }
    }
}

/// How many runs make a line, and how far apart in A they are in every line; or zeros.
#[inline]
fn lines(runs: &[Run]) -> (usize, isize) {
    let [first, second, ..] = runs else { return (0, 0) };
    let gap = second.a - first.a;
    let is_even = |line: &[Run]| line.windows(2).all(|pair| pair[1].a - pair[0].a == gap);
    let fits = |&taps: &usize| runs.len().is_multiple_of(taps) && runs.chunks(taps).all(is_even);
    [3, 5, 7].into_iter().find(fits).map_or((0, 0), |taps| (taps, gap))
}

/// How many times `gap` each row is from the last, if that is always 1 or always 2, or 0.
#[inline]
fn stride_in_gaps(rows: &[isize; ROWS], gap: isize) -> usize {
    let step = rows[1] - rows[0];
    let is_even = gap != 0 && rows.windows(2).all(|pair| pair[1] - pair[0] == step);
    if is_even { usize::from(step == gap) + 2 * usize::from(step == 2 * gap) } else { 0 }
}
