//! Transposing in registers.

use super::vector::{MAX_LANES, Simd};
use super::words::Load;
use crate::tensor::Real;

/// Shuffles are cheapest within so many bytes of a vector.
pub const PIECE_BYTES: usize = 16;

/// Transposes up to as many rows as a vector has elements of `UNIT` reals. `from` and `to` give the address and the length of each
/// row that there is. Lanes that no row fills are zero.
///
/// # Safety
/// Those rows must be readable and writable, and no longer than a vector.
#[inline(always)]
pub unsafe fn transpose<T: Real, S: Simd<T>, E: Load<T>, const UNIT: usize>(
    simd: S,
    from: impl Fn(usize) -> Option<(*const E, usize)>,
    to: impl Fn(usize) -> Option<(*mut T, usize)>,
) {
    let square = &mut [simd.splat(T::ZERO); MAX_LANES];
    for (row, vector) in square[..S::LANES / UNIT].iter_mut().enumerate() {
        if let Some((from, len)) = from(row) {
            // SAFETY: the caller promises that this row is readable.
            *vector = unsafe { E::load_first(simd, from, len) };
        }
    }
    exchange_all::<T, S, 8, UNIT>(simd, square);
    exchange_all::<T, S, 4, UNIT>(simd, square);
    exchange_all::<T, S, 2, UNIT>(simd, square);
    exchange_all::<T, S, 1, UNIT>(simd, square);
    for (row, &vector) in square[..S::LANES / UNIT].iter().enumerate() {
        if let Some((to, len)) = to(row) {
            // SAFETY: the caller promises that this row is writable.
            unsafe { simd.store_first(to, len, vector) };
        }
    }
}

#[inline(always)]
fn exchange_all<T: Real, S: Simd<T>, const BLOCK: usize, const UNIT: usize>(
    simd: S,
    square: &mut [S::Vector; MAX_LANES],
) {
    if (UNIT..S::LANES).contains(&BLOCK) {
        let gap = BLOCK / UNIT;
        for pair in 0..S::LANES / UNIT / 2 {
            let row = pair / gap * 2 * gap + pair % gap;
            [square[row], square[row + gap]] = simd.exchange(square[row], square[row + gap], BLOCK);
        }
    }
}

/// Reads a piece from each of as many rows as a vector has elements of `UNIT` reals. Result `i` has
/// element `i` of every row, for as many as a piece has.
///
/// # Safety
/// Those pieces must be readable.
#[inline(always)]
pub unsafe fn load_transposed<T: Real, S: Simd<T>, const UNIT: usize>(
    simd: S,
    row: impl Fn(usize) -> *const T,
) -> [S::Vector; 4] {
    let (side, mut square) = (PIECE_BYTES / size_of::<T>() / UNIT, [simd.splat(T::ZERO); 4]);
    for (index, vector) in square[..side].iter_mut().enumerate() {
        // SAFETY: the caller promises a piece of each row.
        *vector = unsafe { simd.load_pieces(|piece| row(piece * side + index)) };
    }
    let [first, second, third, fourth] = square;
    if side == 2 {
        [square[0], square[1]] = simd.exchange(first, second, UNIT);
    } else if side == 4 {
        let (upper, lower) = (simd.unzip(first, second), simd.unzip(third, fourth));
        [square[0], square[2]] = simd.unzip(upper[0], lower[0]);
        [square[1], square[3]] = simd.unzip(upper[1], lower[1]);
    }
    square
}
