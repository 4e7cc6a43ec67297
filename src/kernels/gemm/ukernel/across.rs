//! The kernel for little reuse, where neighbouring outputs have neighbouring elements of B.
//!
//! It sweeps a few terms at a time across many outputs, whose chains wait in the nearest cache. So it
//! reads B in long runs, which memory delivers fastest.

use std::ops::Range;

use super::complex::{Conjugate, spread_parts};
use super::epilogue::{add_to_totals, store};
use crate::kernels::simd::{self, CACHE_LINE, Routine, Simd, SimdReal, prefetch_far};
use crate::tensor::Real;

/// Enough independent chains to hide the latency of a multiply-add.
const VECTORS: usize = 4;

/// Term `p` of row `i` starts at `first + rows[i] + steps[p]`.
#[derive(Clone, Copy)]
pub struct Lines<'a, T> {
    pub first: *const T,
    pub rows: &'a [isize],
    pub steps: &'a [isize],
}

/// Adds some terms of one block to some rows of `len` real numbers each.
///
/// It is valid if that many are readable from each term of B, and of A if it `has_lanes`, or else one
/// element. Each row of the totals must have as many, which are initialised if it `adds`. The chains
/// must have room for whole vectors, for each part of each row, and hold the block so far unless it `starts`.
pub struct Across<'a, T> {
    pub a: Lines<'a, T>,
    pub has_lanes: bool,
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
}

struct Kind<'a, T, const UNIT: usize, const HAS_LANES: bool>(&'a Across<'a, T>);

impl<T: SimdReal> Across<'_, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the caller promises that it is valid, and each arm is of its kind.
        unsafe {
            match (self.complex, self.has_lanes) {
                (None, false) => simd::enter(&Kind::<T, 1, false>(self)),
                (None, true) => simd::enter(&Kind::<T, 1, true>(self)),
                (Some(_), false) => simd::enter(&Kind::<T, 2, false>(self)),
                (Some(_), true) => simd::enter(&Kind::<T, 2, true>(self)),
            }
        }
    }
}

impl<T: Real, const UNIT: usize, const HAS_LANES: bool> Routine<T>
    for Kind<'_, T, UNIT, HAS_LANES>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        // A copy, or each store would make the compiler read it again.
        let own = &Across { ..*self.0 };
        let (mut start, all) = (0, own.b.steps.len());
        loop {
            let (terms, mut at) = (start..all.min(start + own.depth), 0);
            // SAFETY: the caller promises these terms, and each loop stays within the `len` numbers.
            unsafe {
                while own.len - at >= VECTORS * S::LANES {
                    Self::group::<S, VECTORS>(own, simd, terms.clone(), at, S::LANES);
                    at += VECTORS * S::LANES;
                }
                while at < own.len {
                    Self::group::<S, 1>(own, simd, terms.clone(), at, S::LANES.min(own.len - at));
                    at += S::LANES;
                }
            }
            start = terms.end;
            if start == all {
                return;
            }
        }
    }
}

impl<T: Real, const UNIT: usize, const HAS_LANES: bool> Kind<'_, T, UNIT, HAS_LANES> {
    /// `WIDTH` vectors of every row, from `at` on, with `len` lanes each.
    ///
    /// # Safety
    /// The whole must be valid, and have those and these terms. Its earlier terms must have been added.
    #[inline(always)]
    unsafe fn group<S: Simd<T>, const WIDTH: usize>(
        own: &Across<'_, T>,
        simd: S,
        terms: Range<usize>,
        at: usize,
        len: usize,
    ) {
        let Across { a, b, total_rows, .. } = *own;
        let (starts, ends) =
            (own.starts && terms.start == 0, own.ends && terms.end == b.steps.len());
        if own.ahead != 0 {
            // One term after another, at the pace at which they are all read.
            let first = b
                .first
                .wrapping_offset(b.rows[0] + b.steps[terms.start] + own.ahead)
                .wrapping_add(at * terms.len());
            for line in 0..(terms.len() * WIDTH * size_of::<S::Vector>()).div_ceil(CACHE_LINE) {
                prefetch_far(first.wrapping_byte_add(line * CACHE_LINE));
            }
        }
        let steps = a.steps[terms.clone()].iter().zip(&b.steps[terms]);
        let mut chains = own.chains.wrapping_add(at * total_rows.len() * UNIT).cast::<S::Vector>();
        for ((&a_row, &b_row), &total_row) in a.rows.iter().zip(b.rows).zip(total_rows) {
            let a = a.first.wrapping_offset(a_row).wrapping_add(if HAS_LANES { at } else { 0 });
            let b = b.first.wrapping_offset(b_row).wrapping_add(at);
            let kept = chains.cast::<[[S::Vector; WIDTH]; UNIT]>();
            chains = chains.wrapping_add(WIDTH * UNIT);
            // SAFETY: the caller promises the chains, which an earlier sweep has stored there.
            let mut sums =
                if starts { [[simd.splat(T::ZERO); WIDTH]; UNIT] } else { unsafe { kept.read() } };
            for (&a_step, &b_step) in steps.clone() {
                let (a, b) = (a.wrapping_offset(a_step), b.wrapping_offset(b_step));
                for vector in 0..WIDTH {
                    let lane = vector * S::LANES;
                    // SAFETY: the caller promises these lanes of this term, or one element of A.
                    let (a, b) = unsafe {
                        let a = match HAS_LANES {
                            true => {
                                spread_parts::<T, S, UNIT>(simd, simd.load_first(a.add(lane), len))
                            }
                            false => [simd.splat(a.read()), simd.splat(a.add(UNIT - 1).read())],
                        };
                        (a, simd.load_first(b.add(lane), len))
                    };
                    for part in 0..UNIT {
                        sums[part][vector] = simd.mul_add(a[part], b, sums[part][vector]);
                    }
                }
            }
            let totals = own.totals.wrapping_offset(total_row).wrapping_add(at);
            let place = |_, vector: usize| (totals.wrapping_add(vector * S::LANES), len);
            // SAFETY: the caller promises these totals, and room for the chains.
            unsafe {
                if ends {
                    let complex = (UNIT == 2).then(|| own.complex.unwrap_or_default());
                    let sums = add_to_totals::<T, S, UNIT, WIDTH, UNIT>(
                        simd, sums, complex, own.adds, place,
                    );
                    store(simd, &sums[..1], place);
                } else {
                    kept.write(sums);
                }
            }
        }
    }
}
