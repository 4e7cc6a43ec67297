//! The micro-kernel: a few rows by a few vectors of C, summed in registers.

use std::hint::black_box;

use super::complex::Conjugate;
use super::prefetch::Prefetcher;
use super::sums::Sums;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::Strip;
use crate::kernels::simd::{Routine, Simd, prefetch_far};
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
