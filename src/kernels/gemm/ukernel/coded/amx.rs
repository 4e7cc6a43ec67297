//! Tiles of up to 32 rows, summed in AMX's registers and ended as any others are.
//!
//! A register of B is 16 rows of one strip's cells, and a register of A is 64 bytes of 16 prepared rows.
//! So AMX reads the same panels as the instructions on vectors do.

use std::marker::PhantomData;

use super::Kind;
use super::kinds::Ending;
use super::steps::Step;
use super::tile::CodedTile;
use crate::kernels::simd::Simd;
use crate::kernels::simd::amx::{self, Amx, Shapes, Terms};

/// The kind `K`, of whose step it uses only the cells and the vectors.
pub struct InAmx<X, K>(PhantomData<(X, K)>);

impl<X: Amx, K: Ending> Kind for InAmx<X, K> {
    type Step = K::Step;
    const ROWS: usize = 2 * amx::ROWS;
    const MULTIPLE: usize = amx::ROWS * K::Step::CELLS.terms;
    const READS_BYTES: bool = K::READS_BYTES;
    const HEADER_BYTES: usize = K::HEADER_BYTES;

    /// It takes the number of rows from the tile.
    #[inline(always)]
    unsafe fn sum<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
    ) {
        const { assert!(K::Step::CELLS.parts() == 1 && !K::Step::CELLS.is_signed) };
        let terms = if K::Step::CELLS.bits == 8 { Terms::Bytes } else { Terms::Bf16 };
        let (rows, bytes) = (tile.c_rows.len(), size_of::<S::Vector>());
        let [upper, lower] = [rows.min(amx::ROWS), rows.saturating_sub(amx::ROWS)];
        // Registers 0 to 3 are the sums, 4 and 5 are A, and 6 and 7 are B.
        let shapes = Shapes::new([
            [upper, bytes],
            [upper, bytes],
            [lower, bytes],
            [lower, bytes],
            [upper, amx::ROW_BYTES],
            [lower, amx::ROW_BYTES],
            [amx::ROWS, bytes],
            [amx::ROWS, bytes],
        ]);
        let mut sums = [[simd.splat(0.0); STRIPS]; 2 * amx::ROWS];
        let (first, step, b_step) =
            (sums.as_mut_ptr().cast::<u8>(), STRIPS * bytes, tile.b_step as usize);
        for strip in (0..STRIPS).step_by(2) {
            // SAFETY: the caller promises the permission and a valid tile, whose terms are whole registers. Those
            // for the lower rows are used only if there are some, and `sums` has room for all.
            unsafe {
                let mut amx = X::new(&shapes);
                for index in 0..tile.terms / Self::MULTIPLE {
                    let a = tile.a.add(index * amx::ROW_BYTES);
                    amx.load::<4>(a, tile.a_step);
                    amx.load::<6>(tile.b[strip].add(index * amx::ROWS * b_step), b_step);
                    amx.add::<0, 4, 6>(terms);
                    amx.load::<7>(tile.b[strip + 1].add(index * amx::ROWS * b_step), b_step);
                    amx.add::<1, 4, 7>(terms);
                    if lower > 0 {
                        amx.load::<5>(a.add(amx::ROWS * tile.a_step), tile.a_step);
                        amx.add::<2, 5, 6>(terms);
                        amx.add::<3, 5, 7>(terms);
                    }
                }
                amx.store::<0>(first.add(strip * bytes), step);
                amx.store::<1>(first.add((strip + 1) * bytes), step);
                if lower > 0 {
                    amx.store::<2>(first.add(amx::ROWS * step + strip * bytes), step);
                    amx.store::<3>(first.add(amx::ROWS * step + (strip + 1) * bytes), step);
                }
            }
        }
        for (row, &sums) in sums[..rows].iter().enumerate() {
            // SAFETY: the caller promises a valid tile, which has this row.
            unsafe { K::end::<S, 1, STRIPS>(simd, tile, row, [sums]) };
        }
    }
}
