//! The sizes of tile that fit an instruction set's registers, each compiled as a routine of its own.

use super::tile::Tile;
use crate::kernels::simd::{Simd, SimdReal, with_current};

/// The most vectors across a tile, and the most rows down it.
pub const MAX_STRIPS: usize = 4;
pub const MAX_ROWS: usize = 8;

type TileRoutine<T> = unsafe fn(&Tile<'_, T>);

/// By width in vectors and by rows, each less one.
pub struct TileTable<T>([[Option<TileRoutine<T>>; MAX_ROWS]; MAX_STRIPS]);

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
        with_current!(of::<T>())
    }

    const fn new<S: Simd<T>>() -> Self {
        macro_rules! by_rows {
            ($strips:literal: $($rows:literal)*) => {[$(
                match const { $rows <= rows_that_fit(S::REGISTERS, $strips) } {
                    true => Some(Tile::run::<S, $rows, $strips>),
                    false => None,
                }
            ),*]};
        }
        macro_rules! by_strips {
            ($($strips:literal)*) => { [$(by_rows!($strips: 1 2 3 4 5 6 7 8)),*] };
        }
        Self(by_strips!(1 2 3 4))
    }

    /// # Safety
    /// The tile must be valid.
    #[inline]
    pub unsafe fn run(&self, tile: &Tile<'_, T>) {
        let routine = self.0[tile.c_strips.len() - 1][tile.a.rows.len() - 1];
        let routine = routine.expect("routes keep to these sizes");
        // SAFETY: the caller promises a valid tile, and the routine is for its size and for this CPU.
        unsafe { routine(tile) }
    }
}
