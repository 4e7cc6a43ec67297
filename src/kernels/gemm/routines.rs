//! The engine's inner loops, compiled for each instruction set.

use super::complex::Twist;
use super::direct::Chunks;
use super::dots::Dots;
use super::finish::Finish;
use super::lanewise::Lanewise;
use super::permute::Permute;
use super::portable;
use super::stream::Stream;
use super::tile::Tile;
use super::transfer::Transfer;
use crate::kernels::simd::{self, Isa, Simd};
use crate::tensor::Real;

/// The most vectors across a tile, and the most rows down it.
pub const MAX_STRIPS: usize = 4;
pub const MAX_ROWS: usize = 8;

type TileRoutine<T> = unsafe fn(&Tile<'_, T>);

/// To call any of these, the CPU must have the instruction set, and the argument be valid.
pub struct Routines<T: 'static> {
    pub isa: Isa,
    pub lanes: usize,
    /// How many rows fit in the registers, for each width in vectors; 0 if too few to be of use.
    pub rows_by_strips: [usize; MAX_STRIPS],
    /// The most columns that one call of `dots` takes.
    pub dot_columns: usize,
    /// By width in vectors and by rows, each less one.
    tiles: [[Option<TileRoutine<T>>; MAX_ROWS]; MAX_STRIPS],
    pub stream: TileRoutine<T>,
    pub dots: unsafe fn(&Dots<'_, T>),
    pub gather: unsafe fn(&Transfer<'_, T>),
    pub scatter: unsafe fn(&Transfer<'_, T>),
    pub permute: unsafe fn(&Permute<'_, T>),
    pub direct: unsafe fn(&Chunks<'_, T>),
    pub lanewise: unsafe fn(&Lanewise<'_, T>),
    pub twist: unsafe fn(&Twist<T>),
    pub finish: unsafe fn(&Finish<'_, T>),
}

/// Each row has a vector of sums for each strip, and B's row and one element of A need the rest.
/// Each row also takes a general register, which is what limits narrow tiles.
const fn rows_that_fit(registers: usize, strips: usize) -> usize {
    match (registers - strips - 1) / strips {
        MAX_ROWS.. => MAX_ROWS,
        6.. => 6,
        4.. => 4,
        _ => 0,
    }
}

const fn tile<T: Real, S: Simd<T>, const ROWS: usize, const STRIPS: usize>()
-> Option<TileRoutine<T>> {
    if const { ROWS <= rows_that_fit(S::REGISTERS, STRIPS) } {
        Some(Tile::run::<S, ROWS, STRIPS>)
    } else {
        None
    }
}

const fn tiles<T: Real, S: Simd<T>, const STRIPS: usize>() -> [Option<TileRoutine<T>>; MAX_ROWS] {
    macro_rules! by_rows {
        ($($rows:literal)*) => { [$(tile::<T, S, $rows, STRIPS>()),*] };
    }
    by_rows!(1 2 3 4 5 6 7 8)
}

impl<T: Real> Routines<T> {
    const fn without_tiles<S: Simd<T>>(isa: Isa) -> Self {
        Self {
            isa,
            lanes: S::LANES,
            rows_by_strips: [0; MAX_STRIPS],
            dot_columns: if S::REGISTERS >= 32 { 4 } else { 3 },
            tiles: [[None; MAX_ROWS]; MAX_STRIPS],
            stream: Stream::run::<S>,
            dots: Dots::run::<S>,
            gather: Transfer::gather::<S>,
            scatter: Transfer::scatter::<S>,
            permute: Permute::run::<S>,
            direct: Chunks::run::<S>,
            lanewise: Lanewise::run::<S>,
            twist: Twist::run::<S>,
            finish: Finish::run::<S>,
        }
    }

    #[allow(dead_code)]
    const fn new<S: Simd<T>>(isa: Isa) -> Self {
        let registers = S::REGISTERS;
        Self {
            rows_by_strips: [
                rows_that_fit(registers, 1),
                rows_that_fit(registers, 2),
                rows_that_fit(registers, 3),
                rows_that_fit(registers, 4),
            ],
            tiles: [tiles::<T, S, 1>(), tiles::<T, S, 2>(), tiles::<T, S, 3>(), tiles::<T, S, 4>()],
            ..Self::without_tiles::<S>(isa)
        }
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

    /// The routine for a tile of this size. The portable one takes any.
    #[inline]
    pub fn tile(&self, rows: usize, strips: usize) -> TileRoutine<T> {
        match self.isa {
            Isa::Portable => portable::run,
            _ => self.tiles[strips - 1][rows - 1].expect("the plan keeps to tiles that exist"),
        }
    }
}

macro_rules! routines_of {
    ($($real:ty),*) => {$(
        impl Routines<$real> {
            pub fn of(isa: Isa) -> &'static Self {
                match isa {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512 => const { &Self::new::<simd::Avx512>(Isa::Avx512) },
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx2 => const { &Self::new::<simd::Avx2>(Isa::Avx2) },
                    #[cfg(target_arch = "aarch64")]
                    Isa::Neon => const { &Self::new::<simd::Neon>(Isa::Neon) },
                    _ => const { &Self::without_tiles::<simd::Portable>(Isa::Portable) },
                }
            }
        }
    )*};
}

routines_of!(f32, f64);
