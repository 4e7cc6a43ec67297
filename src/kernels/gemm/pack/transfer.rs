//! Moves a block between strided memory and dense scratch: packing one way, writing back the other.

use std::marker::PhantomData;

use super::format::PanelFormat;
use super::strips::{Spacing, Strip, Strips};
use crate::kernels::simd::{self, Load, Routine, Simd, SimdReal, prefetch_far, transpose};
use crate::kernels::tuning::prefetch::{PACKING_BYTES_AHEAD, PACKING_REACH_BYTES};
use crate::tensor::Real;

/// Element `j` of row `i` is at `strided + rows[i]` plus the offset of lane `j`. In the dense form
/// it is column `j` of term `i`, and a short strip is padded with zeros.
///
/// It is valid if the source is readable, the destination writable, and a panel is whole vectors.
pub struct Transfer<'a, T> {
    pub strided: *mut T,
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
    pub dense: *mut T,
    pub format: PanelFormat,
    /// How many lanes make an element, and so are adjacent.
    pub unit: usize,
}

/// The strided elements are really of type `E`, which is `T` unless it gathers.
struct Directed<'a, T, E, const GATHER: bool, const UNIT: usize>(
    &'a Transfer<'a, T>,
    PhantomData<E>,
);

impl<T: SimdReal> Transfer<'_, T> {
    /// Copies to the dense form.
    ///
    /// # Safety
    /// The transfer must be valid.
    pub unsafe fn gather(&self) {
        // SAFETY: the caller promises a valid transfer.
        unsafe { self.run::<true>() }
    }

    /// The same, where the strided elements are really of a narrower type.
    ///
    /// # Safety
    /// The transfer must be valid for such elements, which are real.
    pub unsafe fn widen<E: Load<T>>(&self) {
        // SAFETY: the caller promises a valid transfer.
        unsafe { simd::enter(&Directed::<T, E, true, 1>(self, PhantomData)) }
    }

    /// Copies from the dense form.
    ///
    /// # Safety
    /// The transfer must be valid.
    pub unsafe fn scatter(&self) {
        // SAFETY: the caller promises a valid transfer.
        unsafe { self.run::<false>() }
    }

    /// # Safety
    /// The transfer must be valid.
    unsafe fn run<const GATHER: bool>(&self) {
        // SAFETY: the caller promises a valid transfer, and each arm has its unit.
        unsafe {
            match self.unit {
                1 => simd::enter(&Directed::<T, T, GATHER, 1>(self, PhantomData)),
                _ => simd::enter(&Directed::<T, T, GATHER, 2>(self, PhantomData)),
            }
        }
    }
}

impl<T: Real, E: Load<T>, const GATHER: bool, const UNIT: usize> Routine<T>
    for Directed<'_, T, E, GATHER, UNIT>
{
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Transfer { rows, strips, .. } = *self.0;
        let irregular = strips.strips.iter().any(|strip| strip.spacing == Spacing::Irregular);
        // The same call twice, so that the common case is simple.
        // SAFETY: the caller promises a valid transfer.
        unsafe {
            match if irregular { period(rows, UNIT as isize) } else { None } {
                None => self.by_rows(simd),
                Some(1) => self.by_squares(simd, 1),
                Some(period) => self.by_squares(simd, period),
            }
        }
    }
}

/// How many rows apart neighbours in memory are, if any are.
fn period(rows: &[isize], unit: isize) -> Option<usize> {
    let first = *rows.first().filter(|_| rows.len() > 2)?;
    // The first row may end a run, and then the last is unlikely to start one.
    let from_last = || rows.iter().rev().position(|&row| row == rows[rows.len() - 1] - unit);
    rows.iter().position(|&row| row == first + unit).or_else(from_last)
}

impl<T: Real, E: Load<T>, const GATHER: bool, const UNIT: usize> Directed<'_, T, E, GATHER, UNIT> {
    /// Follows the rows, which is the order of memory when strips are adjacent.
    ///
    /// # Safety
    /// The transfer must be valid.
    #[inline(always)]
    unsafe fn by_rows<S: Simd<T>>(&self, simd: S) {
        let Transfer { strided, rows, strips, dense, format, .. } = *self.0;
        // SAFETY: the caller promises a valid transfer.
        let done = if GATHER { unsafe { self.0.gather_bands::<S, E>(simd) } } else { 0 };
        let (left, per_panel) = (&strips.strips[done..], format.width() / S::LANES);
        if left.is_empty() {
            return;
        }
        // Short rows end before the hardware's prefetchers have caught on.
        let rows_ahead = PACKING_BYTES_AHEAD.div_ceil(left.len() * S::LANES * size_of::<E>());
        // The next few may lie in the same lines as this one.
        let gap = rows.get(1).map_or(usize::MAX, |second| second.abs_diff(rows[0]));
        let rows_ahead = rows_ahead.max(PACKING_REACH_BYTES / size_of::<E>() / gap.max(S::LANES));
        let (first_panel, within) = (done / per_panel, done % per_panel * S::LANES);
        for (index, &row) in rows.iter().enumerate() {
            let ahead = rows.get(index + rows_ahead).map_or(0, |later| later - row);
            let row = strided.cast::<E>().wrapping_offset(row);
            let mut first_lane = done * S::LANES;
            for (panel, in_panel) in (first_panel..).zip(left.chunks(per_panel)) {
                // Bands end within a panel only if it is the only one.
                let mut slot = dense.wrapping_add(format.row(panel, index) + within);
                for strip in in_panel {
                    prefetch_far(row.wrapping_offset(ahead + strip.offset));
                    // No strip starts in the lines where one run ends and the next begins.
                    if let Spacing::Broken(first) = strip.spacing {
                        let lanes = &strips.lanes[first_lane + usize::from(first) - 1..][..2];
                        lanes
                            .iter()
                            .for_each(|lane| prefetch_far(row.wrapping_offset(ahead + lane)));
                    }
                    // SAFETY: this is a strip of a row of a valid transfer, with its slot.
                    unsafe { Self::strip(simd, row, strip, strips.lanes, first_lane, slot) };
                    (slot, first_lane) = (slot.wrapping_add(S::LANES), first_lane + S::LANES);
                }
            }
        }
    }

    /// # Safety
    /// The strip of `row`, and a vector at `slot`, must be part of a valid transfer.
    #[inline(always)]
    unsafe fn strip<S: Simd<T>>(
        simd: S,
        row: *mut E,
        strip: &Strip,
        lanes: &[isize],
        first_lane: usize,
        slot: *mut T,
    ) {
        let start = row.wrapping_offset(strip.offset);
        // SAFETY: the strip's elements and its slot are parts of a valid transfer.
        unsafe {
            // As an arm of the match, the usual case would take an indirect jump.
            if GATHER && strip.len == S::LANES && strip.spacing == Spacing::Adjacent {
                return simd.store(slot, E::load(simd, start));
            }
            match (strip.spacing, GATHER) {
                (Spacing::Adjacent, true) => {
                    simd.store(slot, E::load_first(simd, start, strip.len))
                }
                (Spacing::Adjacent, false) => {
                    simd.store_first(start.cast(), strip.len, simd.load_first(slot, strip.len))
                }
                (Spacing::Broken(first), _) => {
                    let (first, rest) = (usize::from(first), strip.len - usize::from(first));
                    let second = row.wrapping_offset(lanes[first_lane + first]);
                    if GATHER {
                        simd.store(slot, E::load_first(simd, start, first));
                        simd.store_first(slot.add(first), rest, E::load_first(simd, second, rest));
                    } else {
                        simd.store_first(start.cast(), first, simd.load_first(slot, first));
                        simd.store_first(
                            second.cast(),
                            rest,
                            simd.load_first(slot.add(first), rest),
                        );
                    }
                }
                (Spacing::Repeated, true) => {
                    simd.store(slot, simd.splat(T::ZERO));
                    simd.store_first(slot, strip.len, simd.splat(start.read().widen()));
                }
                // The same call twice, so that the common case is unrolled.
                _ if strip.len == S::LANES => {
                    Self::elements(row, &lanes[first_lane..][..S::LANES], slot)
                }
                _ => {
                    if GATHER {
                        simd.store(slot, simd.splat(T::ZERO));
                    }
                    Self::elements(row, &lanes[first_lane..][..strip.len], slot);
                }
            }
        }
    }

    /// # Safety
    /// These lanes of `row`, and as many from `slot`, must be part of a valid transfer.
    #[inline(always)]
    unsafe fn elements(row: *mut E, lanes: &[isize], slot: *mut T) {
        for (index, lanes) in lanes.as_chunks::<UNIT>().0.iter().enumerate() {
            let strided = row.wrapping_offset(lanes[0]).cast::<[E; UNIT]>();
            let dense = slot.wrapping_add(index * UNIT).cast::<[T; UNIT]>();
            // SAFETY: the caller promises this element and its slot.
            unsafe {
                match GATHER {
                    true => dense.write((*strided).map(E::widen)),
                    false => strided.cast::<[T; UNIT]>().write(*dense),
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
        let Transfer { strided, rows, strips, dense, format, .. } = *self.0;
        let (step, per_panel) = (format.row(0, period), format.width() / S::LANES);
        for (index, lanes) in strips.lanes.chunks(S::LANES).enumerate() {
            let (panel, within) = (index / per_panel, index % per_panel * S::LANES);
            let later = strips.lanes.get((index + 1) * S::LANES..(index + 2) * S::LANES);
            for mut at in 0..period {
                while let Some(&first) = rows.get(at) {
                    let run = adjacent_rows::<UNIT>(&rows[at..], period, S::LANES / UNIT);
                    let row = strided.cast::<E>().wrapping_offset(first);
                    let slot = dense.wrapping_add(format.row(panel, at) + within);
                    // SAFETY: the transfer is valid, and these rows are adjacent.
                    unsafe {
                        // The same call twice, so that the common case has constant sizes.
                        if run == S::LANES / UNIT && lanes.len() == S::LANES {
                            // The next strip's rows are too many and too short for the hardware to follow.
                            if let Some(later) = later {
                                (0..S::LANES / UNIT).for_each(|it| {
                                    prefetch_far(row.wrapping_offset(later[it * UNIT]))
                                });
                            }
                            Self::square(
                                simd,
                                row,
                                &lanes[..S::LANES],
                                S::LANES / UNIT,
                                slot,
                                step,
                            );
                        } else if 2 * run * UNIT >= S::LANES {
                            Self::square(simd, row, lanes, run, slot, step);
                        } else {
                            for own in 0..run {
                                let (row, slot) =
                                    (row.wrapping_add(own * UNIT), slot.add(own * step));
                                Self::strip(simd, row, &strips.strips[index], lanes, 0, slot);
                            }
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
        row: *mut E,
        lanes: &[isize],
        run: usize,
        slot: *mut T,
        step: usize,
    ) {
        let strided = |i: usize| Some((row.wrapping_offset(*lanes.get(i * UNIT)?), run * UNIT));
        let dense = |i: usize, len| (i < run).then(|| (slot.wrapping_add(i * step), len));
        // SAFETY: the caller promises `run` adjacent elements for each lane, and a slot for each row.
        unsafe {
            match GATHER {
                true => transpose::<T, S, E, UNIT>(
                    simd,
                    |i| strided(i).map(|(first, len)| (first.cast_const(), len)),
                    |i| dense(i, S::LANES),
                ),
                false => transpose::<T, S, T, UNIT>(
                    simd,
                    |i| dense(i, lanes.len()).map(|(first, len)| (first.cast_const(), len)),
                    |i| strided(i).map(|(first, len)| (first.cast(), len)),
                ),
            }
        }
    }
}

/// How many rows `period` apart, from the first and up to `most`, are adjacent in memory.
#[inline(always)]
fn adjacent_rows<const UNIT: usize>(rows: &[isize], period: usize, most: usize) -> usize {
    let mut gaps = 0;
    if period == 1 && rows.len() >= most {
        // No early exit, so that the usual case is a few vector instructions.
        for (i, &row) in rows[..most].iter().enumerate() {
            gaps |= (row - rows[0]) ^ (i * UNIT) as isize;
        }
        if gaps == 0 {
            return most;
        }
    }
    let mut run = 1;
    while run < most && rows.get(run * period) == Some(&(rows[0] + (run * UNIT) as isize)) {
        run += 1;
    }
    run
}
