//! The kernel for little reuse, where each output's terms are adjacent in B, as in dot products.
//!
//! A vector must not run along one sum, so it reads a few terms of many outputs and transposes them.

use std::marker::PhantomData;
use std::ops::Range;

use super::complex::{Conjugate, spread_parts};
use crate::kernels::axes::{A, Axes, B};
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{
    self, CACHE_LINE, Load, PIECE_BYTES, Routine, Simd, SimdReal, load_transposed, opaque_pointer,
    prefetch_far,
};
use crate::tensor::Real;

/// How many outputs of a row are summed together. More would be too many streams for the prefetchers.
pub const GROUP_LANES: usize = 16;
/// The most rows, of which a complex one counts twice.
pub const MAX_ROWS: usize = 4;
const MAX_VECTORS: usize = 4;

/// How it goes through memory.
#[derive(Clone, Copy)]
pub struct Walk {
    /// How far ahead to prefetch A and B, if their lanes follow each other in memory, or else 0.
    pub ahead: [isize; 2],
    /// Whether the lanes compete for one set of the cache, so that fewer must be read at a time.
    pub collides: bool,
    /// Whether a group's lanes are far apart, and the next group has their neighbours. The hardware
    /// prefetches a few long streams well, but not many short ones in the same pages.
    pub is_spread: bool,
}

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
    pub walk: Walk,
    pub totals: *mut T,
    pub total_rows: &'a [isize],
}

/// `CHAINS` counts each part of each row. A group has at least `BYTES` of each term, which with the chains
/// should hide the latency of a multiply-add. B's elements are really of type `E`, which is `T` if A has lanes.
struct Kind<
    'a,
    T,
    E,
    const UNIT: usize,
    const CHAINS: usize,
    const HAS_LANES: bool,
    const BYTES: usize,
>(&'a Along<'a, T>, PhantomData<E>);

impl<T: SimdReal> Along<'_, T> {
    /// # Safety
    /// It must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the caller promises that it is valid, and each arm is of its kind.
        unsafe {
            match (self.complex, self.a_lanes, self.a_rows.len()) {
                (None, [], _) => self.run_widening::<T>(),
                (None, _, _) => simd::enter(&Kind::<T, T, 1, 1, true, 32>(self, PhantomData)),
                (Some(_), [], 1) => simd::enter(&Kind::<T, T, 2, 2, false, 64>(self, PhantomData)),
                (Some(_), [], _) => {
                    simd::enter(&Kind::<T, T, 2, MAX_ROWS, false, 32>(self, PhantomData))
                }
                (Some(_), _, _) => simd::enter(&Kind::<T, T, 2, 2, true, 32>(self, PhantomData)),
            }
        }
    }

    /// # Safety
    /// It must be valid for a B of type `E`, and be real, with no lanes in A.
    pub unsafe fn run_widening<E: Load<T>>(&self) {
        // SAFETY: the caller promises that it is valid, and each arm is of its kind.
        unsafe {
            match self.a_rows.len() {
                1 if self.walk.collides => {
                    simd::enter(&Kind::<T, E, 1, 1, false, 32>(self, PhantomData))
                }
                1 => simd::enter(&Kind::<T, E, 1, 1, false, 64>(self, PhantomData)),
                2 => simd::enter(&Kind::<T, E, 1, 2, false, 32>(self, PhantomData)),
                _ => simd::enter(&Kind::<T, E, 1, MAX_ROWS, false, 32>(self, PhantomData)),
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

impl<T: Copy> Term<'_, T> {
    #[inline(always)]
    fn later(self, terms: usize) -> Self {
        Self { first: self.first.wrapping_offset(terms as isize * self.step), ..self }
    }

    #[inline(always)]
    fn opaque(self) -> Self {
        Self { first: opaque_pointer(self.first), ..self }
    }

    #[inline(always)]
    fn at(self, lane: usize) -> *const T {
        self.first.wrapping_offset(self.offsets[lane])
    }

    /// Copies fewer terms than a piece has, for each lane.
    ///
    /// # Safety
    /// They must be adjacent and readable.
    #[cold]
    unsafe fn padded(self, terms: usize, room: &mut [[u64; 2]; GROUP_LANES]) -> Self {
        for (lane, room) in room.iter_mut().enumerate() {
            // SAFETY: the caller promises these terms, which are less than a piece.
            unsafe {
                room.as_mut_ptr()
                    .cast::<T>()
                    .copy_from_nonoverlapping(self.at(lane), terms * self.step as usize)
            };
        }
        let offsets = &const {
            let (mut offsets, mut lane) = ([0; GROUP_LANES], 0);
            while lane < GROUP_LANES {
                offsets[lane] = (lane * PIECE_BYTES / size_of::<T>()) as isize;
                lane += 1;
            }
            offsets
        };
        Self { first: room.as_ptr().cast(), offsets, step: self.step }
    }

    /// Where the lanes start that are so far ahead. They are prefetched one after another, at the pace at which all are read.
    #[inline(always)]
    fn beyond(self, ahead: isize) -> *const T {
        self.at(0).wrapping_offset(ahead)
    }
}

type Sums<T, S, const CHAINS: usize> = [[<S as Simd<T>>::Vector; MAX_VECTORS]; CHAINS];

impl<
    T: Real,
    E: Load<T>,
    const UNIT: usize,
    const CHAINS: usize,
    const HAS_LANES: bool,
    const BYTES: usize,
> Kind<'_, T, E, UNIT, CHAINS, HAS_LANES, BYTES>
{
    /// How many terms one load takes from a lane.
    const TERMS: usize = PIECE_BYTES / size_of::<E>() / UNIT;
    /// How many of those are transposed as one.
    const PAIRED: usize = size_of::<T>() / size_of::<E>();

    /// How many vectors a group has.
    #[inline(always)]
    fn vectors<S: Simd<T>>() -> usize {
        BYTES.div_ceil(size_of::<S::Vector>())
    }

    /// Adds those of the next `TERMS` terms that are `wanted`.
    ///
    /// # Safety
    /// All must be readable from the lanes, and the wanted ones from the rows.
    #[inline(always)]
    unsafe fn add<S: Simd<T>>(
        simd: S,
        sums: &mut Sums<T, S, CHAINS>,
        (a, b): (Term<'_, T>, Term<'_, E>),
        wanted: Range<usize>,
    ) {
        // Vectors take turns, since each multiply-add waits for the last of its chain.
        let together = if HAS_LANES { 1 } else { Self::vectors::<S>().min(2) };
        for first in (0..Self::vectors::<S>() / together).map(|index| index * together) {
            let mut squares = [[simd.splat(T::ZERO); 4]; 2];
            for (index, square) in squares[..together].iter_mut().enumerate() {
                let first = (first + index) * S::LANES / UNIT;
                // SAFETY: the caller promises a piece from each lane.
                *square = unsafe {
                    load_transposed::<T, S, UNIT>(simd, |lane| b.at(first + lane).cast())
                };
            }
            if HAS_LANES {
                let first = first * S::LANES / UNIT;
                // SAFETY: the caller promises a piece from each lane.
                squares[1] =
                    unsafe { load_transposed::<T, S, UNIT>(simd, |lane| a.at(first + lane)) };
            }
            // A `filter` would keep this from being unrolled.
            for term in 0..Self::TERMS {
                if term < wanted.start || term >= wanted.end {
                    continue;
                }
                for (chain, sums) in sums.iter_mut().enumerate() {
                    let a = match HAS_LANES {
                        true => spread_parts::<T, S, UNIT>(simd, squares[1][term])[chain],
                        // SAFETY: the caller promises this term of this row.
                        false => simd.splat(unsafe { a.later(term).at(chain).read() }),
                    };
                    for (sum, square) in sums[first..].iter_mut().zip(&squares[..together]) {
                        let b = E::within(simd, square[term / Self::PAIRED], term % Self::PAIRED);
                        *sum = simd.pin(simd.mul_add(a, b, *sum));
                    }
                }
            }
        }
    }

    /// # Safety
    /// So many terms must be readable, and at least a piece of each lane.
    #[inline(always)]
    unsafe fn add_run<S: Simd<T>>(
        &self,
        simd: S,
        sums: &mut Sums<T, S, CHAINS>,
        (a, b): (Term<'_, T>, Term<'_, E>),
        len: usize,
    ) {
        let ([a_ahead, b_ahead], rest) = (self.0.walk.ahead, len % Self::TERMS);
        // Copies, which the compiler can keep in registers.
        let offsets = (*a.offsets, *b.offsets);
        let (mut in_a, mut in_b) =
            (Term { offsets: &offsets.0, ..a }, Term { offsets: &offsets.1, ..b });
        let end = b.later(len - rest).first;
        let mut fetched = (a.beyond(a_ahead), b.beyond(b_ahead));
        let bytes = Self::vectors::<S>() * S::LANES / UNIT * PIECE_BYTES;
        // Two loops, since this is bound by its instructions even where it waits for memory.
        // SAFETY: each piece is among the terms that the caller promises.
        unsafe {
            if b_ahead == 0 {
                while in_b.first != end {
                    Self::add(simd, sums, (in_a, in_b), 0..Self::TERMS);
                    (in_a, in_b) =
                        (in_a.later(Self::TERMS).opaque(), in_b.later(Self::TERMS).opaque());
                }
            }
            while in_b.first != end {
                for line in (0..bytes).step_by(CACHE_LINE) {
                    prefetch_far(fetched.1.wrapping_byte_add(line));
                    if HAS_LANES {
                        prefetch_far(fetched.0.wrapping_byte_add(line));
                    }
                }
                fetched = (fetched.0.wrapping_byte_add(bytes), fetched.1.wrapping_byte_add(bytes));
                Self::add(simd, sums, (in_a, in_b), 0..Self::TERMS);
                (in_a, in_b) = (in_a.later(Self::TERMS).opaque(), in_b.later(Self::TERMS).opaque());
            }
        }
        if rest > 0 {
            // The last piece overlaps the one before, or has the padding of a copy.
            let last = len.saturating_sub(Self::TERMS);
            // SAFETY: the caller promises that piece.
            unsafe {
                Self::add(simd, sums, (a.later(last), b.later(last)), len - rest - last..len - last)
            };
        }
    }
}

impl<
    T: Real,
    E: Load<T>,
    const UNIT: usize,
    const CHAINS: usize,
    const HAS_LANES: bool,
    const BYTES: usize,
> Routine<T> for Kind<'_, T, E, UNIT, CHAINS, HAS_LANES, BYTES>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Along { a, a_lanes, a_rows, b, b_lanes, k, complex, totals, total_rows, .. } = *self.0;
        let (vectors, complex) =
            (Self::vectors::<S>(), (UNIT == 2).then(|| complex.unwrap_or_default()));
        // Missing rows and lanes repeat others, and are not written.
        let row =
            |chain: usize| a_rows[(chain / UNIT).min(a_rows.len() - 1)] + (chain % UNIT) as isize;
        let mut a_offsets: [isize; GROUP_LANES] = std::array::from_fn(row);
        let (len, together) = (b_lanes.len(), vectors * S::LANES / UNIT);
        // An odd distance keeps the lanes in different sets of the cache.
        let groups = len.div_ceil(together) | usize::from(self.0.walk.is_spread);
        let [group_step, lane_step] =
            if self.0.walk.is_spread { [1, groups] } else { [together, 1] };
        let mut rooms = [[[0; 2]; GROUP_LANES]; 2];
        for first in (0..groups).map(|group| group * group_step).filter(|&first| first < len) {
            let b_offsets = table(b_lanes, first, lane_step, together);
            if HAS_LANES {
                a_offsets = table(a_lanes, first, lane_step, together);
            }
            let mut own = [[simd.splat(T::ZERO); MAX_VECTORS]; CHAINS];
            for block in pieces(0..k.len(), BLOCK) {
                let mut sums = [[simd.splat(T::ZERO); MAX_VECTORS]; CHAINS];
                for (at, run) in k.runs(block) {
                    let step = if HAS_LANES { UNIT as isize } else { run.strides[A] };
                    let mut a = Term { first: a.wrapping_offset(at[A]), offsets: &a_offsets, step };
                    let mut b = Term {
                        first: b.cast::<E>().wrapping_offset(at[B]),
                        offsets: &b_offsets,
                        step: UNIT as isize,
                    };
                    // SAFETY: the caller promises every term, and a copy has a whole piece.
                    unsafe {
                        if run.len < Self::TERMS {
                            a = if HAS_LANES { a.padded(run.len, &mut rooms[0]) } else { a };
                            b = b.padded(run.len, &mut rooms[1]);
                        }
                        self.add_run(simd, &mut sums, (a, b), run.len);
                    }
                }
                for row in 0..CHAINS / UNIT {
                    for vector in 0..vectors {
                        let parts = [sums[row * UNIT][vector], sums[row * UNIT + UNIT - 1][vector]];
                        let sum = if let Some(complex) = complex {
                            complex.join(simd, parts)
                        } else {
                            parts[0]
                        };
                        own[row][vector] = simd.add(own[row][vector], sum);
                    }
                }
            }
            for (own, &row) in own.iter().zip(total_rows) {
                let (own, totals) = (
                    own.as_ptr().cast::<[T; UNIT]>(),
                    totals.wrapping_offset(row).cast::<[T; UNIT]>(),
                );
                // SAFETY: the caller promises these totals, and the vectors hold a group's.
                unsafe {
                    if lane_step == 1 && first + together <= len {
                        totals.add(first).copy_from_nonoverlapping(own, together);
                    } else {
                        for (index, lane) in
                            (first..len).step_by(lane_step).take(together).enumerate()
                        {
                            totals.add(lane).write(own.add(index).read());
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn table(lanes: &[isize], first: usize, step: usize, len: usize) -> [isize; GROUP_LANES] {
    match lanes[first..].first_chunk() {
        Some(&table) if step == 1 => table,
        _ => {
            let mut table = [lanes[first]; GROUP_LANES];
            for (lane, offset) in table[..len].iter_mut().enumerate() {
                *offset = lanes.get(first + lane * step).copied().unwrap_or(*offset);
            }
            table
        }
    }
}
