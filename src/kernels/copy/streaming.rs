//! Streaming stores write an output that is larger than the caches without fetching it first. They
//! work only for whole lines, so elements are first collected in the order of their destination.

use std::mem::MaybeUninit;

use crate::kernels::simd::{CACHE_LINE, Simd, fence_streaming_stores};
use crate::tensor::Real;

pub const BUFFER_LEN: usize = 4096;

#[repr(align(64))]
pub struct StreamBuffer<T> {
    elements: MaybeUninit<[T; BUFFER_LEN]>,
    /// How many are waiting, and where they go.
    len: usize,
    to: *mut T,
}

impl<T: Real> StreamBuffer<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { elements: MaybeUninit::uninit(), len: 0, to: std::ptr::null_mut() }
    }

    /// All of its room, for a caller that [`write`](Self::write)s from there itself.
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
    pub unsafe fn flush<S: Simd<T>>(&mut self, simd: S) {
        let (from, len) = (self.room(), std::mem::take(&mut self.len));
        // SAFETY: the caller promises that `len` were filled in, and `reserve`'s that `to` has room.
        unsafe { self.write(simd, from, self.to, len) };
    }

    /// # Safety
    /// `len` elements must be readable and writable. Nothing may use them until the buffer is dropped.
    #[inline(always)]
    pub unsafe fn write<S: Simd<T>>(&self, simd: S, from: *const T, to: *mut T, len: usize) {
        let line = CACHE_LINE / size_of::<T>();
        let head = len.min(to.addr().wrapping_neg() % CACHE_LINE / size_of::<T>());
        let tail = len - (len - head) % line;
        // SAFETY: all offsets are below `len`, `head` is at the start of a line, and the drop fences.
        unsafe {
            for mut part in [0..head, tail..len] {
                while !part.is_empty() {
                    let (at, len) = (part.start, part.len().min(S::LANES));
                    simd.store_first(to.add(at), len, simd.load_first(from.add(at), len));
                    part.start += len;
                }
            }
            for vector in 0..(tail - head) / S::LANES {
                let at = head + vector * S::LANES;
                simd.store_streaming(to.add(at), simd.load(from.add(at)));
            }
        }
    }
}

impl<T> Drop for StreamBuffer<T> {
    #[inline(always)]
    fn drop(&mut self) {
        fence_streaming_stores();
    }
}
