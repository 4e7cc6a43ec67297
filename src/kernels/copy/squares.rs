//! The part of a permuting copy that transposes in registers.

use std::mem::MaybeUninit;

use super::permute::{Permute, TABLE};
use super::streaming::StreamBuffer;
use crate::kernels::axes::{A, Axes, C, count};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{MAX_LANES, Simd, prefetch_far, transpose};
use crate::kernels::tuning::copy::{LONG_RUNS, MIN_BANDS_AHEAD, MIN_TRANSPOSED, ROWS_AHEAD};
use crate::tensor::Real;

/// Any number of rows, to be transposed into up to as many as a vector has elements. It is valid if each row on one side has as
/// many adjacent elements as the other side has rows.
#[derive(Clone, Copy)]
struct Band<'a, T> {
    from: *const T,
    from_rows: &'a [isize],
    to: *mut T,
    to_rows: &'a [isize],
    /// In place of `from`, for rows to prefetch.
    later: Option<*const T>,
}

impl<T: Real> Permute<'_, T> {
    /// Axes that are one run in the destination, others that are one in the source, and the rest. They
    /// count elements of `unit` reals.
    pub(super) fn crossing(
        mut rest: Axes,
        [unit, lanes]: [usize; 2],
        is_streaming: bool,
    ) -> Option<[Axes; 3]> {
        let mut runs = [Axes::new(), Axes::new()];
        // The shorter run grows first, so that neither takes an axis that the other needs more.
        let mut grow = |side: usize, runs: &mut [Axes; 2]| {
            let len = Some(runs[side].len()).filter(|&len| len < LONG_RUNS[side])?;
            let axis = rest.remove(|axis| axis.strides[[C, A][side]] == (len * unit) as isize)?;
            runs[side].push(axis);
            Some(())
        };
        grow(0, &mut runs).and_then(|()| grow(1, &mut runs))?;
        loop {
            // Streaming stores need long runs most, since they take only whole lines.
            let head_start = if is_streaming { MAX_LANES } else { 1 };
            let shorter = usize::from(runs[1].len() * head_start < runs[0].len());
            if grow(shorter, &mut runs).or_else(|| grow(1 - shorter, &mut runs)).is_none() {
                let [written, read] = runs;
                return (written.len().min(read.len()) * unit >= lanes.min(MIN_TRANSPOSED))
                    .then_some([written, read, rest]);
            }
        }
    }

    /// # Safety
    /// The permutation must be valid, and these be its axes.
    #[inline(always)]
    pub(super) unsafe fn by_squares<S: Simd<T>, const UNIT: usize>(
        &self,
        simd: S,
        [written, read, rest]: &[Axes; 3],
        mut buffer: Option<&mut StreamBuffer<T>>,
    ) {
        let [mut first, mut second, mut third, mut fourth] = [[MaybeUninit::uninit(); TABLE]; 4];
        for along_to in pieces(0..written.len(), TABLE / UNIT) {
            let from_rows = written.tabulate(A, along_to.start, &mut first[..along_to.len()]);
            for along_from in pieces(0..read.len(), TABLE) {
                let to_rows = read.tabulate(C, along_from.start, &mut second[..along_from.len()]);
                let from = self.from.wrapping_add(along_from.start * UNIT);
                let to = self.to.wrapping_add(along_to.start * UNIT);
                let plane = Band { from, from_rows, to, to_rows, later: None };
                for own in pieces(0..rest.len(), TABLE) {
                    let origins = [
                        rest.tabulate(A, own.start, &mut third[..own.len()]),
                        rest.tabulate(C, own.start, &mut fourth[..own.len()]),
                    ];
                    // SAFETY: from each of these origins, these are rows of a valid copy.
                    unsafe { self.planes::<S, UNIT>(simd, plane, origins, buffer.as_deref_mut()) };
                }
            }
        }
    }

    /// Takes a `plane` of any number of rows on both sides in bands, from each pair of origins.
    ///
    /// # Safety
    /// It must be valid from each, and its rows in the destination no longer than a table.
    #[inline(always)]
    unsafe fn planes<S: Simd<T>, const UNIT: usize>(
        &self,
        simd: S,
        plane: Band<'_, T>,
        [from_origins, to_origins]: [&[isize]; 2],
        mut buffer: Option<&mut StreamBuffer<T>>,
    ) {
        let (len, bands) = (plane.from_rows.len() * UNIT, plane.to_rows.chunks(S::LANES / UNIT));
        let mut room = [MaybeUninit::uninit(); MAX_LANES];
        let buffer_rows = count(&mut room, 0, len.next_multiple_of(S::LANES) as isize);
        // The source's rows are too many for the hardware to follow.
        let ahead = (ROWS_AHEAD / plane.from_rows.len()).max(MIN_BANDS_AHEAD);
        let (mut later_origin, mut later_band) = (ahead / bands.len(), ahead % bands.len());
        let start = |origin, band| plane.from.wrapping_offset(origin).wrapping_add(band * S::LANES);
        for (&from_origin, &to_origin) in from_origins.iter().zip(to_origins) {
            for (index, to_rows) in bands.clone().enumerate() {
                let later = from_origins.get(later_origin).filter(|_| self.is_far);
                let later = later.map(|&origin| start(origin, later_band + 1).wrapping_sub(1));
                later_band += 1;
                if later_band == bands.len() {
                    (later_origin, later_band) = (later_origin + 1, 0);
                }
                let (from, to) = (start(from_origin, index), plane.to.wrapping_offset(to_origin));
                let mut band = Band { from, to, to_rows, later, ..plane };
                if let Some(buffer) = &mut buffer {
                    (band.to, band.to_rows) = (buffer.room(), &buffer_rows[..to_rows.len()]);
                }
                // SAFETY: the caller promises these rows, and the buffer has room for a band.
                unsafe { band.transpose::<S, UNIT>(simd) };
                let Some(buffer) = &mut buffer else { continue };
                for (&row, &to_row) in buffer_rows.iter().zip(to_rows) {
                    let from = buffer.room().wrapping_offset(row);
                    // SAFETY: the band has filled this row, whose place the caller promises.
                    unsafe { buffer.writer.write(simd, from, to.wrapping_offset(to_row), len) };
                }
            }
        }
    }
}

impl<T: Real> Band<'_, T> {
    /// # Safety
    /// It must be valid for elements of `UNIT` reals.
    #[inline(always)]
    unsafe fn transpose<S: Simd<T>, const UNIT: usize>(self, simd: S) {
        let (Self { from, to_rows, later, .. }, side) = (self, S::LANES / UNIT);
        for (index, from_rows) in self.from_rows.chunks(side).enumerate() {
            let to = self.to.wrapping_add(index * S::LANES);
            let read = |len| move |i: usize| Some((from.wrapping_offset(*from_rows.get(i)?), len));
            let write = |len| move |i: usize| Some((to.wrapping_offset(*to_rows.get(i)?), len));
            // The same call twice, so that the common case has constant sizes.
            // SAFETY: the caller promises rows that are long enough on both sides.
            unsafe {
                if from_rows.len() == side && to_rows.len() == side {
                    if let Some(later) = later {
                        (0..side).for_each(|i| prefetch_far(later.wrapping_offset(from_rows[i])));
                    }
                    transpose::<T, S, T, UNIT>(simd, read(S::LANES), write(S::LANES));
                } else {
                    let (read, write) = (read(to_rows.len() * UNIT), write(from_rows.len() * UNIT));
                    transpose::<T, S, T, UNIT>(simd, read, write);
                }
            }
        }
    }
}
