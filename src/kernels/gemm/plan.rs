//! How to compute a product. Nothing here depends on the threads, and only choices that leave the
//! order of summation alone depend on the caches or on addresses.

use super::axes::{A, B, C};
use super::orient::suits_dots;
use super::pieces::even_piece;
use super::product::{Product, Source};
use super::routines::{MAX_ROWS, MAX_STRIPS, Routines};
use super::{dots, portable, stream};
use crate::kernels::simd::{CACHE_LINE, Isa, is_skylake_server, level2_bytes};
use crate::tensor::Real;

/// How many terms a tile sums before it adds to C. Long runs hide the cost of starting and ending
/// a tile, and leave less room in the cache for B's columns.
const DEPTH_BYTES: usize = 4096;
const DOTS_DEPTH_BYTES: usize = 8192;
/// With few rows, B is read where it lies, this many of its rows side by side, or half as many if
/// memory alone sets the pace. Vectors shorter than a cache line take four times as many.
const STREAMED_DEPTH: usize = 128;
/// An operand larger than this is taken to come from main memory.
pub const UNCACHED_BYTES: usize = 16 << 20;
/// An operand larger than this is taken to come from beyond the core's own caches.
pub const LARGE_BYTES: usize = 512 << 10;
/// The same for a factor of a staged product, whose boxes each read only a part.
pub const FAR_BYTES: usize = 4 * LARGE_BYTES;
/// Up to this many tiles down, packing B costs more than it saves.
const UNPACKED_TILES: usize = 6;
/// The same for a B that is far away: tiles fetch it while they compute, and packing would only wait.
pub const STREAMED_TILES: usize = 16;
/// With few rows, a far B whose own rows are at most this many tiles apart is fastest read as if it
/// were packed. One that is beyond `FAR_BYTES` must be twice as dense.
const COMPACT_TILES: usize = 8;
/// Bounds the tables when the depth is small.
const MAX_WIDTH: usize = 4096;
/// How many rows of A are packed at a time: whole tiles and whole cache lines, for every tile.
pub const PACKED_ROWS: usize = 96;
/// An operand this small stays in the first-level cache, whatever its strides.
pub const SMALL_BYTES: usize = 32 << 10;
/// A larger piece of B leaves too little of that cache to A and C.
const PREFETCHED_B_BYTES: usize = SMALL_BYTES / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Tiles,
    Stream,
    Dots,
}

/// How a kernel gets at an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    InPlace,
    /// Through a dense copy of each block.
    Copied,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: Kernel,
    pub tile_rows: usize,
    pub tile_strips: usize,
    /// In columns.
    pub tile_width: usize,
    /// The most terms in one pass over a block.
    pub depth: usize,
    /// The most columns of B that are packed at once, and the most in a block. Both are whole tiles.
    pub width: usize,
    pub block_width: usize,
    pub a: Access,
    pub b: Access,
    pub c: Access,
    /// Whether to finish with a panel of B before the next, and not with rows of A.
    pub streams_b: bool,
    /// Whether each is too large to be waiting in the cache that it is read from.
    pub prefetches_a: bool,
    pub prefetches_b: bool,
    pub prefetches_c: bool,
}

/// The tile's width in vectors that wastes least on `strips`, and its rows.
#[inline]
pub fn tile_size<T: Real>(routines: &Routines<T>, strips: usize) -> (usize, usize) {
    if routines.isa == Isa::Portable {
        return (portable::COLUMNS / routines.lanes, portable::ROWS);
    }
    let widest = if routines.rows_by_strips[MAX_STRIPS - 1] > 0 { MAX_STRIPS } else { 2 };
    // A last tile one vector wide is slow, which shows when there are few.
    let chosen = if matches!(strips, 3 | 5 | 9) { 3 } else { strips.min(widest) };
    (chosen, routines.rows_by_strips[chosen - 1])
}

/// A narrower tile if that lets B be read in place, because its runs are whole tiles.
#[inline]
fn tile_for<T: Real>(
    Product { n, source, .. }: &Product<T>,
    routines: &Routines<T>,
) -> (usize, usize) {
    let (widest, run) = (tile_size(routines, routines.strips(n.len())), n.contiguous(B));
    if *source != Source::Strided || routines.isa == Isa::Portable || run == n.len() {
        return widest;
    }
    let fitting = (3..=widest.0).rev().find(|strips| run.is_multiple_of(strips * routines.lanes));
    fitting.map_or(widest, |strips| tile_size(routines, strips))
}

/// The elements from one row of B to the next, if they are few enough to stand in for packing.
#[inline]
fn compact_pitch<T: Real>(Product { n, k, .. }: &Product<T>, tile_width: usize) -> Option<usize> {
    let pitch = k.step(B)?.unsigned_abs().max(n.len());
    let is_far = k.len().saturating_mul(pitch) > FAR_BYTES / size_of::<T>();
    let tiles = if is_far { COMPACT_TILES / 2 } else { COMPACT_TILES };
    (pitch <= tiles * tile_width).then_some(pitch)
}

impl Plan {
    /// Tiles over operands that are all read where they lie, with so many bytes of B at hand and of
    /// C in all.
    pub fn in_place<T: Real>(
        routines: &Routines<T>,
        columns: usize,
        [b_bytes, c_bytes]: [usize; 2],
    ) -> Self {
        let (tile_strips, tile_rows) = tile_size(routines, routines.strips(columns));
        Self {
            kernel: Kernel::Tiles,
            tile_rows,
            tile_strips,
            tile_width: tile_strips * routines.lanes,
            depth: usize::MAX,
            width: columns,
            block_width: columns,
            a: Access::InPlace,
            b: Access::InPlace,
            c: Access::InPlace,
            streams_b: false,
            prefetches_a: false,
            prefetches_b: b_bytes > PREFETCHED_B_BYTES,
            prefetches_c: c_bytes > LARGE_BYTES,
        }
    }

    #[inline]
    pub fn new<T: Real>(product: &Product<T>, routines: &Routines<T>) -> Self {
        let Product { m, n, k, .. } = product;
        let (lanes, size) = (routines.lanes, size_of::<T>());
        let terms = k.len().div_ceil(product.parts);
        let bytes = |one: usize, other: usize| one.saturating_mul(other).saturating_mul(size);
        let (a_bytes, b_bytes) = (bytes(m.len(), terms), bytes(terms, n.len()));
        let access = |in_place| if in_place { Access::InPlace } else { Access::Copied };
        let in_whole_runs = |operand, run: usize| {
            let contiguous = n.contiguous(operand);
            contiguous == n.len() || contiguous.is_multiple_of(run)
        };
        // The rest of the cache is for A and C passing through, and for a sibling hyperthread.
        let room_for_b = level2_bytes() / 2;
        let strided = product.source == Source::Strided;
        if strided
            && !product.sums_in_order
            && k.step(A) == Some(1)
            && suits_dots(routines, product.unit(), n.len(), terms)
        {
            return Self {
                kernel: Kernel::Dots,
                tile_rows: dots::ROWS,
                tile_strips: 1,
                tile_width: lanes,
                depth: even_piece(terms, DOTS_DEPTH_BYTES / size, lanes),
                width: lanes,
                block_width: lanes,
                a: Access::InPlace,
                b: access(k.step(B) == Some(1)),
                c: access(in_whole_runs(C, lanes)),
                streams_b: false,
                prefetches_a: false,
                prefetches_b: false,
                prefetches_c: false,
            };
        }

        let a_is_far =
            product.is_far[A] || a_bytes.saturating_mul(product.batch.len()) > LARGE_BYTES;
        let b_is_far = product.is_far[B] || b_bytes > LARGE_BYTES;
        let (tile_strips, tile_rows) = tile_for(product, routines);
        let tile_width = tile_strips * lanes;
        let portable = routines.isa == Isa::Portable;
        let b_is_readable = strided
            && product.complex.is_none()
            && k.step(B).is_some()
            && in_whole_runs(B, tile_width);
        let spreads_over_sets =
            |step: isize| !(step.unsigned_abs().wrapping_mul(size)).is_multiple_of(4 * CACHE_LINE);
        // Tiles of short vectors read about a line of each row of B. That streams slowly, and more so
        // if the rows share their cache sets.
        let has_short_vectors = lanes * size < CACHE_LINE;
        let collides = has_short_vectors && !k.step(B).is_some_and(spreads_over_sets);
        let (streamed_tiles, streamed_depth) = match () {
            () if collides => (STREAMED_TILES / 4, 4 * STREAMED_DEPTH),
            () if has_short_vectors => (STREAMED_TILES / 2, 4 * STREAMED_DEPTH),
            () => (STREAMED_TILES, STREAMED_DEPTH),
        };
        let few_rows =
            m.len() <= if b_is_far { streamed_tiles } else { UNPACKED_TILES } * tile_rows;
        let is_wide = n.len() > 4 * tile_width;
        let is_worth_streaming = is_wide || has_short_vectors && n.len() > tile_width;
        let packing_would_wait = b_is_readable && few_rows && !portable && b_is_far;
        let b_pitch = packing_would_wait.then(|| compact_pitch(product, tile_width)).flatten();
        let streams_b = packing_would_wait && b_pitch.is_none() && is_worth_streaming;
        let a_is_readable = match portable {
            true => m.step(A).is_some() && k.step(A).is_some(),
            false => {
                k.contiguous(A) >= terms.min(CACHE_LINE / size)
                    // Windows that overlap share their lines.
                    || k.contiguous(A) > m.even_run(A).0.unsigned_abs().max(1)
                    || a_bytes <= SMALL_BYTES
                    || a_bytes <= LARGE_BYTES
                        && m.step(A) == Some(1)
                        && k.step(A).is_some_and(spreads_over_sets)
            }
        };
        let depth = match () {
            () if streams_b && m.len() <= 2 * MAX_ROWS => streamed_depth / 2,
            () if streams_b => streamed_depth,
            // Packed A is read once for each width of B, so that matters more than long runs.
            () if !a_is_readable => DEPTH_BYTES / 2 / size,
            // A narrow B leaves room for longer runs through A.
            () if n.len() <= tile_width => 2 * DEPTH_BYTES / size / tile_strips.min(MAX_STRIPS),
            // Each row of tiles reads the whole pass of a compact B.
            () => b_pitch.map_or(DEPTH_BYTES, |pitch| DEPTH_BYTES.min(LARGE_BYTES / pitch)) / size,
        };
        // Where B's adjacent terms are the second axis, a pass takes whole vectors of them.
        let square = k
            .iter()
            .nth(1)
            .filter(|second| strided && second.strides[B] == 1)
            .and(k.iter().next())
            .map(|first| first.len.saturating_mul(lanes));
        let depth = match square.filter(|square| (1..terms.min(2 * depth)).contains(square)) {
            Some(square) => (depth / square).max(1) * square,
            None => even_piece(terms, depth, 2),
        };
        let width = if streams_b { MAX_WIDTH } else { room_for_b / (depth.max(1) * size) };

        let width = (width.min(MAX_WIDTH) / tile_width).max(1) * tile_width;

        let b_step = k.step(B).unwrap_or(0).unsigned_abs().saturating_mul(size);
        let b_is_aligned = (product.b.addr() | b_step).is_multiple_of(CACHE_LINE);
        let b_stays_near = b_bytes <= SMALL_BYTES || b_step <= tile_width * size;
        let c_is_writable = match portable {
            true => n.step(C) == Some(1) && m.step(C).is_some_and(|step| step > 0),
            false => in_whole_runs(C, lanes),
        };
        let hardware_keeps_up = is_skylake_server() && n.len() >= MAX_STRIPS * lanes;
        let plan = Self {
            kernel: Kernel::Tiles,
            tile_rows,
            tile_strips,
            tile_width,
            depth,
            width,
            // A wide block packs A, or fetches it from memory, once for several widths of B.
            block_width: if a_is_readable && a_bytes <= UNCACHED_BYTES || !c_is_writable {
                width
            } else {
                MAX_WIDTH.max(width) / width * width
            },
            a: access(a_is_readable),
            b: access(
                !strided
                    || streams_b
                    || b_pitch.is_some()
                    || b_is_readable && (few_rows && !b_is_far || b_stays_near && b_is_aligned),
            ),
            c: access(c_is_writable),
            streams_b,
            prefetches_a: a_is_readable && !streams_b && a_is_far && !hardware_keeps_up,
            prefetches_b: bytes(depth, width.min(n.len())) > PREFETCHED_B_BYTES,
            prefetches_c: c_is_writable && bytes(product.outputs(), 1) > LARGE_BYTES,
        };
        let is_memory_bound = is_wide && m.len() <= MAX_ROWS && b_bytes > UNCACHED_BYTES;
        if !(streams_b && is_memory_bound && in_whole_runs(B, stream::STRIPS * lanes)) {
            return plan;
        }
        let depth = if collides && m.len() <= MAX_ROWS / 2 { stream::WAYS } else { stream::DEPTH };
        Self {
            kernel: Kernel::Stream,
            tile_rows: MAX_ROWS,
            tile_strips: stream::STRIPS,
            tile_width: stream::STRIPS * lanes,
            depth: even_piece(terms, depth, depth),
            ..plan
        }
    }
}
