//! Turns a coded panel into a panel of `f32`, for products with so many rows that the usual tiles are faster.

use std::marker::PhantomData;

use super::steps::Step;
use super::tile::Headers;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{Routine, Simd, prefetch_far};
use crate::kernels::tuning::coded::AHEAD_BYTES;

/// So many terms of one strip are taken before the next strip, which shares their cache lines.
const TURN: usize = 16;

/// It is valid if the panel has the cells and headers of these terms, which start a block, and `dense` has a
/// row as wide as the panel for each.
pub struct Decoding<'a> {
    pub cells: *const u8,
    pub headers: &'a Headers,
    pub header_at: usize,
    pub terms: usize,
    pub dense: *mut f32,
}

struct With<'a, K>(&'a Decoding<'a>, PhantomData<K>);

/// # Safety
/// The CPU must have the step's instructions, and the decoding be valid for it.
pub unsafe fn run<K: Step>(decoding: &Decoding<'_>) {
    // SAFETY: the caller promises all that.
    unsafe { K::enter(&With::<K>(decoding, PhantomData)) }
}

impl<K: Step> Routine<f32> for With<'_, K> {
    #[inline(always)]
    unsafe fn run<S: Simd<f32>>(&self, simd: S) {
        let Decoding {
            cells,
            headers: headers @ &Headers { width, block, .. },
            header_at,
            terms,
            dense,
        } = *self.0;
        for turn in pieces(0..terms, TURN) {
            for column in (0..width).step_by(S::LANES) {
                let header = match K::HAS_HEADER {
                    // SAFETY: a valid decoding has the headers of each block, which is whole turns.
                    true => unsafe {
                        headers.load::<K, S>(
                            simd,
                            header_at + (turn.start >> block.trailing_zeros()) * width + column,
                        )
                    },
                    false => [simd.splat(0.0); 2],
                };
                // The same loop twice, so that the common case is unrolled.
                macro_rules! decode {
                    ($len:expr) => {
                        for term in 0..$len {
                            let row = turn.start / K::CELLS.terms + term / K::CELLS.terms;
                            let cells =
                                cells.wrapping_add((row * width + column) * K::CELLS.bytes());
                            if term % K::CELLS.terms == 0 && column == 0 {
                                prefetch_far(cells.wrapping_add(AHEAD_BYTES));
                            }
                            // SAFETY: a valid decoding has these cells, and room for this term.
                            unsafe {
                                let terms = K::part(simd, cells, term % K::CELLS.terms, header);
                                simd.store(dense.add((turn.start + term) * width + column), terms);
                            }
                        }
                    };
                }
                if turn.len() == TURN { decode!(TURN) } else { decode!(turn.len()) }
            }
        }
    }
}
