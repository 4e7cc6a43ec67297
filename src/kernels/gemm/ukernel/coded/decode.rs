//! Turns a coded panel into a panel of `f32`, for products with so many rows that the usual tiles are faster.

use std::marker::PhantomData;

use super::steps::Step;
use super::tile::Headers;
use crate::kernels::pieces::pieces;
use crate::kernels::simd::{CACHE_LINE, Routine, Simd, opaque_pointer, prefetch_far};

/// Without blocks, so many terms of a strip are taken before the next strip, which shares their cache lines.
const TURN: usize = 32;

/// It is valid if the panel has the cells and headers of these terms, which start a block, and `dense` has a
/// row as wide as the panel for each.
pub struct Decoding<'a> {
    pub cells: *const u8,
    /// How far ahead to prefetch them.
    pub lead: usize,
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
            lead,
            headers: headers @ &Headers { width, block, .. },
            header_at,
            terms,
            dense,
        } = *self.0;
        let (none, strip_bytes) = ([simd.splat(0.0); 2], S::LANES * K::CELLS.bytes());
        if K::CELLS.terms == 1 {
            // The cells lie as the floats do.
            let (mut at, per_line) = (0, CACHE_LINE / strip_bytes);
            macro_rules! widen {
                ($len:expr) => {
                    while terms * width - at >= $len * S::LANES {
                        let (cells, dense) =
                            (cells.wrapping_add(at * K::CELLS.bytes()), dense.wrapping_add(at));
                        prefetch_far(cells.wrapping_add(lead));
                        for strip in 0..$len {
                            // SAFETY: a valid decoding has these cells, and room for them.
                            unsafe {
                                simd.store(
                                    dense.add(strip * S::LANES),
                                    K::part(simd, cells.add(strip * strip_bytes), 0, none),
                                )
                            };
                        }
                        at += $len * S::LANES;
                    }
                };
            }
            widen!(per_line);
            widen!(1);
            return;
        }
        for (index, own) in pieces(0..terms, if K::HAS_HEADER { block } else { TURN }).enumerate() {
            for column in (0..width).step_by(S::LANES) {
                let header = match K::HAS_HEADER {
                    // SAFETY: a valid decoding has the headers of each block.
                    true => unsafe {
                        headers.load::<K, S>(simd, header_at + index * width + column)
                    },
                    false => none,
                };
                let mut cells = cells
                    .wrapping_add((own.start / K::CELLS.terms * width + column) * K::CELLS.bytes());
                let mut dense = dense.wrapping_add(own.start * width + column);
                macro_rules! decode {
                    ($parts:expr) => {
                        for part in 0..$parts {
                            // SAFETY: a valid decoding has these cells, and room for this term.
                            unsafe { simd.store(dense, K::part(simd, cells, part, header)) };
                            dense = opaque_pointer(dense.wrapping_add(width)).cast_mut();
                        }
                    };
                }
                for _ in 0..own.len() / K::CELLS.terms {
                    prefetch_far(cells.wrapping_add(lead));
                    decode!(K::CELLS.terms);
                    cells = cells.wrapping_add(width * K::CELLS.bytes());
                }
                decode!(own.len() % K::CELLS.terms);
            }
        }
    }
}
