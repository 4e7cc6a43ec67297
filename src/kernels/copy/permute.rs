//! Copies a tensor from one layout to another, transposing in registers where they cross.

use std::mem::MaybeUninit;

use super::streaming::{BUFFER_LEN, StreamBuffer};
use crate::kernels::axes::{A, Axes, C};
use crate::kernels::cut::Cut;
use crate::kernels::simd::{self, CACHE_LINE, MAX_LANES, Routine, Simd, SimdReal};
use crate::kernels::tuning::copy::LINE_RUNS;
use crate::tensor::Real;

/// How many offsets are tabulated at a time. The buffer holds a vector's length of such rows.
pub(super) const TABLE: usize = BUFFER_LEN / MAX_LANES;

/// A copy on one thread. It is valid if `from` is readable at the axes' offsets in A, and `to`
/// writable at those in C. The axes are arranged as in C.
pub struct Permute<'a, T> {
    pub from: *const T,
    pub to: *mut T,
    pub axes: &'a Axes,
    /// Whether to write with streaming stores.
    pub is_streaming: bool,
    /// Whether `from` is beyond the core's own caches.
    pub is_far: bool,
}

// SAFETY: threads only read through it, but for the boxes of `to` that each has claimed.
unsafe impl<T: Send + Sync> Sync for Permute<'_, T> {}

impl<'a, T: SimdReal> Permute<'a, T> {
    /// From a near source, with plain stores.
    #[inline]
    pub fn new(from: *const T, to: *mut T, axes: &'a Axes) -> Self {
        Self { from, to, axes, is_streaming: false, is_far: false }
    }

    /// # Safety
    /// It must be valid.
    #[inline]
    pub unsafe fn run(&self) {
        // SAFETY: the caller promises a valid copy.
        unsafe { simd::enter(self) }
    }
}

impl<T: Real> Permute<'_, T> {
    /// Copies runs that are adjacent on both sides, or else single elements. A line of those lies together in
    /// the destination, and the next few lines use the rest of what it touches in the source.
    ///
    /// # Safety
    /// The permutation must be valid.
    #[inline(always)]
    unsafe fn by_runs<S: Simd<T>>(&self, simd: S, buffer: Option<&mut StreamBuffer<T>>) {
        let mut rest = self.axes.clone();
        let len = rest
            .remove(|axis| [axis.strides[A], axis.strides[C]] == [1; 2])
            .map_or(1, |axis| axis.len);
        let mut lines = Cut::new(&rest, (TABLE / len).max(LINE_RUNS));
        let mut nearby = Axes::new();
        while let Some(axis) = lines.outer.remove(|axis| {
            axis.strides[A].unsigned_abs() < CACHE_LINE / size_of::<T>()
                && nearby.len() * axis.len <= TABLE
        }) {
            nearby.push(axis);
        }
        let (line, [mut first, mut second, mut third, mut fourth]) =
            (lines.full(), [[MaybeUninit::uninit(); TABLE]; 4]);
        let (from_runs, to_runs) = (
            line.tabulate(A, 0, &mut first[..line.len()]),
            line.tabulate(C, 0, &mut second[..line.len()]),
        );
        let from_lines = nearby.tabulate(A, 0, &mut third[..nearby.len()]);
        let to_lines = nearby.tabulate(C, 0, &mut fourth[..nearby.len()]);
        let is_dense = line.len() == 1 || line.step(C) == Some(len as isize);
        let mut buffer = buffer.filter(|_| is_dense || len >= TABLE / LINE_RUNS);
        for (origin, runs) in lines.iter() {
            for (from, to) in from_lines.iter().zip(to_lines) {
                let (from, mut to) = (
                    self.from.wrapping_offset(origin[A] + from),
                    self.to.wrapping_offset(origin[C] + to),
                );
                let runs = from_runs[..runs].iter().zip(to_runs);
                // SAFETY: this is one line of a valid copy, and what is reserved is filled in at once.
                unsafe {
                    match &mut buffer {
                        Some(buffer) if len >= TABLE / LINE_RUNS => {
                            for (&at, &place) in runs {
                                buffer.writer.write(simd, from.offset(at), to.offset(place), len);
                            }
                            continue;
                        }
                        Some(buffer) => to = buffer.reserve(simd, to, runs.len() * len),
                        None => {}
                    }
                    // The same call several times, so that short runs have constant sizes.
                    match len {
                        1 => copy_runs(simd, from, to, runs, 1),
                        2 => copy_runs(simd, from, to, runs, 2),
                        3 => copy_runs(simd, from, to, runs, 3),
                        4 => copy_runs(simd, from, to, runs, 4),
                        _ => copy_runs(simd, from, to, runs, len),
                    }
                }
            }
        }
    }
}

impl<T: Real> Routine<T> for Permute<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let mut own;
        let mut buffer = match self.is_streaming {
            true => {
                own = StreamBuffer::new();
                Some(&mut own)
            }
            false => None,
        };
        // Pairs that stay together, such as complex numbers, are transposed whole.
        let has_pairs = self
            .axes
            .iter()
            .next()
            .is_some_and(|it| it.len == 2 && [it.strides[A], it.strides[C]] == [1; 2]);
        let axes = if has_pairs { self.axes.without_fastest() } else { self.axes.clone() };
        // SAFETY: the caller promises a valid copy, and `crossing` only sorts its axes. Each way fills in what it reserves.
        unsafe {
            match &Self::crossing(axes, [1 + usize::from(has_pairs), S::LANES], self.is_streaming) {
                Some(crossing) if has_pairs => {
                    self.by_squares::<S, 2>(simd, crossing, buffer.as_deref_mut())
                }
                Some(crossing) => self.by_squares::<S, 1>(simd, crossing, buffer.as_deref_mut()),
                None => self.by_runs(simd, buffer.as_deref_mut()),
            }
            if let Some(buffer) = buffer {
                buffer.finish(simd);
            }
        }
    }
}

/// # Safety
/// `len` adjacent elements must be readable and writable at each pair of offsets.
#[inline(always)]
unsafe fn copy_runs<'a, T: Real, S: Simd<T>>(
    simd: S,
    from: *const T,
    to: *mut T,
    runs: impl Iterator<Item = (&'a isize, &'a isize)>,
    len: usize,
) {
    // The last piece of a run may overlap the one before, which is cheaper than a mask.
    for (&at, &place) in runs {
        let (from, to) = (from.wrapping_offset(at), to.wrapping_offset(place));
        // SAFETY: each arm stays within the `len` elements that the caller promises.
        unsafe {
            if len <= 4 {
                to.copy_from_nonoverlapping(from, len);
            } else if len >= S::LANES {
                for vector in 0..len.div_ceil(S::LANES) {
                    let at = (vector * S::LANES).min(len - S::LANES);
                    simd.store(to.add(at), simd.load(from.add(at)));
                }
            } else if len <= 8 {
                to.copy_from_nonoverlapping(from, 4);
                to.add(len - 4).copy_from_nonoverlapping(from.add(len - 4), 4);
            } else {
                simd.store_first(to, len, simd.load_first(from, len));
            }
        }
    }
}
