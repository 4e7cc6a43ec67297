//! How the macro-kernel goes over a block, for the routes that use it.

use super::machine::TileSize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Tile,
    Axpy,
    Dots,
}

#[derive(Clone, Copy)]
pub struct Tiles {
    pub kernel: Kernel,
    pub size: TileSize,
    /// Whether to finish with a panel of B before the next, and not with rows of A.
    pub goes_by_panels: bool,
    /// Whether each is too large to be waiting in the cache that it is read from.
    pub prefetches_a: bool,
    pub prefetches_b: bool,
    pub prefetches_c: bool,
}

impl Tiles {
    /// Row by row, and with no prefetches.
    pub fn plain(kernel: Kernel, size: TileSize) -> Self {
        let [goes_by_panels, prefetches_a, prefetches_b, prefetches_c] = [false; 4];
        Self { kernel, size, goes_by_panels, prefetches_a, prefetches_b, prefetches_c }
    }
}
