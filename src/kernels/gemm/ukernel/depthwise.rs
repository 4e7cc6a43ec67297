//! The kernel for groups of one column that lie side by side, as the channels of a depthwise
//! convolution do. Each lane of a vector is one group, and some rows share each load of B.

use std::ops::Range;

use super::epilogue::{self, Epilogue};
use super::tile::Run;
use crate::kernels::activation::LongActivation;
use crate::kernels::pieces::{even_piece, pieces};
use crate::kernels::simd::{Routine, Simd, SimdReal, opaque_pointer, with_current};
use crate::kernels::tuning::regions::DEPTHWISE_B_BYTES;
use crate::tensor::Real;

pub const ROWS: usize = 4;

/// Some rows, each with `groups` adjacent outputs, whose terms are the first of each run.
///
/// It is valid if as many adjacent elements are readable for each run in B and for each row and run
/// in A, and writable by this thread alone for each row in C. The bias has as many, or one that repeats.
pub struct Depthwise<'a, T> {
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    pub epilogue: Epilogue<T>,
    /// In A, in C, and in the bias if there is one.
    pub rows: [&'a [isize]; 3],
    pub runs: &'a [Run],
    /// The most runs in any row of the product.
    pub depth: usize,
    pub groups: usize,
    pub bias_repeats: bool,
}

/// Some of the groups, from one of the rows.
struct Place<'a, T> {
    whole: &'a Depthwise<'a, T>,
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

impl<T: SimdReal> Depthwise<'_, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the current target is one that the CPU has, and the caller promises the rest.
        unsafe { with_current!(run_on::<T; T>(self)) }
    }
}

/// # Safety
/// The CPU must have `S`, and the whole be valid.
unsafe fn run_on<T: Real, S: Simd<T>>(whole: &Depthwise<'_, T>) {
    let (taps, gap) = lines(whole.runs);
    let (tiles, rest) = whole.rows[0].as_chunks::<ROWS>();
    let fitting = (DEPTHWISE_B_BYTES / size_of::<T>()).div_ceil(whole.depth);
    let (all, widest_tile) = (whole.groups, 4 * S::LANES);
    let width = even_piece(all, fitting.next_multiple_of(widest_tile), widest_tile);
    for groups in pieces(0..all, width) {
        let place = |row| Place { whole, row, groups: groups.clone(), gap };
        for (index, rows) in tiles.iter().enumerate() {
            let place = place(index * ROWS);
            // SAFETY: the caller promises the CPU and the whole, whose runs and rows lie as was just found.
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
            // SAFETY: the caller promises the CPU and the whole, which has this row.
            unsafe { S::enter(&Rows::<T, 1, 1, 0>(place(row))) };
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
        let (whole, Range { start: mut first, end }) = (self.0.whole, self.0.groups.clone());
        let (mut a, mut c) = ([whole.a; HEIGHT], [whole.c; HEIGHT]);
        let [a_rows, c_rows, _] = whole.rows;
        for row in 0..HEIGHT {
            a[row] = a[row].wrapping_offset(a_rows[self.0.row + row]);
            c[row] = c[row].wrapping_offset(c_rows[self.0.row + row]);
        }
        // SAFETY: the caller promises valid rows, and each loop stays within their groups.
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
        groups @ Groups { first, len }: Groups<WIDTH>,
    ) {
        // SAFETY: the caller promises these rows and groups, and lines are summed only with a stride.
        let sums = unsafe {
            match STRIDE {
                0 => self.sum_taps(simd, a, groups),
                _ => self.sum_lines(simd, a[0], groups),
            }
        };
        let Depthwise { epilogue, rows: [_, _, bias_rows], bias_repeats, .. } = *self.0.whole;
        let place = |row: usize, at: usize| (c[row].wrapping_add(first + at * S::LANES), len);
        // SAFETY: the caller promises these groups of C, which is initialised unless β is 0.
        let mut sums = unsafe {
            let mut sums =
                epilogue::add_to_totals::<T, S, HEIGHT, WIDTH, 1>(simd, sums, None, false, place);
            epilogue::scale(simd, &mut sums, epilogue.real_scales(), place);
            sums
        };
        epilogue::finish(
            simd,
            &mut sums,
            (epilogue.bias, epilogue.activation),
            None,
            #[inline(always)]
            |start, row, vector| {
                let row = start.wrapping_offset(bias_rows[self.0.row + row]);
                // SAFETY: the row of a valid bias has one element that repeats, or these groups.
                unsafe {
                    match bias_repeats {
                        true => simd.splat(row.read()),
                        false => simd.load_first(row.add(first + vector * S::LANES), len),
                    }
                }
            },
        );
        // SAFETY: the caller promises that these groups of C are writable.
        unsafe { epilogue::store(simd, &sums, place) };
        if epilogue.activation.is_long() {
            let len = (WIDTH - 1) * S::LANES + len;
            for c in c {
                // SAFETY: these groups were just stored, and all vectors but the last are whole.
                unsafe { LongActivation::apply(simd, epilogue.activation, c.add(first), len) };
            }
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
        let (b, mut rows) = (opaque_pointer(self.0.whole.b.wrapping_add(first)), *a);
        for row in &mut rows {
            *row = opaque_pointer(row.wrapping_add(first));
        }
        for run in self.0.whole.runs {
            for vector in 0..WIDTH {
                let at = vector * S::LANES;
                // SAFETY: the caller promises these groups, and the run is a term of these rows.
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
        let b = opaque_pointer(self.0.whole.b.wrapping_add(first));
        for line in self.0.whole.runs.as_chunks::<TAPS>().0 {
            for vector in 0..WIDTH {
                let (at, mut weights) = (vector * S::LANES, [simd.splat(T::ZERO); TAPS]);
                for (weight, run) in weights.iter_mut().zip(line) {
                    let from = b.wrapping_offset(run.b).wrapping_add(at);
                    // SAFETY: the caller promises these groups, which each run has in B.
                    *weight = unsafe { simd.load_first(from, len) };
                }
                let mut from = a.wrapping_offset(line[0].a);
                for position in 0..(HEIGHT - 1) * STRIDE + TAPS {
                    // SAFETY: the caller promises these groups, and some row has a tap there.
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
