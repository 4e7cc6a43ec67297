//! Many tiles of one size in one call, for sums so short that starting and ending each would show.

use std::hint::black_box;

use super::complex::Conjugate;
use super::epilogue::{add_to_totals, store};
use super::sums::Sums;
use super::tile::{RowsOfA, Terms};
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::{Panel, Strip};
use crate::kernels::simd::{CACHE_LINE, Routine, Simd, opaque, prefetch_far};
use crate::kernels::tuning::SHORT_LISTED_TERMS;
use crate::tensor::Real;

/// `C = A · B` for whole tiles whose terms are short.
///
/// It is valid if each tile would be as a [`Tile`](super::Tile), no panel is ragged, and all have as many strips.
pub struct ShortTiles<'a, T> {
    /// Its rows, and those of C, may go on beyond `rows`. The next of them are then prefetched.
    pub a: RowsOfA<'a, T>,
    pub rows: usize,
    pub b: *const T,
    pub panels: &'a [Panel],
    pub c: *mut T,
    pub c_rows: &'a [isize],
    pub c_strips: &'a [Strip],
    pub complex: Option<Conjugate>,
    pub prefetches_a: bool,
    pub prefetches_c: bool,
}

impl Terms<'_> {
    #[inline]
    pub fn are_short(self) -> bool {
        match self {
            Self::Listed(steps) => steps.len() <= SHORT_LISTED_TERMS,
            Self::Adjacent { len, .. } => len <= BLOCK,
            Self::Runs(_) => false,
        }
    }
}

struct Sized<'a, T, const ROWS: usize, const STRIPS: usize>(&'a ShortTiles<'a, T>);

impl<T: Real> ShortTiles<'_, T> {
    /// # Safety
    /// The CPU must have `S`, and the tiles be valid and of this size.
    pub unsafe fn run<S: Simd<T>, const ROWS: usize, const STRIPS: usize>(
        tiles: &ShortTiles<'_, T>,
    ) {
        // SAFETY: the caller promises the CPU, and valid tiles of this size.
        unsafe { S::enter(&Sized::<T, ROWS, STRIPS>(tiles)) }
    }

    #[inline(always)]
    fn prefetch_a(&self, rows: &[isize]) {
        for term in (0..self.a.terms.len()).step_by(CACHE_LINE / size_of::<T>()) {
            let step = match self.a.terms {
                Terms::Listed(steps) => steps[term],
                Terms::Adjacent { first, .. } => first + term as isize,
                Terms::Runs(_) => 0,
            };
            rows.iter().for_each(|row| prefetch_far(self.a.first.wrapping_offset(row + step)));
        }
    }
}

impl<T: Real, const ROWS: usize, const STRIPS: usize> Routine<T> for Sized<'_, T, ROWS, STRIPS> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        // SAFETY: the caller promises valid tiles, and each arm has their unit.
        unsafe {
            match self.0.complex {
                Some(_) if ROWS.is_multiple_of(2) => self.of_unit::<S, 2>(simd),
                _ => self.of_unit::<S, 1>(simd),
            }
        }
    }
}

impl<T: Real, const ROWS: usize, const STRIPS: usize> Sized<'_, T, ROWS, STRIPS> {
    /// # Safety
    /// The tiles must be valid, with elements of `UNIT` reals.
    #[inline(always)]
    unsafe fn of_unit<S: Simd<T>, const UNIT: usize>(&self, simd: S) {
        let ShortTiles { a, rows, panels, c_rows, c_strips, .. } = *self.0;
        assert!(
            a.rows.len() >= rows * UNIT && c_rows.len() >= rows && rows.is_multiple_of(ROWS / UNIT)
        );
        assert!(c_strips.len() >= panels.len() * STRIPS && !panels.is_empty());
        let (mut row, mut panel) = (0, 0);
        // What the compiler kept from the last tile would crowd the registers.
        while let own = black_box(self.0)
            && row < own.rows
        {
            // SAFETY: the caller promises valid tiles, and the lists were found to have this one.
            unsafe { Self::tile::<S, UNIT>(simd, own, row, panel) };
            panel += 1;
            if panel == own.panels.len() {
                (row, panel) = (row + ROWS / UNIT, 0);
            }
        }
    }

    /// # Safety
    /// As for `of_unit`. The lists must have a whole tile from this row, and this panel with its strips.
    #[inline(always)]
    unsafe fn tile<S: Simd<T>, const UNIT: usize>(
        simd: S,
        own: &ShortTiles<'_, T>,
        row: usize,
        panel: usize,
    ) {
        let height = ROWS / UNIT;
        // SAFETY: the caller promises this panel's strips.
        let strips = |own: &ShortTiles<'_, T>| unsafe {
            own.c_strips.as_ptr().cast::<[Strip; STRIPS]>().add(panel).read()
        };
        if own.prefetches_a
            && panel == 0
            && let Some(next) =
                own.a.rows.get((row + height) * UNIT..).and_then(<[_]>::first_chunk::<ROWS>)
        {
            own.prefetch_a(next);
        }
        if own.prefetches_c
            && let Some(rows) = own.c_rows.get(row + height..row + 2 * height)
        {
            for strip in strips(own).iter().step_by(CACHE_LINE.div_ceil(size_of::<S::Vector>())) {
                rows.iter().for_each(|row| prefetch_far(own.c.wrapping_offset(row + strip.offset)));
            }
        }
        // SAFETY: the caller promises these rows and this panel.
        let (a_rows, &Panel { offset, step, .. }) = unsafe {
            (
                own.a.rows.get_unchecked(row * UNIT..row * UNIT + ROWS),
                own.panels.get_unchecked(panel),
            )
        };
        let blank = Sums::<T, S, ROWS, STRIPS>::blank(simd, own.a.first, a_rows);
        let mut sums = Sums { b: own.b.wrapping_offset(offset), b_step: step, ..blank };
        // SAFETY: each term of a valid tile is taken once, in order, and its panel has whole vectors.
        unsafe {
            match own.a.terms {
                Terms::Adjacent { first: mut at, len } => {
                    let (stop, end) = (opaque(at + (len & !3) as isize), at + len as isize);
                    while at != stop {
                        sums.four_steps([at, at + 1, at + 2, at + 3], false);
                        at = opaque(at + 4);
                    }
                    while at != end {
                        sums.step(at, None, false);
                        at = opaque(at + 1);
                    }
                }
                Terms::Listed(steps) => {
                    let (fours, rest) = steps.as_chunks::<4>();
                    for &four in fours {
                        sums.four_steps(four, false);
                    }
                    for &step in rest {
                        sums.step(step, None, false);
                    }
                }
                Terms::Runs(_) => unreachable!("short tiles have no runs"),
            }
        }
        // Copies, or each store would make the compiler read them again.
        let own = black_box(own);
        let (c, mut rows, strips) = (own.c, [0; ROWS], strips(own));
        // SAFETY: the caller promises these rows.
        rows[..height].copy_from_slice(unsafe { own.c_rows.get_unchecked(row..row + height) });
        let complex = (UNIT == 2).then(|| own.complex.unwrap_or_default());
        let place = |len: usize| {
            move |row: usize, strip: usize| {
                let len = if strip + 1 < STRIPS { S::LANES } else { len };
                (c.wrapping_offset(strips[strip].offset).wrapping_offset(rows[row]), len)
            }
        };
        // The same call twice, so that the common case has no tests.
        // SAFETY: these are the strips of a valid tile's C, of which only the last can be short.
        unsafe {
            let totals = add_to_totals::<T, S, ROWS, STRIPS, UNIT>(
                simd,
                sums.sums,
                complex,
                false,
                place(0),
            );
            match strips[STRIPS - 1].len {
                len if len == S::LANES => store(simd, &totals[..height], place(S::LANES)),
                len => store(simd, &totals[..height], place(len.min(S::LANES - 1))),
            }
        }
    }
}
