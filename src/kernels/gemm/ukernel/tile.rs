//! The micro-kernel: a few rows by a few vectors of C, summed in registers.

use std::hint::black_box;

use super::complex::Conjugate;
use super::epilogue::{add_to_totals, scale, store};
use super::prefetch::Prefetcher;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::Strip;
use crate::kernels::simd::{
    CACHE_LINE, Routine, Simd, opaque, opaque_pointer, prefetch_far, prefetch_near,
};
use crate::tensor::Real;

/// Adds some blocks of terms to the totals of one tile, which it keeps in C, and then applies α and β.
///
/// It is valid if every address described below is readable, and those of C writable, and initialised if
/// it adds or β is not 0. Only the last strip may be short. With a β there must be only one block.
#[derive(Default)]
pub struct Tile<'a, T> {
    pub a: RowsOfA<'a, T>,
    /// Other rows of A, whose same terms are prefetched.
    pub a_next_rows: &'a [isize],
    /// Row `p` of B is whole vectors from `b + p · b_step`.
    pub b: *const T,
    pub b_step: isize,
    /// How far beyond each row of B to prefetch, or 0 not to.
    pub b_ahead: isize,
    /// A panel that will be needed next, and is far away.
    pub b_next: Option<&'a Prefetcher<T>>,
    /// Whether B's last vector is only as long as the last strip of C.
    pub b_is_ragged: bool,
    /// Strip `s` of row `i` is adjacent elements from `c + c_rows[i] + c_strips[s].offset`.
    pub c: *mut T,
    pub c_rows: &'a [isize],
    pub c_strips: &'a [Strip],
    pub prefetches_c: bool,
    /// Present if the elements are complex. A then has a row for each part of each row of C.
    pub complex: Option<Conjugate>,
    /// Whether C holds the totals of earlier blocks.
    pub adds: bool,
    /// α and β.
    pub scales: [T; 2],
}

/// `A[i, p]` is at `first + rows[i]` plus the offset of term `p`, for packed and strided operands alike.
#[derive(Clone, Copy, Default)]
pub struct RowsOfA<'a, T> {
    pub first: *const T,
    pub rows: &'a [isize],
    pub terms: Terms<'a>,
}

#[derive(Clone, Copy)]
pub enum Terms<'a> {
    /// The offset of each.
    Listed(&'a [isize]),
    /// They need no table, which saves a load for each.
    Adjacent { first: isize, len: usize },
    /// These make one chain, however long.
    Runs(&'a [Run]),
}

impl Terms<'_> {
    /// How many are counted in blocks.
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Listed(steps) => steps.len(),
            Self::Adjacent { len, .. } => len,
            Self::Runs(_) => 0,
        }
    }
}

impl Default for Terms<'_> {
    fn default() -> Self {
        Self::Listed(&[])
    }
}

/// Terms that are adjacent in A, and where the first is in A and in B.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub a: isize,
    pub b: isize,
    pub len: usize,
}

struct Sized<'a, T, const ROWS: usize, const STRIPS: usize>(&'a Tile<'a, T>);

impl<T: Real> Tile<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the tile be valid and of this size.
    pub unsafe fn run<S: Simd<T>, const ROWS: usize, const STRIPS: usize>(tile: &Tile<'_, T>) {
        // SAFETY: the caller promises the CPU, and a valid tile of this size.
        unsafe { S::enter(&Sized::<T, ROWS, STRIPS>(tile)) }
    }
}

/// The sums so far, and where the next terms are.
#[derive(Clone, Copy)]
pub(super) struct Sums<T: Real, S: Simd<T>, const ROWS: usize, const STRIPS: usize> {
    pub simd: S,
    pub sums: [[S::Vector; STRIPS]; ROWS],
    pub a_rows: [*const T; ROWS],
    pub b: *const T,
    pub b_step: isize,
    pub b_ahead: isize,
    /// The lanes of B's last vector.
    pub last_len: usize,
}

impl<T: Real, S: Simd<T>, const ROWS: usize, const STRIPS: usize> Sums<T, S, ROWS, STRIPS> {
    /// With no terms, and no panel yet.
    #[inline(always)]
    pub fn blank(simd: S, a: *const T, rows: &[isize]) -> Self {
        let mut a_rows = [a; ROWS];
        for (row, &offset) in a_rows.iter_mut().zip(&rows[..ROWS]) {
            *row = opaque_pointer(row.wrapping_offset(offset));
        }
        let (sums, b) = ([[simd.splat(T::ZERO); STRIPS]; ROWS], std::ptr::null());
        Self { simd, sums, a_rows, b, b_step: 0, b_ahead: 0, last_len: S::LANES }
    }

    /// With no terms, and B at the term `start`.
    #[inline(always)]
    fn new(simd: S, tile: &Tile<'_, T>, start: usize) -> Self {
        let Tile { b_step, b_ahead, .. } = *tile;
        let b = tile.b.wrapping_offset(b_step.wrapping_mul(start as isize));
        let last_len = if tile.b_is_ragged { tile.c_strips[STRIPS - 1].len } else { S::LANES };
        Self { b, b_step, b_ahead, last_len, ..Self::blank(simd, tile.a.first, tile.a.rows) }
    }

    /// Adds one column of A times the next row of B, whose last vector has `last_len` lanes if given.
    ///
    /// # Safety
    /// Both must be readable.
    #[inline(always)]
    pub unsafe fn step(&mut self, a_step: isize, last_len: Option<usize>, prefetch: bool) {
        let simd = self.simd;
        let mut b = [simd.splat(T::ZERO); STRIPS];
        for (strip, b) in b.iter_mut().enumerate() {
            let from = self.b.wrapping_add(strip * S::LANES);
            // SAFETY: the caller promises this row of B, whose last vector has `last_len` lanes.
            *b = unsafe {
                match last_len {
                    Some(len) if strip + 1 == STRIPS => simd.load_first(from, len),
                    _ => simd.load(from),
                }
            };
            if prefetch && (strip * size_of::<S::Vector>()).is_multiple_of(CACHE_LINE) {
                prefetch_near(from.wrapping_offset(self.b_ahead));
            }
        }
        self.b = opaque_pointer(self.b.wrapping_offset(self.b_step));
        for row in 0..ROWS {
            // SAFETY: the caller promises this column of A.
            let a = simd.splat(unsafe { self.a_rows[row].wrapping_offset(a_step).read() });
            for (sum, &b) in self.sums[row].iter_mut().zip(&b) {
                *sum = simd.pin(simd.mul_add(a, b, *sum));
            }
        }
    }

    /// # Safety
    /// These four columns of A and the next four rows of B must be readable, as whole vectors.
    #[inline(always)]
    pub unsafe fn four_steps(
        &mut self,
        [first, second, third, fourth]: [isize; 4],
        prefetch: bool,
    ) {
        // SAFETY: the caller promises these four terms.
        unsafe {
            self.step(first, None, prefetch);
            self.step(second, None, prefetch);
            self.step(third, None, prefetch);
            self.step(fourth, None, prefetch);
        }
    }

    /// Fetches a line of each of the next rows of A, and some of the next panel of B. Returns after
    /// how many terms to do so again.
    #[inline(always)]
    fn fetch_ahead(tile: &Tile<'_, T>, a_step: isize) -> usize {
        let mut has_more = false;
        if let Some(panel) = tile.b_next {
            has_more = panel.fetch(size_of::<[S::Vector; STRIPS]>());
        }
        if let Some(rows) = tile.a_next_rows.first_chunk::<ROWS>() {
            for row in rows {
                prefetch_far(tile.a.first.wrapping_offset(row + a_step));
            }
            has_more = true;
        }
        if has_more { CACHE_LINE / size_of::<T>() } else { usize::MAX }
    }

    /// # Safety
    /// The tile must be valid, and these be its next terms.
    #[inline(always)]
    unsafe fn add_steps(&mut self, tile: &Tile<'_, T>, steps: &[isize]) {
        let (mut fours, rest) =
            if tile.b_is_ragged { (&[][..], steps) } else { steps.as_chunks::<4>() };
        // SAFETY: each term of a valid tile is taken once, in order, and in fours only if B is not ragged.
        unsafe {
            while let [[first, ..], ..] = *fours {
                let line;
                (line, fours) = fours.split_at(fours.len().min(Self::fetch_ahead(tile, first) / 4));
                if self.b_ahead == 0 {
                    for &four in line {
                        self.four_steps(four, false);
                    }
                } else {
                    for &four in line {
                        self.four_steps(four, true);
                    }
                }
            }
            for &step in rest {
                self.step(step, Some(self.last_len), false);
            }
        }
    }

    /// # Safety
    /// The tile must be valid, and the run be its own.
    #[inline(always)]
    unsafe fn add_run(&mut self, tile: &Tile<'_, T>, run: Run) {
        self.b = tile.b.wrapping_offset(run.b);
        let (mut at, end) = (run.a, run.a + run.len as isize);
        let mut fours = if tile.b_is_ragged { 0 } else { run.len / 4 };
        // SAFETY: each term of a valid run is taken once, in order, and in fours only if B is not ragged.
        unsafe {
            while fours > 0 {
                let line = fours.min(Self::fetch_ahead(tile, at) / 4);
                let stop = opaque(at + 4 * line as isize);
                if self.b_ahead == 0 {
                    while at != stop {
                        self.four_steps([at, at + 1, at + 2, at + 3], false);
                        at = opaque(at + 4);
                    }
                } else {
                    while at != stop {
                        self.four_steps([at, at + 1, at + 2, at + 3], true);
                        at = opaque(at + 4);
                    }
                }
                fours -= line;
            }
            for at in at..end {
                self.step(opaque(at), Some(self.last_len), false);
            }
        }
    }

    /// # Safety
    /// The tile must be valid, with elements of `UNIT` reals. C must hold totals if it `adds`.
    #[inline(always)]
    unsafe fn end_block<const UNIT: usize>(&self, tile: &Tile<'_, T>, adds: bool, is_last: bool) {
        // Copies, or each store would make the compiler read them again.
        let (simd, c, mut rows) = (self.simd, tile.c, [0; ROWS]);
        rows[..ROWS / UNIT].copy_from_slice(&tile.c_rows[..ROWS / UNIT]);
        let strips: [Strip; STRIPS] = tile.c_strips[..STRIPS].try_into().unwrap();
        let place = |row: usize, strip: usize| {
            let len = if strip + 1 < STRIPS { S::LANES } else { strips[strip].len };
            (c.wrapping_offset(rows[row] + strips[strip].offset), len)
        };
        let complex = (UNIT == 2).then(|| tile.complex.unwrap_or_default());
        // SAFETY: these are the strips of a valid tile's C, of which only the last can be short.
        unsafe {
            let mut totals =
                add_to_totals::<T, S, ROWS, STRIPS, UNIT>(simd, self.sums, complex, adds, place);
            if is_last {
                scale(simd, &mut totals[..ROWS / UNIT], tile.scales, place);
            }
            store(simd, &totals[..ROWS / UNIT], place);
        }
    }
}

impl<T: Real, const ROWS: usize, const STRIPS: usize> Routine<T> for Sized<'_, T, ROWS, STRIPS> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let tile = self.0;
        if tile.prefetches_c {
            for row in tile.c_rows.iter().take(ROWS) {
                for strip in &tile.c_strips[..STRIPS] {
                    prefetch_far(tile.c.wrapping_offset(row + strip.offset));
                }
            }
        }
        let mut start = 0;
        loop {
            // Each block reads the tile anew. What the compiler kept from the last would crowd the registers.
            let tile = black_box(tile);
            let mut sums = Sums::<T, S, ROWS, STRIPS>::new(simd, tile, start);
            let (end, mut later) = (tile.a.terms.len().min(start + BLOCK), &[][..]);
            let mut run = match tile.a.terms {
                Terms::Listed(steps) => {
                    // SAFETY: the caller promises a valid tile, and these are its next terms.
                    unsafe { sums.add_steps(tile, &steps[start..end]) };
                    None
                }
                Terms::Adjacent { first, .. } => {
                    let b = tile.b_step.wrapping_mul(start as isize);
                    Some(Run { a: first + start as isize, b, len: end - start })
                }
                Terms::Runs(runs) => {
                    later = runs;
                    later.split_off_first().copied()
                }
            };
            while let Some(own) = run {
                // SAFETY: the caller promises a valid tile, and these are its own runs.
                unsafe { sums.add_run(tile, own) };
                run = later.split_off_first().copied();
            }
            let (adds, is_last) = (tile.adds || start > 0, end == tile.a.terms.len());
            // SAFETY: the caller promises a valid tile, whose totals any earlier block has written.
            unsafe {
                match tile.complex {
                    Some(_) if ROWS.is_multiple_of(2) => sums.end_block::<2>(tile, adds, is_last),
                    _ => sums.end_block::<1>(tile, adds, is_last),
                }
            }
            if is_last {
                return;
            }
            start = end;
        }
    }
}
