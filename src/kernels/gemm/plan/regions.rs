//! A product whose rows lie in regions. Every operand is read where it lies.

use super::machine::Machine;
use super::tiles::Tiles;
use crate::kernels::gemm::product::{Product, Regions};
use crate::kernels::pieces::even_piece;
use crate::kernels::tuning::blocked::{LEVEL2_OVER_B, STREAMED_TILES};
use crate::kernels::tuning::regions::MAX_PANELS;
use crate::kernels::tuning::{VERY_FAR_BYTES, prefetch};

/// A block is as many items, or columns of one, as have one pass of B fit the cache.
pub struct InRegions {
    pub tiles: Tiles,
    pub items: usize,
    pub width: usize,
    pub passes: usize,
    pub depth: usize,
    /// Whether a block is one panel of a far B, whose next pass the tiles prefetch.
    pub streams_b: bool,
}

impl InRegions {
    pub fn new(product: &Product, regions: Regions, machine: &Machine) -> Self {
        let (Product { batch, m, n, .. }, Regions { passes, depth }) = (product, regions);
        // These may be only some of the columns that B was packed for.
        let size = machine.tile_for(product.packed_b.map_or(n.len(), |format| format.width()));
        let b_bytes = (batch.len() * n.len()).saturating_mul(depth * product.real_bytes);
        let [prefetches_b, prefetches_c] =
            [b_bytes > prefetch::B_BYTES, machine.prefetches_output(product.output_bytes())];
        let tiles = Tiles { size, prefetches_b, prefetches_c, ..Tiles::default() };
        let streams_b = product.packed_b.is_some()
            && b_bytes.saturating_mul(passes) > VERY_FAR_BYTES
            && m.len() <= STREAMED_TILES * size.rows;
        let fitting =
            machine.level2_bytes / LEVEL2_OVER_B / product.real_bytes / size.width / depth;
        let room = if streams_b { 1 } else { fitting.max(1) };
        let panels = n.len().div_ceil(size.width);
        let width = even_piece(panels, room.min(MAX_PANELS), 1) * size.width;
        let items = even_piece(batch.len(), (room / panels).max(1), 1);
        Self { tiles, items, width, passes, depth, streams_b }
    }
}
