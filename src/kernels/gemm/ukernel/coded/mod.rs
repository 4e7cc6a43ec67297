//! The micro-kernels that read coded panels.
//!
//! A [`Step`] says how a cell of B meets the words of A, and a [`Kind`] what becomes of the sums. A [`Kernel`] is
//! one such pair, compiled for each size of tile.

#[cfg(any(test, target_arch = "x86_64"))]
mod amx;
mod decode;
mod kinds;
mod steps;
mod tile;

use std::marker::PhantomData;

#[cfg(any(test, target_arch = "x86_64"))]
pub use amx::InAmx;
pub use decode::Decoding;
pub use kinds::{Chains, Exact, Scaled};
pub use steps::{Dequantized, Dotted, Paired, Step, Widened};
pub use tile::{CodedTile, Headers};

use super::table::MAX_STRIPS;
use crate::kernels::gemm::pack::Code;
use crate::kernels::simd::{Routine, Simd};

/// With so few rows a tile is as wide as can be, or it would have too few sums to keep the CPU busy.
pub const FLAT_ROWS: usize = 2;
const MAX_ROWS: usize = 6;

pub trait Kind {
    type Step: Step;
    /// The most rows of a tile.
    const ROWS: usize;
    /// The terms of a panel are padded to a multiple of this.
    const MULTIPLE: usize = Self::Step::CELLS.terms;
    /// These are as for a [`Code`].
    const READS_BYTES: bool = false;
    const HEADER_BYTES: usize = 0;

    /// # Safety
    /// The tile must be valid and of this size, and the routine be compiled for the step.
    unsafe fn sum<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
    );
}

type TileRoutine = unsafe fn(&CodedTile<'_>);

pub struct Kernel {
    pub code: Code,
    pub multiple: usize,
    /// By rows, less one. The last takes any more that the code allows.
    tiles: [Option<TileRoutine>; MAX_ROWS],
    flat_tiles: [TileRoutine; FLAT_ROWS],
    decode: Option<unsafe fn(&Decoding<'_>)>,
}

struct Sized<'a, K, const ROWS: usize, const STRIPS: usize>(&'a CodedTile<'a>, PhantomData<K>);

impl<K: Kind, const ROWS: usize, const STRIPS: usize> Routine<f32> for Sized<'_, K, ROWS, STRIPS> {
    #[inline(always)]
    unsafe fn run<S: Simd<f32>>(&self, simd: S) {
        // SAFETY: the caller promises a valid tile of this size, and entered through the step.
        unsafe { K::sum::<S, ROWS, STRIPS>(simd, self.0) }
    }
}

/// # Safety
/// The CPU must have the step's instructions, and the tile be valid and of this size.
unsafe fn run<K: Kind, const ROWS: usize, const STRIPS: usize>(tile: &CodedTile<'_>) {
    // SAFETY: the caller promises all that.
    unsafe { K::Step::enter(&Sized::<K, ROWS, STRIPS>(tile, PhantomData)) }
}

impl Kernel {
    pub const fn of<K: Kind>(name: &'static str) -> Self {
        let (cells, is_wide) = (K::Step::CELLS, K::Step::ISA.registers() > 16);
        macro_rules! by_rows {
            ($($rows:literal)*) => {[$(
                match const { ($rows <= K::ROWS, K::Step::ISA.registers() > 16) } {
                    (false, _) => None,
                    (true, false) => Some(run::<K, $rows, 2> as TileRoutine),
                    (true, true) => Some(run::<K, $rows, MAX_STRIPS> as TileRoutine),
                }
            ),*]};
        }
        let is_decodable = cells.slots == 1;
        Self {
            code: Code {
                name,
                cells,
                tile: [K::ROWS, if is_wide { MAX_STRIPS } else { 2 }],
                is_decodable,
                reads_bytes: K::READS_BYTES,
                header_bytes: K::HEADER_BYTES,
            },
            multiple: K::MULTIPLE,
            tiles: by_rows!(1 2 3 4 5 6),
            flat_tiles: [run::<K, 1, MAX_STRIPS>, run::<K, 2, MAX_STRIPS>],
            decode: if is_decodable { Some(decode::run::<K::Step>) } else { None },
        }
    }

    /// How many vectors wide the tiles are, for so many rows in all.
    #[inline]
    pub fn strips(&self, rows: usize) -> usize {
        if rows <= FLAT_ROWS { MAX_STRIPS } else { self.code.tile[1] }
    }

    /// # Safety
    /// The CPU must have the kernel's instructions. The tile must be valid for it, with a width that
    /// [`strips`](Self::strips) gave for no fewer rows, and no more rows than the code allows.
    #[inline]
    pub unsafe fn run(&self, tile: &CodedTile<'_>, strips: usize) {
        let index = tile.c_rows.len().min(MAX_ROWS) - 1;
        let routine = match strips == self.code.tile[1] {
            true => self.tiles[index].expect("tiles keep to the code's size"),
            false => self.flat_tiles[index],
        };
        // SAFETY: the caller promises the CPU and a valid tile, and the routine is for its size.
        unsafe { routine(tile) }
    }

    /// # Safety
    /// The CPU must have the kernel's instructions, and the decoding be valid for it.
    #[inline]
    pub unsafe fn decode(&self, decoding: &Decoding<'_>) {
        // SAFETY: the caller promises all that.
        unsafe { self.decode.expect("the code is decodable")(decoding) }
    }
}
