//! The tile on CPUs that have no kernel of ours.

use super::tile::Tile;
use crate::tensor::{Family, Real};

struct Gemm;

impl Family for Gemm {
    #[rustfmt::skip]
    type Of<T: Real> = unsafe fn(
        usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
    );
}

/// # Safety
/// The tile must be valid, with even steps through A in `steps`, C's strips next to each other,
/// and its rows running forwards.
pub unsafe fn run<T: Real>(tile: &Tile<'_, T>) {
    let first = |offsets: &[isize]| offsets.first().copied().unwrap_or(0);
    let step = |offsets: &[isize]| offsets.get(1).map_or(1, |second| second - offsets[0]);
    let columns = tile.c_strips.iter().map(|strip| strip.len).sum();
    let a = tile.a.first.wrapping_offset(first(tile.a.rows) + first(tile.a.steps));
    let c = tile.c.wrapping_offset(first(tile.c_rows) + tile.c_strips[0].offset);
    let gemm = T::select::<Gemm>(matrixmultiply::sgemm, matrixmultiply::dgemm);
    // SAFETY: the caller promises these even strides, rows of C do not overlap, and β = 0 reads none.
    unsafe {
        #[rustfmt::skip]
        gemm(
            tile.a.rows.len(), tile.a.steps.len(), columns,
            tile.scales[0], a, step(tile.a.rows), step(tile.a.steps), tile.b, tile.b_step, 1,
            tile.scales[1], c, step(tile.c_rows).max(columns as isize), 1,
        );
    }
}
