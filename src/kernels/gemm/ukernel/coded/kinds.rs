//! What becomes of a tile's sums. `docs/narrow.md` defines each as scalar code.

use std::hint::black_box;
use std::marker::PhantomData;

use bytemuck::cast;

use super::Kind;
use super::steps::Step;
use super::tile::{CodedTile, Cursor, Headers, Sums};
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::ukernel::epilogue::{add_to_totals, scale, store};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::Simd;

/// A kind whose sums can be made elsewhere, and then ended some rows at a time.
pub trait Ending: Kind {
    /// Ends the sums of a whole pass, for the rows from `first`.
    ///
    /// # Safety
    /// The tile must be valid, and have these rows.
    unsafe fn end<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
        first: usize,
        sums: Sums<S, ROWS, STRIPS>,
    );
}

/// Floats, in the usual order.
pub struct Chains<K>(PhantomData<K>);

impl<K: Step> Kind for Chains<K> {
    type Step = K;
    const ROWS: usize = if K::HAS_HEADER { 4 } else { 6 };

    #[inline(always)]
    unsafe fn sum<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
    ) {
        let (mut cursor, zero) = (Cursor::<ROWS, STRIPS>::new(tile), simd.splat(0.0));
        let (mut headers, mut at) = ([[zero; 2]; STRIPS], 0);
        for block in pieces(0..tile.terms, BLOCK) {
            // Each block reads the tile anew. What the compiler kept from the last would crowd the registers.
            let (tile, mut sums) = (black_box(tile), [[zero; STRIPS]; ROWS]);
            // SAFETY: the caller promises a valid tile, whose terms and headers are each taken once, in order.
            unsafe {
                for terms in
                    pieces(block.clone(), if K::HAS_HEADER { tile.headers.block } else { BLOCK })
                {
                    if K::HAS_HEADER {
                        for (header, first) in headers.iter_mut().zip(tile.header_at) {
                            *header = tile.headers.load::<K, S>(simd, first + at);
                        }
                        at += tile.headers.width;
                    }
                    cursor.add::<K, S>(simd, &mut sums, &headers, terms.len());
                }
                let (place, adds) = (tile.place(0), tile.adds || block.start > 0);
                let mut totals =
                    add_to_totals::<f32, S, ROWS, STRIPS, 1>(simd, sums, None, adds, place);
                if block.end == tile.terms {
                    scale(simd, &mut totals, tile.scales, place);
                }
                store(simd, &totals, place);
            }
        }
    }
}

impl<K: Step> Ending for Chains<K> {
    #[inline(always)]
    unsafe fn end<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
        first: usize,
        sums: Sums<S, ROWS, STRIPS>,
    ) {
        let place = tile.place(first);
        // SAFETY: the caller promises these rows of a valid tile.
        unsafe {
            let mut totals =
                add_to_totals::<f32, S, ROWS, STRIPS, 1>(simd, sums, None, tile.adds, place);
            scale(simd, &mut totals, tile.scales, place);
            store(simd, &totals, place);
        }
    }
}

/// Integers, whose totals C holds as its bits. They wrap, so only the whole sum has to fit.
///
/// Zero points come off at the end: `Σ (a − y)(b − z) = Σ a·b − z Σ a − y Σ (b − z)`. So a prepared
/// row ends in `Σ a` for this pass, `−y`, and the row's scale.
pub struct Exact<K>(PhantomData<K>);

impl<K: Step> Kind for Exact<K> {
    type Step = K;
    const ROWS: usize = 6;
    const READS_BYTES: bool = true;
    const HEADER_BYTES: usize = 12;

    #[inline(always)]
    unsafe fn sum<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
    ) {
        const { assert!(K::MAX_TERMS == usize::MAX) };
        let zero = simd.splat(0.0);
        let mut sums = [[zero; STRIPS]; ROWS];
        // SAFETY: the caller promises a valid tile of this size.
        unsafe {
            Cursor::new(tile).add::<K, S>(simd, &mut sums, &[[zero; 2]; STRIPS], tile.terms);
            // The ending is a loop over memory. If it had the sums themselves, they would stay there throughout.
            let mut copy = [[zero; STRIPS]; ROWS];
            for (copy, &sum) in copy.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *copy = simd.pin(sum);
            }
            Self::end(simd, black_box(tile), 0, copy);
        }
    }
}

impl<K: Step> Ending for Exact<K> {
    #[inline(always)]
    unsafe fn end<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
        first: usize,
        mut sums: Sums<S, ROWS, STRIPS>,
    ) {
        let place = tile.place(first);
        // SAFETY: the caller promises these rows of a valid tile. Its headers are one row, so their indices are
        // the columns, and lanes beyond those are not read from the scales.
        unsafe {
            for (strip, &column) in tile.header_at[..STRIPS].iter().enumerate() {
                let zeros = tile.headers.zeros::<K, S>(simd, column);
                let column_sums = cast(simd.load(tile.headers.scales.add(column)));
                for (row, sums) in sums.iter_mut().enumerate() {
                    let (from, len) = place(row, strip);
                    macro_rules! header {
                        ($word:literal) => {
                            simd.splat_word(tile.row_header::<K>(first + row).add($word).read())
                        };
                    }
                    let earlier = match tile.adds {
                        true => cast(simd.load_first(from, len)),
                        false => simd.mul_words(header!(1), column_sums),
                    };
                    let own = simd.add_words(cast(sums[strip]), simd.mul_words(header!(0), zeros));
                    let total = simd.add_words(earlier, own);
                    let scales = match tile.column_scales {
                        None => {
                            sums[strip] = cast(total);
                            continue;
                        }
                        Some(&[scale]) => simd.splat(scale),
                        Some(scales) => simd.load_first(scales.as_ptr().add(column), len),
                    };
                    sums[strip] =
                        simd.mul(cast(simd.to_floats(total)), simd.mul(cast(header!(2)), scales));
                }
            }
            store(simd, &sums, place);
        }
    }
}

/// An exact sum for each block, which the scales of both factors make into a float.
///
/// A prepared row ends in the scale and the sum of each block. Nothing here rounds in a fused multiply-add, so
/// the portable path has the same bits.
pub struct Scaled<K>(PhantomData<K>);

impl<K: Step> Kind for Scaled<K> {
    type Step = K;
    const ROWS: usize = 4;
    const HEADER_BYTES: usize = 8 * BLOCK / 16;

    #[inline(always)]
    unsafe fn sum<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        tile: &CodedTile<'_>,
    ) {
        let (mut cursor, zero, place) =
            (Cursor::<ROWS, STRIPS>::new(tile), simd.splat(0.0), tile.place(0));
        // Copies, or each store would make the compiler read them again.
        let (headers @ Headers { block, .. }, header_at) = (*tile.headers, tile.header_at);
        let (row_headers, a_step, none) =
            (tile.row_header::<K>(0).cast::<[f32; 2]>(), tile.a_step, [[zero; STRIPS]; ROWS]);
        // SAFETY: the caller promises a valid tile, whose terms and headers are each taken once, in order.
        unsafe {
            let mut totals =
                add_to_totals::<f32, S, ROWS, STRIPS, 1>(simd, none, None, tile.adds, place);
            // They wait in memory, and leave the registers to the sums.
            let totals = black_box(&mut totals);
            for index in 0..tile.terms >> block.trailing_zeros() {
                let mut sums = Self::widened(simd, &mut cursor, block.min(K::MAX_TERMS));
                for _ in 1..block / K::MAX_TERMS {
                    let more = Self::widened(simd, &mut cursor, K::MAX_TERMS);
                    for (sum, &more) in sums.as_flattened_mut().iter_mut().zip(more.as_flattened())
                    {
                        *sum = cast(simd.add_words(cast(*sum), cast(more)));
                    }
                }
                for strip in 0..STRIPS {
                    let [scales, zeros] =
                        headers.load::<K, S>(simd, header_at[strip] + index * headers.width);
                    for row in 0..ROWS {
                        let header = row_headers.byte_add(row * a_step).add(index);
                        let (a_scale, a_sum) = (simd.splat((*header)[0]), simd.splat((*header)[1]));
                        // All of these are whole numbers below 2²⁴.
                        let exact = simd.mul_add(
                            zeros,
                            a_sum,
                            cast(simd.to_floats(cast(sums[row][strip]))),
                        );
                        let total = &mut totals[row][strip];
                        *total = simd.add(*total, simd.mul(exact, simd.mul(a_scale, scales)));
                    }
                }
            }
            scale(simd, totals, tile.scales, place);
            store(simd, totals, place);
        }
    }
}

impl<K: Step> Scaled<K> {
    /// The sums of the next terms, as whole words.
    ///
    /// # Safety
    /// As for [`Cursor::add`], with no more terms than the step allows.
    #[inline(always)]
    unsafe fn widened<S: Simd<f32>, const ROWS: usize, const STRIPS: usize>(
        simd: S,
        cursor: &mut Cursor<ROWS, STRIPS>,
        terms: usize,
    ) -> Sums<S, ROWS, STRIPS> {
        let zero = simd.splat(0.0);
        let mut sums = [[zero; STRIPS]; ROWS];
        // SAFETY: the caller promises the terms and the instructions.
        unsafe {
            cursor.add::<K, S>(simd, &mut sums, &[[zero; 2]; STRIPS], terms);
            for sum in sums.as_flattened_mut() {
                *sum = K::widen::<S>(*sum);
            }
        }
        sums
    }
}
