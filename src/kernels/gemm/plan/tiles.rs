//! How the macro-kernel goes over a block, for the routes that use it.

use super::machine::TileSize;

/// By default it goes row by row, and prefetches nothing.
#[derive(Clone, Copy, Default)]
pub struct Tiles {
    pub size: TileSize,
    /// Whether to finish with a panel of B before the next, and not with rows of A.
    pub goes_by_panels: bool,
    /// From so many tiles down, they share the prefetching of the next panel.
    pub spreads_over: usize,
    /// How far into each row of the next panel that starts.
    pub skew: isize,
    /// Whether each is too large to be waiting in the cache that it is read from.
    pub prefetches_a: bool,
    pub prefetches_b: bool,
    pub prefetches_c: bool,
}
