//! The kernel for groups of one column that lie side by side, as the channels of a depthwise
//! convolution do. Each lane of a vector is one group, and some rows share each load of B.

use super::axes::{A, BIAS, C};
use super::regions::{Band, Regions};
use super::tile::Run;
use crate::kernels::Activation;
use crate::kernels::simd::{Routine, Simd};
use crate::tensor::Real;

pub const ROWS: usize = 4;

/// It is valid if the regions are, the band is of them, and no other thread uses its rows of C.
pub struct Lanewise<'a, T> {
    pub regions: &'a Regions<'a, T>,
    pub band: &'a Band<'a>,
}

impl<T: Real> Lanewise<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the argument be valid.
    pub unsafe fn run<S: Simd<T>>(lanewise: &Lanewise<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(lanewise) }
    }

    /// Goes down the band with a few groups, so that rows find what they share in the nearest cache.
    ///
    /// # Safety
    /// It must be valid, and have `WIDTH` vectors of `len` groups from `group`.
    #[inline(always)]
    unsafe fn column<S: Simd<T>, const WIDTH: usize>(&self, simd: S, group: usize, len: usize) {
        let (rows, mut row) = (self.band.rows[0].len(), 0);
        let gap = gap_in_triples(self.band.runs);
        // SAFETY: the caller's promise, and these rows exist.
        unsafe {
            while rows - row >= ROWS {
                self.tile::<S, ROWS, WIDTH>(simd, row, group, len, gap);
                row += ROWS;
            }
            for row in row..rows {
                self.tile::<S, 1, WIDTH>(simd, row, group, len, gap);
            }
        }
    }

    /// Sums rows whose windows overlap, and loads once what several of them need.
    ///
    /// # Safety
    /// As for `tile`. The runs must be even triples, and the rows from `first` be `STRIDE` of their
    /// gaps apart.
    #[inline(always)]
    unsafe fn add_triples<
        S: Simd<T>,
        const HEIGHT: usize,
        const WIDTH: usize,
        const STRIDE: usize,
    >(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        (first, gap): (*const T, isize),
        group: usize,
        len: usize,
    ) {
        for triple in self.band.runs.as_chunks::<3>().0 {
            let start = first.wrapping_offset(triple[0].a);
            for vector in 0..WIDTH {
                let (at, mut weights) = (vector * S::LANES, [simd.splat(T::ZERO); 3]);
                for (weight, run) in weights.iter_mut().zip(triple) {
                    let from = self.regions.b.wrapping_offset(run.b).wrapping_add(group + at);
                    // SAFETY: the caller's promise.
                    *weight = unsafe { simd.load_first(from, len) };
                }
                for position in 0..(HEIGHT - 1) * STRIDE + 3 {
                    let from = start.wrapping_offset(position as isize * gap).wrapping_add(at);
                    // SAFETY: the caller's promise, and some row has a tap there.
                    let value = unsafe { simd.load_first(from, len) };
                    for (row, sums) in sums.iter_mut().enumerate() {
                        if let Some(&weight) = weights.get(position.wrapping_sub(row * STRIDE)) {
                            sums[vector] = simd.mul_add(value, weight, sums[vector]);
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for `column`, and there must be `HEIGHT` rows from `row`.
    #[inline(always)]
    unsafe fn tile<S: Simd<T>, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        row: usize,
        group: usize,
        len: usize,
        gap: isize,
    ) {
        let Regions { a, b, c, bias, groups, alpha, beta, activation, .. } = *self.regions;
        let Band { origin, rows: [a_rows, c_rows, bias_rows], runs } = *self.band;
        let (zero, mut rows) = (simd.splat(T::ZERO), [a; HEIGHT]);
        for (first, offset) in rows.iter_mut().zip(&a_rows[row..][..HEIGHT]) {
            *first = a.wrapping_offset(origin[A] + offset).wrapping_add(group);
        }
        let mut sums = [[zero; WIDTH]; HEIGHT];
        let stride = if HEIGHT > 1 { stride_in_taps(&a_rows[row..][..HEIGHT], gap) } else { 0 };
        // SAFETY: the caller's promise, and the runs and rows lie as `stride_in_taps` found.
        unsafe {
            match stride {
                1 => self.add_triples::<S, HEIGHT, WIDTH, 1>(
                    simd,
                    &mut sums,
                    (rows[0], gap),
                    group,
                    len,
                ),
                2 => self.add_triples::<S, HEIGHT, WIDTH, 2>(
                    simd,
                    &mut sums,
                    (rows[0], gap),
                    group,
                    len,
                ),
                _ => {}
            }
        }
        for run in if stride == 0 { runs } else { &[] } {
            for vector in 0..WIDTH {
                let at = vector * S::LANES;
                // SAFETY: the caller's promise, and the run is a term of these rows.
                unsafe {
                    let weight =
                        simd.load_first(b.wrapping_offset(run.b).wrapping_add(group + at), len);
                    for (sums, first) in sums.iter_mut().zip(rows) {
                        let value =
                            simd.load_first(first.wrapping_offset(run.a).wrapping_add(at), len);
                        sums[vector] = simd.mul_add(value, weight, sums[vector]);
                    }
                }
            }
        }

        let mut targets = [c; HEIGHT];
        for (first, offset) in targets.iter_mut().zip(&c_rows[row..][..HEIGHT]) {
            *first = c.wrapping_offset(origin[C] + offset).wrapping_add(group);
        }
        if alpha != T::ONE {
            for sum in sums.as_flattened_mut() {
                *sum = simd.mul(*sum, simd.splat(alpha));
            }
        }
        if beta != T::ZERO {
            for (sums, first) in sums.iter_mut().zip(targets) {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the caller's promise; C is initialised unless β is 0.
                    let old = unsafe { simd.load_first(first.add(vector * S::LANES), len) };
                    *sum = simd.mul_add(simd.splat(beta), old, *sum);
                }
            }
        }
        if let Some(bias) = bias {
            for (sums, offset) in sums.iter_mut().zip(&bias_rows[row..][..HEIGHT]) {
                let first = bias.wrapping_offset(origin[BIAS] + offset);
                for (vector, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the caller's promise; the bias repeats, or is adjacent too.
                    *sum = simd.add(*sum, unsafe {
                        match groups.strides[BIAS] {
                            0 => simd.splat(first.read()),
                            _ => simd.load_first(first.add(group + vector * S::LANES), len),
                        }
                    });
                }
            }
        }
        if activation == Activation::Relu {
            for sum in sums.as_flattened_mut() {
                *sum = simd.max(zero, *sum);
            }
        }
        for (sums, first) in sums.iter().zip(targets) {
            for (vector, &sum) in sums.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { simd.store_first(first.add(vector * S::LANES), len, sum) };
            }
        }
    }
}

impl<T: Real> Routine<T> for Lanewise<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let (len, mut group) = (self.regions.groups.len, 0);
        // SAFETY: the argument is valid, and has these groups.
        unsafe {
            while S::REGISTERS >= 32 && len - group >= 4 * S::LANES {
                self.column::<S, 4>(simd, group, S::LANES);
                group += 4 * S::LANES;
            }
            while len - group >= 2 * S::LANES {
                self.column::<S, 2>(simd, group, S::LANES);
                group += 2 * S::LANES;
            }
            while group < len {
                self.column::<S, 1>(simd, group, S::LANES.min(len - group));
                group += S::LANES;
            }
        }
    }
}

/// How far apart in A the runs are, if they come in threes that are all evenly spaced alike, or 0.
#[inline(always)]
fn gap_in_triples(runs: &[Run]) -> isize {
    let (triples @ [[first, second, _], ..], []) = runs.as_chunks::<3>() else { return 0 };
    let gap = second.a - first.a;
    if triples.iter().all(|[x, y, z]| y.a - x.a == gap && z.a - y.a == gap) { gap } else { 0 }
}

/// How many times `gap` each row is from the last, if that is always 1 or always 2, or 0.
#[inline(always)]
fn stride_in_taps(rows: &[isize], gap: isize) -> usize {
    let step = rows[1] - rows[0];
    let is_even = gap != 0 && rows.windows(2).all(|pair| pair[1] - pair[0] == step);
    if is_even { usize::from(step == gap) + 2 * usize::from(step == 2 * gap) } else { 0 }
}
