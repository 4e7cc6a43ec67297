//! The kernel for little reuse, where neighbouring outputs have neighbouring elements of B.
//!
//! It sweeps a few terms at a time across many outputs, whose chains wait in the nearest cache. So it
//! reads B in long runs, which memory delivers fastest.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use super::complex::{Conjugate, spread_parts};
use super::epilogue::{add_to_totals, store};
use crate::kernels::copy::before_line;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{
    self, CACHE_LINE, Load, Routine, Simd, SimdReal, fence_streaming_stores, prefetch_far,
};
use crate::kernels::tuning::direct::{DEPTH, TURN_BYTES};
use crate::tensor::Real;

/// Enough independent chains to hide the latency of a multiply-add.
pub const VECTORS: usize = 4;

/// Term `p` of row `i` starts at `first + rows[i] + steps[p]`.
#[derive(Clone, Copy)]
pub struct Lines<'a, T> {
    pub first: *const T,
    pub rows: &'a [isize],
    pub steps: &'a [isize],
}

/// Adds some terms of one block to some rows of `len` real numbers each.
///
/// It is valid if that many are readable from each term of B, and up to `a_period` of them from A if it
/// `has_lanes`, or else one element. Each row of the totals must have as many, which are initialised if it `adds`. The chains
/// must have room for whole vectors, for each part of each row, and hold the block so far unless it `starts`.
pub struct Across<'a, T> {
    pub a: Lines<'a, T>,
    pub has_lanes: bool,
    /// A has only so many real numbers in a term, and they repeat. It is whole groups of vectors, or at least `len`.
    pub a_period: usize,
    pub b: Lines<'a, T>,
    pub len: usize,
    /// Present if the elements are complex.
    pub complex: Option<Conjugate>,
    /// The terms of one sweep.
    pub depth: usize,
    /// How far ahead to prefetch B, if its terms follow each other in memory, or else 0.
    pub ahead: isize,
    pub chains: *mut T,
    /// Whether these are the block's first terms, and whether its last.
    pub starts: bool,
    pub ends: bool,
    pub totals: *mut T,
    pub total_rows: &'a [isize],
    pub adds: bool,
    /// Whether to write the totals past the caches, if there is one term. The period of A is then at least `len`.
    pub streams: bool,
}

/// B's elements are really of type `E`.
struct Kind<'a, T, E, const UNIT: usize, const HAS_LANES: bool>(&'a Across<'a, T>, PhantomData<E>);

impl<T: SimdReal> Across<'_, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the caller promises that it is valid, and each arm is of its kind.
        unsafe {
            match (self.complex, self.has_lanes) {
                (None, false) => simd::enter(&Kind::<T, T, 1, false>(self, PhantomData)),
                (None, true) => simd::enter(&Kind::<T, T, 1, true>(self, PhantomData)),
                (Some(_), false) => simd::enter(&Kind::<T, T, 2, false>(self, PhantomData)),
                (Some(_), true) => simd::enter(&Kind::<T, T, 2, true>(self, PhantomData)),
            }
        }
    }

    /// # Safety
    /// It must be valid for a B of type `E`, and be real, with no lanes in A.
    pub unsafe fn run_widening<E: Load<T>>(&self) {
        // SAFETY: the caller promises that it is valid, and of this kind.
        unsafe { simd::enter(&Kind::<T, E, 1, false>(self, PhantomData)) }
    }
}

/// Some terms of one row.
#[derive(Clone, Copy)]
struct Sweep<'a, T, E> {
    a: (*const T, &'a [isize]),
    b: (*const E, &'a [isize]),
    a_period: usize,
    ahead: isize,
    chains: *mut T,
    starts: bool,
    /// If it ends a block: where they are, and whether it adds to them.
    totals: Option<(*mut T, bool)>,
    complex: Conjugate,
}

impl<T: Real, E: Load<T>, const UNIT: usize, const HAS_LANES: bool> Routine<T>
    for Kind<'_, T, E, UNIT, HAS_LANES>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Across { a, b, len, depth, total_rows, adds, .. } = *self.0;
        let (all, complex) = (b.steps.len(), self.0.complex.unwrap_or_default());
        let is_block = all > depth && self.0.starts && self.0.ends;
        let first = match const { !HAS_LANES && UNIT == 1 } && is_block {
            // SAFETY: the caller promises the whole, and the tests above hold.
            true => unsafe {
                match len.div_ceil(S::LANES) {
                    // So that a whole vector has no mask.
                    1 if len == S::LANES => self.narrow_rows::<S, 4, 1>(simd, S::LANES),
                    1 => self.narrow_rows::<S, 4, 1>(simd, len),
                    2 => self.narrow_rows::<S, 4, 2>(simd, len),
                    3 => self.narrow_rows::<S, 2, 3>(simd, len),
                    4 => self.narrow_rows::<S, 2, 4>(simd, len),
                    _ => 0,
                }
            },
            false => 0,
        };
        // Rows that share B take turns often enough that it stays in the cache, and memory stays busy.
        let width = if total_rows.len() > 1 && all > 1 { TURN_BYTES / size_of::<T>() } else { len };
        for start in (0..all.max(1)).step_by(depth) {
            let terms = start..all.min(start + depth);
            let (starts, ends) = (self.0.starts && start == 0, self.0.ends && terms.end == all);
            for lanes in pieces(0..len, width) {
                for (row, ((&a_row, &b_row), &total_row)) in
                    a.rows.iter().zip(b.rows).zip(total_rows).enumerate().skip(first)
                {
                    let totals = self.0.totals.wrapping_offset(total_row);
                    let sweep = Sweep {
                        a: (a.first.wrapping_offset(a_row), &a.steps[terms.clone()]),
                        b: (b.first.cast::<E>().wrapping_offset(b_row), &b.steps[terms.clone()]),
                        a_period: self.0.a_period,
                        ahead: if row == 0 || b_row != b.rows[0] { self.0.ahead } else { 0 },
                        chains: self
                            .0
                            .chains
                            .wrapping_add(row * UNIT * len.next_multiple_of(S::LANES)),
                        starts,
                        totals: ends.then_some((totals, adds)),
                        complex,
                    };
                    // The same call twice, so that the loop for products with no sum is tight.
                    // SAFETY: the caller promises these terms and lanes of this row.
                    unsafe {
                        match (sweep.a, sweep.b, starts && ends && !adds) {
                            ((a, &[a_step]), (b, &[b_step]), true) => {
                                let (a, b) = ((a, &[a_step][..]), (b, &[b_step][..]));
                                let sweep = Sweep {
                                    a,
                                    b,
                                    starts: true,
                                    totals: Some((totals, false)),
                                    ..sweep
                                };
                                match self.0.streams {
                                    true => Self::stream(simd, sweep, totals, lanes.clone()),
                                    false => Self::sweep(simd, sweep, lanes.clone()),
                                }
                            }
                            ((a, a_steps), (b, b_steps), _)
                                if !HAS_LANES
                                    && UNIT == 1
                                    && terms.len() == DEPTH
                                    && lanes.len() * size_of::<T>() > TURN_BYTES =>
                            {
                                // Copies, which the compiler can keep in registers.
                                let values: [T; DEPTH] =
                                    from_fn(|term| a.offset(a_steps[term]).read());
                                let [a_steps, b_steps]: [[isize; DEPTH]; 2] =
                                    [from_fn(|term| term as isize), from_fn(|term| b_steps[term])];
                                let sweep = Sweep {
                                    a: (values.as_ptr(), &a_steps),
                                    b: (b, &b_steps),
                                    ..sweep
                                };
                                Self::sweep(simd, sweep, lanes.clone());
                            }
                            _ => Self::sweep(simd, sweep, lanes.clone()),
                        }
                    }
                }
            }
        }
    }
}

impl<T: Real, E: Load<T>, const UNIT: usize, const HAS_LANES: bool>
    Kind<'_, T, E, UNIT, HAS_LANES>
{
    /// Sums the whole block in registers for `ROWS` rows at a time, since one alone would wait for its chains. It
    /// returns how many rows that covers.
    ///
    /// # Safety
    /// The whole must be valid and real, with no lanes in A, and all the terms of a block. `len` must be its own, and
    /// take `WIDTH` vectors.
    #[inline(always)]
    unsafe fn narrow_rows<S: Simd<T>, const ROWS: usize, const WIDTH: usize>(
        &self,
        simd: S,
        len: usize,
    ) -> usize {
        let Across { a, b, ahead, totals, total_rows, adds, .. } = *self.0;
        let lanes =
            |vector: usize| if vector + 1 < WIDTH { S::LANES } else { len - vector * S::LANES };
        let [a_rows, b_rows, total_rows] =
            [a.rows, b.rows, total_rows].map(|it| it.as_chunks::<ROWS>().0);
        for ((a_rows, b_rows), total_rows) in a_rows.iter().zip(b_rows).zip(total_rows) {
            let a_rows = a_rows.map(|row| a.first.wrapping_offset(row));
            let b_rows = b_rows.map(|row| b.first.cast::<E>().wrapping_offset(row));
            let mut sums = [[simd.splat(T::ZERO); WIDTH]; ROWS];
            for (&a_step, &b_step) in a.steps.iter().zip(b.steps) {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let from = b_rows[row].wrapping_offset(b_step);
                    // The hardware keeps up, unless all the loads are masked.
                    if ahead != 0 && len < S::LANES && WIDTH == 1 {
                        prefetch_far(from.wrapping_offset(ahead));
                    }
                    // SAFETY: the caller promises this term of this row.
                    let a = simd.splat(unsafe { a_rows[row].wrapping_offset(a_step).read() });
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        // SAFETY: and these lanes of it.
                        let b = unsafe {
                            E::load_first(simd, from.add(vector * S::LANES), lanes(vector))
                        };
                        *sum = simd.mul_add(a, b, *sum);
                    }
                }
            }
            let place = |row: usize, vector: usize| {
                (
                    totals.wrapping_offset(total_rows[row]).wrapping_add(vector * S::LANES),
                    lanes(vector),
                )
            };
            // SAFETY: the caller promises these totals.
            unsafe {
                store(
                    simd,
                    &add_to_totals::<T, S, ROWS, WIDTH, 1>(simd, sums, None, adds, place),
                    place,
                )
            }
        }
        total_rows.len() * ROWS
    }

    /// # Safety
    /// It must be of a valid whole that has these lanes, from the start of a group of vectors. Its earlier terms
    /// must have been added.
    #[inline(always)]
    unsafe fn sweep<S: Simd<T>>(
        simd: S,
        sweep: Sweep<'_, T, E>,
        Range { start: mut at, end }: Range<usize>,
    ) {
        const { assert!(TURN_BYTES.is_multiple_of(VECTORS * S::LANES * size_of::<T>())) };
        let mut in_a = if !HAS_LANES || at < sweep.a_period { at } else { at % sweep.a_period };
        // SAFETY: each loop stays within the lanes that the caller promises, and no group crosses the end of A's period.
        unsafe {
            while end - at >= VECTORS * S::LANES {
                Self::group::<S, VECTORS, false>(simd, sweep, [in_a, at], S::LANES);
                (in_a, at) = (in_a + VECTORS * S::LANES, at + VECTORS * S::LANES);
                in_a = if HAS_LANES && in_a == sweep.a_period { 0 } else { in_a };
            }
            if end - at >= 2 * S::LANES {
                Self::group::<S, 2, false>(simd, sweep, [in_a, at], S::LANES);
                (in_a, at) = (in_a + 2 * S::LANES, at + 2 * S::LANES);
            }
            // Masked loads and stores are slow to fetch their lines, so a whole vector has none.
            if end - at >= S::LANES {
                Self::group::<S, 1, false>(simd, sweep, [in_a, at], S::LANES);
                (in_a, at) = (in_a + S::LANES, at + S::LANES);
            }
            if at < end {
                Self::group::<S, 1, false>(simd, sweep, [in_a, at], end - at);
            }
        }
    }

    /// Writes the whole lines of the totals past the caches.
    ///
    /// # Safety
    /// As for `sweep`, with one term that starts and ends the sums in these totals. A must not repeat.
    #[inline(always)]
    unsafe fn stream<S: Simd<T>>(
        simd: S,
        sweep: Sweep<'_, T, E>,
        totals: *mut T,
        Range { start, end }: Range<usize>,
    ) {
        let (before, line) = (before_line(totals.wrapping_add(start)), CACHE_LINE / size_of::<T>());
        // A vector must start with an element.
        let first = if before.is_multiple_of(UNIT) { end.min(start + before) } else { end };
        let last = end - (end - first) % line;
        // SAFETY: the caller promises these lanes. Only whole lines are streamed, and a fence follows.
        unsafe {
            for lanes in pieces(start..first, S::LANES).chain(pieces(last..end, S::LANES)) {
                Self::group::<S, 1, false>(simd, sweep, [lanes.start; 2], lanes.len());
            }
            for at in (first..last).step_by(S::LANES) {
                Self::group::<S, 1, true>(simd, sweep, [at; 2], S::LANES);
            }
        }
        fence_streaming_stores();
    }

    /// `WIDTH` vectors from `at` on, with `len` lanes each.
    ///
    /// # Safety
    /// As for `sweep`. If it `STREAMS`, as for [`Simd::store_streaming`] too.
    #[inline(always)]
    unsafe fn group<S: Simd<T>, const WIDTH: usize, const STREAMS: bool>(
        simd: S,
        sweep: Sweep<'_, T, E>,
        [in_a, at]: [usize; 2],
        len: usize,
    ) {
        let Sweep {
            a: (a, a_steps), b: (b, b_steps), ahead, chains, starts, totals, complex, ..
        } = sweep;
        if ahead != 0 {
            // One term after another, at the pace at which they are all read.
            let first = b.wrapping_offset(b_steps[0] + ahead).wrapping_add(at * b_steps.len());
            for line in 0..(b_steps.len() * WIDTH * S::LANES * size_of::<E>()).div_ceil(CACHE_LINE)
            {
                prefetch_far(first.wrapping_byte_add(line * CACHE_LINE));
            }
        }
        let (a, b) = (a.wrapping_add(if HAS_LANES { in_a } else { 0 }), b.wrapping_add(at));
        let chains = chains.wrapping_add(at * UNIT).cast::<[[S::Vector; WIDTH]; UNIT]>();
        let mut sums = match starts {
            true => [[simd.splat(T::ZERO); WIDTH]; UNIT],
            // SAFETY: the caller promises the chains, which an earlier sweep has stored there.
            false => unsafe { chains.read() },
        };
        for (&a_step, &b_step) in a_steps.iter().zip(b_steps) {
            let (a, b) = (a.wrapping_offset(a_step), b.wrapping_offset(b_step));
            #[expect(clippy::needless_range_loop, reason = "it is the inner index of the sums")]
            for vector in 0..WIDTH {
                let lane = vector * S::LANES;
                // SAFETY: the caller promises these lanes of this term, or one element of A.
                let (a, b) = unsafe {
                    let a = match HAS_LANES {
                        true => spread_parts::<T, S, UNIT>(simd, simd.load_first(a.add(lane), len)),
                        false => [simd.splat(a.read()), simd.splat(a.add(UNIT - 1).read())],
                    };
                    (a, E::load_first(simd, b.add(lane), len))
                };
                for part in 0..UNIT {
                    sums[part][vector] = simd.mul_add(a[part], b, sums[part][vector]);
                }
            }
        }
        // SAFETY: the caller promises these totals, and room for the chains.
        unsafe {
            let Some((totals, adds)) = totals else { return chains.write(sums) };
            let place = |_, vector: usize| (totals.wrapping_add(at + vector * S::LANES), len);
            let sums = add_to_totals::<T, S, UNIT, WIDTH, UNIT>(
                simd,
                sums,
                (UNIT == 2).then_some(complex),
                adds,
                place,
            );
            match STREAMS {
                true => simd.store_streaming(place(0, 0).0, sums[0][0]),
                false => store(simd, &sums[..1], place),
            }
        }
    }
}
