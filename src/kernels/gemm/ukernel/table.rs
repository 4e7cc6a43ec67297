//! The sizes of tile that fit an instruction set's registers, each compiled as a routine of its own.

use super::short::ShortTiles;
use super::tile::Tile;
use crate::kernels::simd::{Simd, SimdReal, with_current};

/// The most vectors across a tile, and the most rows down it.
pub const MAX_STRIPS: usize = 4;
const MAX_ROWS: usize = 8;

type Sizes<R> = [[Option<R>; MAX_ROWS]; MAX_STRIPS];

/// By width in vectors and by rows, each less one.
pub struct TileTable<T> {
    single: Sizes<unsafe fn(&Tile<'_, T>)>,
    /// Only for the heights that most tiles have.
    short: Sizes<unsafe fn(&ShortTiles<'_, T>)>,
}

/// Each row has a vector of sums for each strip, and B's row and one element of A need the rest.
/// Each row also takes a general register, which is what limits narrow tiles. 0 is too few to be of use.
#[inline]
pub const fn rows_that_fit(registers: usize, strips: usize) -> usize {
    match registers - strips - 1 {
        free if free >= MAX_ROWS * strips => MAX_ROWS,
        free if free >= 6 * strips => 6,
        free if free >= 4 * strips => 4,
        _ => 0,
    }
}

impl<T: SimdReal> TileTable<T> {
    #[inline]
    pub fn current() -> &'static Self {
        fn of<T: SimdReal, S: Simd<T>>() -> &'static TileTable<T> {
            const { &TileTable::new::<S>() }
        }
        with_current!(of::<T; T>())
    }

    const fn new<S: Simd<T>>() -> Self {
        macro_rules! by_rows {
            ($kind:ident, $is_wanted:ident, $strips:literal: $($rows:literal)*) => {[$(
                match const { $rows <= rows_that_fit(S::REGISTERS, $strips) && $is_wanted($rows) } {
                    true => Some($kind::run::<S, $rows, $strips>),
                    false => None,
                }
            ),*]};
        }
        macro_rules! by_strips {
            ($kind:ident, $is_wanted:ident: $($strips:literal)*) => {
                [$(by_rows!($kind, $is_wanted, $strips: 1 2 3 4 5 6 7 8)),*]
            };
        }
        const fn any(_: usize) -> bool {
            true
        }
        const fn is_usual(rows: usize) -> bool {
            matches!(rows, 4..=6 | MAX_ROWS)
        }
        Self {
            single: by_strips!(Tile, any: 1 2 3 4),
            short: by_strips!(ShortTiles, is_usual: 1 2 3 4),
        }
    }

    #[inline]
    pub fn has_short(&self, height: usize) -> bool {
        self.short[0][height - 1].is_some()
    }

    /// # Safety
    /// The tiles must be valid, and have so many rows of A each.
    #[inline]
    pub unsafe fn run_short(&self, tiles: &ShortTiles<'_, T>, height: usize) {
        let routine = self.short[tiles.c_strips.len() / tiles.panels.len() - 1][height - 1];
        // SAFETY: the caller promises valid tiles, and the routine is for their size and for this CPU.
        unsafe { routine.expect("routes keep to these sizes")(tiles) }
    }

    /// # Safety
    /// The tile must be valid.
    #[inline]
    pub unsafe fn run(&self, tile: &Tile<'_, T>) {
        let routine = self.single[tile.c_strips.len() - 1][tile.a.rows.len() - 1];
        let routine = routine.expect("routes keep to these sizes");
        // SAFETY: the caller promises a valid tile, and the routine is for its size and for this CPU.
        unsafe { routine(tile) }
    }
}
