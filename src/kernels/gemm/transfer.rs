//! Moves a block between strided memory and dense scratch: packing one way, writing back the other.

use super::strips::{Spacing, Strip, Strips};
use crate::kernels::simd::{CACHE_LINE, MAX_LANES, Routine, Simd, prefetch_far, transpose};
use crate::tensor::Real;

/// About what one core can have on its way from memory.
const BYTES_AHEAD: usize = 2048;

/// Element `j` of row `i` is at `strided + rows[i]` plus the offset of lane `j`. In the dense form
/// the strips are grouped into panels, and a short strip is padded with zeros.
///
/// It is valid if the source is readable and the destination writable.
pub struct Transfer<'a, T> {
    pub strided: *mut T,
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
    pub dense: Dense<T>,
}

#[derive(Clone, Copy)]
pub struct Dense<T> {
    pub first: *mut T,
    pub row_step: usize,
    pub strips_per_panel: usize,
    pub panel_step: usize,
}

impl<T> Dense<T> {
    /// The length of a panel, with a line to spare: panels a power of two apart would compete for
    /// the same sets of the cache while a row is dealt out to them.
    #[inline]
    pub fn panel_len(rows: usize, width: usize) -> usize {
        rows * width + CACHE_LINE / size_of::<T>()
    }

    #[inline]
    pub fn panels(first: *mut T, rows: usize, width: usize, lanes: usize) -> Self {
        Self {
            first,
            row_step: width,
            strips_per_panel: width / lanes,
            panel_step: Self::panel_len(rows, width),
        }
    }

    /// One panel of any width.
    pub fn row_major(first: *mut T, row_step: usize) -> Self {
        Self { first, row_step, strips_per_panel: usize::MAX, panel_step: 0 }
    }
}

struct Directed<'a, T, const GATHER: bool>(&'a Transfer<'a, T>);

impl<T: Real> Transfer<'_, T> {
    /// Copies to the dense form.
    ///
    /// # Safety
    /// The CPU must have `S`, and the transfer be valid.
    pub unsafe fn gather<S: Simd<T>>(transfer: &Transfer<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(&Directed::<T, true>(transfer)) }
    }

    /// Copies from the dense form.
    ///
    /// # Safety
    /// As for `gather`.
    pub unsafe fn scatter<S: Simd<T>>(transfer: &Transfer<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { S::enter(&Directed::<T, false>(transfer)) }
    }
}

impl<T: Real, const GATHER: bool> Routine<T> for Directed<'_, T, GATHER> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Transfer { rows, strips, .. } = *self.0;
        let mut irregular = false;
        for strip in strips.strips {
            irregular |= strip.spacing == Spacing::Irregular;
        }
        // SAFETY: the transfer is valid. The same call twice, so that the common case is simple.
        unsafe {
            match if irregular { period(rows) } else { None } {
                None => self.by_rows(simd),
                Some(1) => self.by_squares(simd, 1),
                Some(period) => self.by_squares(simd, period),
            }
        }
    }
}

/// How many rows apart neighbours in memory are, if any are.
fn period(rows: &[isize]) -> Option<usize> {
    let first = *rows.first().filter(|_| rows.len() > 2)?;
    // The first row may end a run, and then the last is unlikely to start one.
    let from_last = || rows.iter().rev().position(|&row| row == rows[rows.len() - 1] - 1);
    rows.iter().position(|&row| row == first + 1).or_else(from_last)
}

impl<T: Real, const GATHER: bool> Directed<'_, T, GATHER> {
    /// Follows the rows, which is the order of memory when strips are adjacent.
    ///
    /// # Safety
    /// The transfer must be valid.
    #[inline(always)]
    unsafe fn by_rows<S: Simd<T>>(&self, simd: S) {
        let Transfer { strided, rows, strips, dense } = *self.0;
        // Short rows end before the hardware's prefetchers have caught on.
        let rows_ahead = BYTES_AHEAD.div_ceil(strips.strips.len() * size_of::<S::Vector>());
        for (index, &row) in rows.iter().enumerate() {
            let ahead = rows.get(index + rows_ahead).map_or(0, |later| later - row);
            let row = strided.wrapping_offset(row);
            let mut panel = dense.first.wrapping_add(index * dense.row_step);
            let mut first_lane = 0;
            for in_panel in strips.strips.chunks(dense.strips_per_panel) {
                let mut slot = panel;
                for strip in in_panel {
                    prefetch_far(row.wrapping_offset(ahead + strip.offset));
                    // SAFETY: the transfer is valid.
                    unsafe { Self::strip(simd, row, strip, strips.lanes, first_lane, slot) };
                    (slot, first_lane) = (slot.wrapping_add(S::LANES), first_lane + S::LANES);
                }
                panel = panel.wrapping_add(dense.panel_step);
            }
        }
    }

    /// # Safety
    /// The strip of `row`, and a vector at `slot`, must be part of a valid transfer.
    #[inline(always)]
    unsafe fn strip<S: Simd<T>>(
        simd: S,
        row: *mut T,
        strip: &Strip,
        lanes: &[isize],
        first_lane: usize,
        slot: *mut T,
    ) {
        let start = row.wrapping_offset(strip.offset);
        // SAFETY: the strip's elements and its slot are parts of a valid transfer.
        unsafe {
            match (strip.spacing, GATHER) {
                (Spacing::Adjacent, true) if strip.len == S::LANES => {
                    simd.store(slot, simd.load(start))
                }
                (Spacing::Adjacent, true) => simd.store(slot, simd.load_first(start, strip.len)),
                (Spacing::Adjacent, false) => {
                    simd.store_first(start, strip.len, simd.load_first(slot, strip.len))
                }
                (Spacing::Broken(first), _) => {
                    let (first, rest) = (usize::from(first), strip.len - usize::from(first));
                    let second = row.wrapping_offset(lanes[first_lane + first]);
                    if GATHER {
                        simd.store(slot, simd.load_first(start, first));
                        simd.store_first(slot.add(first), rest, simd.load_first(second, rest));
                    } else {
                        simd.store_first(start, first, simd.load_first(slot, first));
                        simd.store_first(second, rest, simd.load_first(slot.add(first), rest));
                    }
                }
                _ => {
                    if GATHER && strip.len < S::LANES {
                        simd.store(slot, simd.splat(T::ZERO));
                    }
                    for (lane, &offset) in lanes[first_lane..][..strip.len].iter().enumerate() {
                        let (strided, dense) = (row.wrapping_offset(offset), slot.add(lane));
                        if GATHER { dense.write(*strided) } else { strided.write(*dense) }
                    }
                }
            }
        }
    }

    /// Follows the lanes, when rows `period` apart are adjacent, and transposes in registers.
    ///
    /// # Safety
    /// The transfer must be valid.
    #[inline(always)]
    unsafe fn by_squares<S: Simd<T>>(&self, simd: S, period: usize) {
        let Transfer { strided, rows, strips, dense } = *self.0;
        let step = period * dense.row_step;
        for (index, lanes) in strips.lanes.chunks(S::LANES).enumerate() {
            let (panel, within) = (index / dense.strips_per_panel, index % dense.strips_per_panel);
            let slots = dense.first.wrapping_add(panel * dense.panel_step + within * S::LANES);
            for mut at in 0..period {
                while let Some(&first) = rows.get(at) {
                    let run = adjacent_rows(&rows[at..], period, S::LANES);
                    let (row, slot) =
                        (strided.wrapping_offset(first), slots.wrapping_add(at * dense.row_step));
                    // SAFETY: the transfer is valid, and these rows are adjacent.
                    unsafe {
                        // The same call twice, so that the common case has constant sizes.
                        if run == S::LANES && lanes.len() == S::LANES {
                            Self::square(simd, row, &lanes[..S::LANES], S::LANES, slot, step);
                        } else if run > 1 {
                            Self::square(simd, row, lanes, run, slot, step);
                        } else {
                            Self::strip(simd, row, &strips.strips[index], lanes, 0, slot);
                        }
                    }
                    at += run * period;
                }
            }
        }
    }

    /// Moves `run` adjacent rows of one strip.
    ///
    /// # Safety
    /// Those rows of the strip must be part of a valid transfer.
    #[inline(always)]
    unsafe fn square<S: Simd<T>>(
        simd: S,
        row: *mut T,
        lanes: &[isize],
        run: usize,
        slot: *mut T,
        step: usize,
    ) {
        let mut square = [simd.splat(T::ZERO); MAX_LANES];
        for (i, vector) in square[..S::LANES].iter_mut().enumerate() {
            // SAFETY: lane `i` has `run` adjacent elements, and row `i` has a slot.
            unsafe {
                if GATHER && i < lanes.len() {
                    *vector = simd.load_first(row.wrapping_offset(lanes[i]), run);
                } else if !GATHER && i < run {
                    *vector = simd.load_first(slot.add(i * step), lanes.len());
                }
            }
        }
        transpose(simd, &mut square);
        for (i, &vector) in square[..S::LANES].iter().enumerate() {
            // SAFETY: as above.
            unsafe {
                if GATHER && i < run {
                    simd.store(slot.add(i * step), vector);
                } else if !GATHER && i < lanes.len() {
                    simd.store_first(row.wrapping_offset(lanes[i]), run, vector);
                }
            }
        }
    }
}

/// How many rows `period` apart, from the first and up to `most`, are adjacent in memory.
#[inline(always)]
fn adjacent_rows(rows: &[isize], period: usize, most: usize) -> usize {
    let mut gaps = 0;
    if period == 1 && rows.len() >= most {
        // No early exit, so that the usual case is a few vector instructions.
        for (i, &row) in rows[..most].iter().enumerate() {
            gaps |= (row - rows[0]) ^ i as isize;
        }
        if gaps == 0 {
            return most;
        }
    }
    let mut run = 1;
    while run < most && rows.get(run * period) == Some(&(rows[0] + run as isize)) {
        run += 1;
    }
    run
}
