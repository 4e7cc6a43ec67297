//! Streaming stores write an output that is larger than the caches without fetching it first. They
//! work only for whole lines, so elements are first collected in the order of their destination.

use std::mem::MaybeUninit;

use crate::kernels::axes::{Axes, C};
use crate::kernels::simd::{CACHE_LINE, Simd, fence_streaming_stores, prefetch_far};
use crate::kernels::tuning::copy::MIN_STREAMED_RUN;
use crate::tensor::Real;

pub const BUFFER_LEN: usize = 4096;
const WAITING: usize = 16;

/// Whether a copy with these axes, arranged as in its destination, writes mostly whole lines.
pub fn suits_streaming<T>(to: *mut T, axes: &Axes) -> bool {
    let run = axes.contiguous(C);
    let is_whole = |len: usize| (len * size_of::<T>()).is_multiple_of(CACHE_LINE);
    let steps = axes.iter().map(|axis| axis.strides[C].unsigned_abs());
    let are_whole = is_whole(run) && steps.filter(|&step| step >= run).all(is_whole);
    run * size_of::<T>() >= MIN_STREAMED_RUN || are_whole && to.addr().is_multiple_of(CACHE_LINE)
}

/// How many elements from `place` on end before the next line starts.
#[inline(always)]
pub fn before_line<T>(place: *mut T) -> usize {
    place.addr().wrapping_neg() % CACHE_LINE / size_of::<T>()
}

#[repr(align(64))]
pub struct StreamBuffer<T> {
    elements: MaybeUninit<[T; BUFFER_LEN]>,
    /// How many are collected, and where they go.
    len: usize,
    to: *mut T,
    pub writer: LineWriter<T>,
}

/// Streams whole lines, and keeps the pieces of others for a while.
pub struct LineWriter<T> {
    /// A ring. The newest may yet be continued. The others wait while their lines are prefetched, since a plain
    /// store to a missing line would hold up all later ones.
    scraps: [Scrap<T>; WAITING],
    newest: usize,
}

/// Less than a line of elements, all bound for one.
struct Scrap<T> {
    /// With room for a whole vector after any of them.
    elements: MaybeUninit<[u64; 2 * CACHE_LINE / 8]>,
    len: usize,
    to: *mut T,
}

impl<T: Real> Scrap<T> {
    /// # Safety
    /// `len` elements must be readable, and end within its line.
    #[inline(always)]
    unsafe fn extend<S: Simd<T>>(&mut self, simd: S, from: *const T, len: usize) {
        let end = self.elements.as_mut_ptr().cast::<T>().wrapping_add(self.len);
        for at in (0..len).step_by(S::LANES) {
            // SAFETY: the caller promises these elements, and there is room for a vector after each.
            unsafe {
                simd.store(end.add(at), simd.load_first(from.add(at), S::LANES.min(len - at)))
            };
        }
        self.len += len;
    }

    /// # Safety
    /// Its place must be writable. If it is a whole line, a fence must follow.
    #[inline(always)]
    unsafe fn deliver<S: Simd<T>>(&mut self, simd: S) {
        let (from, len) = (self.elements.as_ptr().cast::<T>(), std::mem::take(&mut self.len));
        for at in (0..len).step_by(S::LANES) {
            let own = S::LANES.min(len - at);
            // SAFETY: it holds these elements, and the caller promises their place.
            unsafe {
                match (simd.load_first(from.add(at), own), len * size_of::<T>()) {
                    (vector, CACHE_LINE) => simd.store_streaming(self.to.add(at), vector),
                    (vector, _) => simd.store_first(self.to.add(at), own, vector),
                }
            }
        }
    }
}

impl<T: Real> StreamBuffer<T> {
    #[inline(always)]
    pub fn new() -> Self {
        let to = std::ptr::null_mut();
        let scraps = std::array::from_fn(|_| Scrap { elements: MaybeUninit::uninit(), len: 0, to });
        Self {
            elements: MaybeUninit::uninit(),
            len: 0,
            to,
            writer: LineWriter { scraps, newest: 0 },
        }
    }

    /// All of its room, for a caller that [`write`](LineWriter::write)s from there itself.
    #[inline(always)]
    pub fn room(&mut self) -> *mut T {
        self.elements.as_mut_ptr().cast()
    }

    /// Room for `len` elements that are bound for `to`.
    ///
    /// # Safety
    /// They must fit the buffer, be writable at `to`, and be filled in before the next call.
    #[inline(always)]
    pub unsafe fn reserve<S: Simd<T>>(&mut self, simd: S, to: *mut T, len: usize) -> *mut T {
        if to != self.to.wrapping_add(self.len) || self.len + len > BUFFER_LEN / 4 {
            // SAFETY: the callers of earlier reservations promised to fill them in by now.
            unsafe { self.flush(simd) };
            self.to = to;
        }
        self.len += len;
        self.room().wrapping_add(self.len - len)
    }

    /// # Safety
    /// All that was reserved must have been filled in.
    #[inline(always)]
    unsafe fn flush<S: Simd<T>>(&mut self, simd: S) {
        let (from, len) = (self.room(), std::mem::take(&mut self.len));
        // SAFETY: the caller promises that `len` were filled in, and `reserve`'s that `to` has room.
        unsafe { self.writer.write(simd, from, self.to, len) };
    }

    /// Writes all that is waiting.
    ///
    /// # Safety
    /// As for `flush`.
    #[inline(always)]
    pub unsafe fn finish<S: Simd<T>>(&mut self, simd: S) {
        // SAFETY: the caller promises what was reserved, and earlier ones the place of each scrap.
        unsafe {
            self.flush(simd);
            for scrap in &mut self.writer.scraps {
                scrap.deliver(simd);
            }
        }
        fence_streaming_stores();
    }
}

impl<T: Real> LineWriter<T> {
    /// # Safety
    /// `len` elements must be readable and writable. Nothing may use their place until [`finish`](StreamBuffer::finish).
    #[inline(always)]
    pub unsafe fn write<S: Simd<T>>(&mut self, simd: S, from: *const T, to: *mut T, len: usize) {
        let line = CACHE_LINE / size_of::<T>();
        let head = len.min(before_line(to));
        let tail = len - (len - head) % line;
        // SAFETY: all offsets are below `len`, `head` is at the start of a line, and `finish` fences.
        unsafe {
            self.keep(simd, from, to, head);
            for vector in 0..(tail - head) / S::LANES {
                let at = head + vector * S::LANES;
                simd.store_streaming(to.add(at), simd.load(from.add(at)));
            }
            self.keep(simd, from.add(tail), to.add(tail), len - tail);
        }
    }

    /// # Safety
    /// As for `write`, within one line.
    #[inline(always)]
    unsafe fn keep<S: Simd<T>>(&mut self, simd: S, from: *const T, to: *mut T, len: usize) {
        if len == 0 {
            return;
        }
        let last = &self.scraps[self.newest % WAITING];
        let continues = last.to.wrapping_add(last.len) == to && before_line(to) > 0;
        if !continues && last.len > 0 {
            prefetch_far(last.to);
            self.newest += 1;
        }
        let scrap = &mut self.scraps[self.newest % WAITING];
        // SAFETY: the callers promised each scrap's place, and `finish` fences. A scrap stays within a line.
        unsafe {
            if !continues {
                scrap.deliver(simd);
                scrap.to = to;
            }
            scrap.extend(simd, from, len);
            if scrap.len * size_of::<T>() == CACHE_LINE {
                scrap.deliver(simd);
            }
        }
    }
}
