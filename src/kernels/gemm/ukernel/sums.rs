//! The chains of one tile, in registers, and the loops that add terms to them.

use super::epilogue::{add_to_totals, scale, store};
use super::tile::{Run, Tile};
use crate::kernels::gemm::pack::Strip;
use crate::kernels::simd::{CACHE_LINE, Simd, opaque, opaque_pointer, prefetch_far, prefetch_near};
use crate::tensor::Real;

/// The sums so far, and where the next terms are.
#[derive(Clone, Copy)]
pub struct Sums<T: Real, S: Simd<T>, const ROWS: usize, const STRIPS: usize> {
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
    pub fn new(simd: S, tile: &Tile<'_, T>, start: usize) -> Self {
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
    pub unsafe fn add_steps(&mut self, tile: &Tile<'_, T>, steps: &[isize]) {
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
    pub unsafe fn add_run(&mut self, tile: &Tile<'_, T>, run: Run) {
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
    pub unsafe fn end_block<const UNIT: usize>(
        &self,
        tile: &Tile<'_, T>,
        adds: bool,
        is_last: bool,
    ) {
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
