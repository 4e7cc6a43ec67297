//! What a route depends on in the CPU.

use crate::kernels::gemm::ukernel::{MAX_STRIPS, rows_that_fit};
use crate::kernels::simd::{self, CACHE_LINE, Isa};
use crate::kernels::tuning::{FAR_BYTES, STREAMED_BYTES, UNCACHED_BYTES, WIDTHS_IN_THREES};

/// For one size of real number. It is plain data, so a test can plan for any CPU.
#[derive(Clone, Copy)]
pub struct Machine {
    pub isa: Isa,
    pub lanes: usize,
    pub level2_bytes: usize,
    pub is_skylake_server: bool,
    pub is_recent_zen: bool,
}

/// The part of C that a micro-kernel holds in registers.
#[derive(Clone, Copy, Default)]
pub struct TileSize {
    pub rows: usize,
    /// Its width in vectors, and in columns.
    pub strips: usize,
    pub width: usize,
}

impl Machine {
    #[inline]
    pub fn current(real_bytes: usize) -> Self {
        let isa = Isa::current();
        Self {
            isa,
            lanes: isa.lanes(real_bytes),
            level2_bytes: simd::level2_bytes(),
            is_skylake_server: simd::is_skylake_server(),
            is_recent_zen: simd::is_recent_zen(),
        }
    }

    /// Whether tiles would wait to write an output of this size.
    #[inline]
    pub fn prefetches_output(&self, bytes: usize) -> bool {
        bytes > if self.is_recent_zen { UNCACHED_BYTES } else { FAR_BYTES }
    }

    /// Whether an output of this size is quicker to write past the caches.
    #[inline]
    pub fn streams_output(&self, bytes: usize) -> bool {
        bytes >= STREAMED_BYTES && !self.is_skylake_server
    }

    /// Whether a vector is a whole cache line.
    #[inline]
    pub fn is_wide(&self) -> bool {
        self.isa.lanes(1) == CACHE_LINE
    }

    /// How many vectors hold `len` elements. A division would show in the time of a small product.
    #[inline]
    pub fn strips(&self, len: usize) -> usize {
        (len + self.lanes - 1) >> self.lanes.trailing_zeros()
    }

    /// Whether the last of those is not full.
    #[inline]
    pub fn is_ragged(&self, len: usize) -> bool {
        len & (self.lanes - 1) != 0
    }

    #[inline]
    pub fn tile(&self, rows: usize, strips: usize) -> TileSize {
        TileSize { rows, strips, width: strips * self.lanes }
    }

    /// The tile that wastes least on so many columns.
    #[inline]
    pub fn tile_for(&self, columns: usize) -> TileSize {
        let (registers, all) = (self.isa.registers(), self.strips(columns));
        let widest = if rows_that_fit(registers, MAX_STRIPS) > 0 { MAX_STRIPS } else { 2 };
        let strips = if WIDTHS_IN_THREES.contains(&all) { 3 } else { all.min(widest) };
        self.tile(rows_that_fit(registers, strips), strips)
    }
}
