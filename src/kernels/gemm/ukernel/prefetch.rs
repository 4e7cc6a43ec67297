//! Prefetches the next panel of a far B while tiles use the present one. Left to the first tile that
//! needs it, the whole panel would be waited for, and memory would idle during the others.

use std::cell::Cell;

use crate::kernels::simd::{CACHE_LINE, prefetch_far};

/// The rows of a panel that have not been asked for yet. They need not exist.
pub struct Prefetcher<T> {
    next: Cell<*const T>,
    left: Cell<usize>,
    step: isize,
    /// How many rows to ask for each time that a tile has summed a cache line of terms.
    pace: usize,
}

impl<T> Prefetcher<T> {
    /// For panels with this step between rows, each used by so many tiles.
    #[inline]
    pub fn new(step: isize, tiles: usize) -> Self {
        let pace = (CACHE_LINE / size_of::<T>()).div_ceil(tiles.max(1));
        Self { next: std::ptr::null::<T>().into(), left: 0.into(), step, pace }
    }

    #[inline]
    pub fn aim(&self, first: *const T, rows: usize) {
        self.next.set(first);
        self.left.set(rows);
    }

    /// Asks for the next few rows of `bytes` each, and says whether there were any.
    #[inline(always)]
    pub fn fetch(&self, bytes: usize) -> bool {
        let (mut row, rows) = (self.next.get(), self.left.get().min(self.pace));
        for _ in 0..rows {
            for line in 0..bytes.div_ceil(CACHE_LINE) {
                prefetch_far(row.wrapping_byte_add(line * CACHE_LINE));
            }
            row = row.wrapping_offset(self.step);
        }
        self.aim(row, self.left.get() - rows);
        rows > 0
    }
}
