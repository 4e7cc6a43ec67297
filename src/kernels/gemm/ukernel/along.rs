//! The kernel for little reuse, where each output's terms are adjacent in B, as in dot products.
//!
//! A vector must not run along one sum, so it reads a few terms of many outputs and transposes them.

use std::ops::Range;

use super::complex::{Conjugate, spread_parts};
use super::epilogue::{add_to_totals, store};
use crate::kernels::axes::{A, Axes, B};
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{
    self, CACHE_LINE, PIECE_BYTES, Routine, Simd, SimdReal, load_transposed, prefetch_far,
};
use crate::tensor::Real;

/// How many outputs of a row are summed together. More would be too many streams for the prefetchers.
pub const GROUP_LANES: usize = 16;
/// The most rows, of which a complex one counts twice.
pub const MAX_ROWS: usize = 4;
const MAX_VECTORS: usize = 8;

/// Whole sums for some rows of outputs, each of which has as many elements as B has lanes.
///
/// It is valid if every term is readable from each lane of B, and from each lane or else each row of A.
/// The fastest axis of terms must be adjacent in each factor that has lanes, and there must be some.
/// Each row of the totals must be writable.
pub struct Along<'a, T> {
    pub a: *const T,
    /// Empty if the lanes share one element. Otherwise there is one row.
    pub a_lanes: &'a [isize],
    pub a_rows: &'a [isize],
    pub b: *const T,
    pub b_lanes: &'a [isize],
    pub k: &'a Axes,
    /// Present if the elements are complex.
    pub complex: Option<Conjugate>,
    /// How far ahead to prefetch A and B, if their lanes follow each other in memory, or else 0.
    pub ahead: [isize; 2],
    pub totals: *mut T,
    pub total_rows: &'a [isize],
}

/// `CHAINS` counts each part of each row.
struct Kind<'a, T, const UNIT: usize, const CHAINS: usize, const HAS_LANES: bool>(&'a Along<'a, T>);

impl<T: SimdReal> Along<'_, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the caller promises that it is valid, and each arm is of its kind.
        unsafe {
            match (self.complex, self.a_lanes, self.a_rows.len()) {
                (None, [], 1) => simd::enter(&Kind::<T, 1, 1, false>(self)),
                (None, [], 2) => simd::enter(&Kind::<T, 1, 2, false>(self)),
                (None, [], _) => simd::enter(&Kind::<T, 1, MAX_ROWS, false>(self)),
                (None, _, _) => simd::enter(&Kind::<T, 1, 1, true>(self)),
                (Some(_), [], 1) => simd::enter(&Kind::<T, 2, 2, false>(self)),
                (Some(_), [], _) => simd::enter(&Kind::<T, 2, MAX_ROWS, false>(self)),
                (Some(_), _, _) => simd::enter(&Kind::<T, 2, 2, true>(self)),
            }
        }
    }
}

/// Where one term is in a factor: a pointer, and an offset for each lane or each part of each row.
#[derive(Clone, Copy)]
struct Term<'a, T> {
    first: *const T,
    offsets: &'a [isize; GROUP_LANES],
    /// To the next term.
    step: isize,
}

impl<T: Real> Term<'_, T> {
    #[inline(always)]
    fn later(self, terms: usize) -> Self {
        Self { first: self.first.wrapping_offset(terms as isize * self.step), ..self }
    }

    #[inline(always)]
    fn at(self, lane: usize) -> *const T {
        self.first.wrapping_offset(self.offsets[lane])
    }

    /// Copies fewer terms than a load takes, for each lane.
    ///
    /// # Safety
    /// So many must be readable.
    #[cold]
    unsafe fn padded(self, terms: usize, room: &mut [[T; 4]; GROUP_LANES]) -> Self {
        const OFFSETS: [isize; GROUP_LANES] =
            [0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60];
        for (lane, room) in room.iter_mut().enumerate() {
            for (index, slot) in room.iter_mut().enumerate() {
                // SAFETY: the caller promises these terms, which are adjacent.
                *slot =
                    unsafe { self.at(lane).add(index.min(terms * self.step as usize - 1)).read() };
            }
        }
        Self { first: room.as_ptr().cast(), offsets: &OFFSETS, step: self.step }
    }
}

type Sums<T, S, const CHAINS: usize> = [[<S as Simd<T>>::Vector; MAX_VECTORS]; CHAINS];

impl<T: Real, const UNIT: usize, const CHAINS: usize, const HAS_LANES: bool>
    Kind<'_, T, UNIT, CHAINS, HAS_LANES>
{
    /// How many terms one load takes from a lane.
    const TERMS: usize = PIECE_BYTES / size_of::<T>() / UNIT;

    /// How many vectors a group has.
    #[inline(always)]
    fn vectors<S: Simd<T>>() -> usize {
        (GROUP_LANES * UNIT / S::LANES).min(S::REGISTERS / 2 / CHAINS).min(MAX_VECTORS)
    }

    /// Adds those of the next `TERMS` terms that are `wanted`.
    ///
    /// # Safety
    /// All must be readable from the lanes, and the wanted ones from the rows.
    #[inline(always)]
    unsafe fn add<S: Simd<T>>(
        simd: S,
        sums: &mut Sums<T, S, CHAINS>,
        [a, b]: [Term<'_, T>; 2],
        wanted: Range<usize>,
    ) {
        // Vectors take turns, since each multiply-add waits for the last of its chain.
        let together = if HAS_LANES || CHAINS > 2 { 1 } else { Self::vectors::<S>().min(2) };
        for first in (0..Self::vectors::<S>() / together).map(|index| index * together) {
            let mut squares = [[simd.splat(T::ZERO); 4]; 2];
            for (index, square) in squares[..together].iter_mut().enumerate() {
                let first = (first + index) * S::LANES / UNIT;
                // SAFETY: the caller promises a piece from each lane.
                *square = unsafe { load_transposed::<T, S, UNIT>(simd, |lane| b.at(first + lane)) };
            }
            if HAS_LANES {
                let first = first * S::LANES / UNIT;
                // SAFETY: the caller promises a piece from each lane.
                squares[1] =
                    unsafe { load_transposed::<T, S, UNIT>(simd, |lane| a.at(first + lane)) };
            }
            for term in (0..Self::TERMS).filter(|term| wanted.contains(term)) {
                for (chain, sums) in sums.iter_mut().enumerate() {
                    let a = match HAS_LANES {
                        true => spread_parts::<T, S, UNIT>(simd, squares[1][term])[chain],
                        // SAFETY: the caller promises this term of this row.
                        false => simd.splat(unsafe { a.later(term).at(chain).read() }),
                    };
                    for (sum, square) in sums[first..].iter_mut().zip(&squares[..together]) {
                        *sum = simd.pin(simd.mul_add(a, square[term], *sum));
                    }
                }
            }
        }
    }

    /// # Safety
    /// So many terms must be readable.
    #[inline(always)]
    unsafe fn add_run<S: Simd<T>>(
        &self,
        simd: S,
        sums: &mut Sums<T, S, CHAINS>,
        [a, b]: [Term<'_, T>; 2],
        len: usize,
    ) {
        let ([a_ahead, b_ahead], rest) = (self.0.ahead, len % Self::TERMS);
        for piece in 0..len / Self::TERMS {
            let [a, b] = [a.later(piece * Self::TERMS), b.later(piece * Self::TERMS)];
            let lanes = Self::vectors::<S>() * S::LANES / UNIT;
            for (factor, ahead) in [(b, b_ahead), (a, if HAS_LANES { a_ahead } else { 0 })] {
                if ahead != 0 {
                    // One lane after another, at the pace at which they are all read.
                    let from = factor
                        .later(piece * Self::TERMS * (lanes - 1))
                        .at(0)
                        .wrapping_offset(ahead);
                    for line in 0..(lanes * PIECE_BYTES).div_ceil(CACHE_LINE) {
                        prefetch_far(from.wrapping_byte_add(line * CACHE_LINE));
                    }
                }
            }
            // SAFETY: these terms are among those that the caller promises.
            unsafe { Self::add(simd, sums, [a, b], 0..Self::TERMS) };
        }
        if rest > 0 {
            let [mut a_room, mut b_room]: [_; 2];
            let (last, wanted) = match len.checked_sub(Self::TERMS) {
                Some(last) => ([a.later(last), b.later(last)], Self::TERMS - rest..Self::TERMS),
                // SAFETY: the caller promises so many terms.
                None => unsafe {
                    [a_room, b_room] = [[[T::ZERO; 4]; GROUP_LANES]; 2];
                    let a = if HAS_LANES { a.padded(len, &mut a_room) } else { a };
                    ([a, b.padded(len, &mut b_room)], 0..len)
                },
            };
            // SAFETY: the piece is the end of the run, or a padded copy of all of it.
            unsafe { Self::add(simd, sums, last, wanted) };
        }
    }
}

impl<T: Real, const UNIT: usize, const CHAINS: usize, const HAS_LANES: bool> Routine<T>
    for Kind<'_, T, UNIT, CHAINS, HAS_LANES>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Along { a, a_lanes, a_rows, b, b_lanes, k, complex, totals, total_rows, .. } = *self.0;
        let (vectors, complex) =
            (Self::vectors::<S>(), (UNIT == 2).then(|| complex.unwrap_or_default()));
        // Missing rows and lanes repeat the last, and are not written.
        let row =
            |chain: usize| a_rows[(chain / UNIT).min(a_rows.len() - 1)] + (chain % UNIT) as isize;
        let mut a_offsets: [isize; GROUP_LANES] = std::array::from_fn(row);
        for lanes in pieces(0..b_lanes.len(), vectors * S::LANES / UNIT) {
            let table = |all: &[isize]| match all[lanes.start..].first_chunk() {
                Some(&table) => table,
                None => std::array::from_fn(|lane| all[(lanes.start + lane).min(all.len() - 1)]),
            };
            let b_offsets = table(b_lanes);
            if HAS_LANES {
                a_offsets = table(a_lanes);
            }
            for block in pieces(0..k.len(), BLOCK) {
                let mut sums = [[simd.splat(T::ZERO); MAX_VECTORS]; CHAINS];
                for (at, run) in k.runs(block.clone()) {
                    let step = if HAS_LANES { UNIT as isize } else { run.strides[A] };
                    let a = Term { first: a.wrapping_offset(at[A]), offsets: &a_offsets, step };
                    let (first, step) = (b.wrapping_offset(at[B]), UNIT as isize);
                    let b = Term { first, offsets: &b_offsets, step };
                    // SAFETY: the caller promises every term.
                    unsafe { self.add_run(simd, &mut sums, [a, b], run.len) };
                }
                for row in (0..CHAINS / UNIT).filter(|&row| row < total_rows.len()) {
                    let totals =
                        totals.wrapping_offset(total_rows[row]).wrapping_add(lanes.start * UNIT);
                    for vector in (0..vectors).filter(|it| it * S::LANES < lanes.len() * UNIT) {
                        let len = S::LANES.min(lanes.len() * UNIT - vector * S::LANES);
                        let place = |_, _| (totals.wrapping_add(vector * S::LANES), len);
                        let parts =
                            [[sums[row * UNIT][vector]], [sums[row * UNIT + UNIT - 1][vector]]];
                        // SAFETY: the caller promises these totals, which the first block has written.
                        unsafe {
                            let adds = block.start > 0;
                            let sums =
                                add_to_totals::<T, S, 2, 1, 2>(simd, parts, complex, adds, place);
                            store(simd, &sums[..1], place);
                        }
                    }
                }
            }
        }
    }
}
