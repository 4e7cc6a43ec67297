//! The route of most products. C is cut into blocks, and the sum into passes. For each pass over a
//! block, a piece of B stays in the cache while tiles go down the rows of A.

use super::Why;
use super::machine::{Machine, TileSize};
use super::orient::suits_dots;
use super::tiles::{Kernel, Tiles};
use crate::kernels::axes::{A, Axis, B, C};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{DOTS_ROWS, MAX_ROWS, MAX_STRIPS};
use crate::kernels::pieces::even_piece;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::blocked::*;
use crate::kernels::tuning::{FAR_BYTES, LEVEL1_BYTES, UNCACHED_BYTES, VERY_FAR_BYTES, prefetch};

/// How the kernel gets at A or C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    InPlace,
    /// Through a dense copy of each block.
    Packed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessB {
    /// Each thread packs the columns that it will multiply, into its own buffer.
    Packed,
    Prepacked,
    InPlace,
    /// In place, with rows so many elements apart: few enough to stand in for packing.
    Compact(usize),
    /// In place and a panel at a time, while tiles prefetch the next.
    Streamed,
}

#[derive(Clone, Copy)]
pub struct Blocked {
    pub tiles: Tiles,
    /// The most terms in one pass over a block.
    pub depth: usize,
    /// The most columns of B that are packed at once, and the most in a block. Both are whole tiles.
    pub width: usize,
    pub block_width: usize,
    pub a: Access,
    pub b: AccessB,
    pub c: Access,
    /// For A, B and C.
    pub why: [Why; 3],
}

/// Makes a complex product a real one, with the parts of its elements as axes. Only A has both
/// parts of a term; packing makes B's.
#[inline]
pub fn spell_out(product: &mut Product) {
    if product.is_complex() {
        product.n.push_fastest(Axis { len: 2, strides: [0, 1, 1, 1] });
        if product.k.len() > 0 {
            product.k.push_fastest(Axis { len: 2, strides: [1, 0, 0, 0] });
        }
    }
}

impl Blocked {
    #[inline]
    pub fn new(product: &Product, machine: &Machine) -> Self {
        let terms = product.k.len().div_ceil(product.parts);
        let rules = Rules { product, machine, terms, tile: tile(product, machine) };
        if product.packed_b.is_none()
            && !product.sums_in_order
            && product.k.step(A) == Some(1)
            && suits_dots(machine, product.unit, product.n.len(), terms)
        {
            return rules.dots();
        }
        let tiles = rules.tiles();
        if rules.suits_axpy(tiles.b) { rules.axpy(tiles) } else { tiles }
    }
}

/// A narrower tile than the best if that lets B be read in place, because its runs are whole tiles.
fn tile(Product { n, packed_b, .. }: &Product, machine: &Machine) -> TileSize {
    let (best, run) = (machine.tile_for(n.len()), n.contiguous(B));
    if packed_b.is_some() || machine.is_portable() || run == n.len() {
        return best;
    }
    let mut widths = (3..=best.strips).rev().map(|strips| strips * machine.lanes);
    widths.find(|&width| run.is_multiple_of(width)).map_or(best, |width| machine.tile_for(width))
}

/// Each method is one decision, or a fact that several share.
struct Rules<'a> {
    product: &'a Product,
    machine: &'a Machine,
    /// In one part of the sum.
    terms: usize,
    tile: TileSize,
}

impl Rules<'_> {
    fn tiles(&self) -> Blocked {
        let Self { product, machine, tile, .. } = *self;
        let ((a, why_a), (b, why_b), (c, why_c)) =
            (self.access_a(), self.access_b(), self.access_c());
        let (depth, is_streamed) = (self.depth(a, b), b == AccessB::Streamed);
        let fitting = self.reals(machine.level2_bytes / LEVEL2_OVER_B) / depth.max(1);
        let width = if is_streamed { MAX_WIDTH } else { fitting.min(MAX_WIDTH) };
        let width = (width / tile.width).max(1) * tile.width;
        // A wide block packs A, or fetches it from memory, once for several widths of B.
        let is_wide =
            c == Access::InPlace && (a == Access::Packed || self.a_bytes() > UNCACHED_BYTES);
        let block_width = if is_wide { MAX_WIDTH.max(width) / width * width } else { width };

        let a_is_far =
            product.is_far[A] || self.a_bytes().saturating_mul(product.batch.len()) > FAR_BYTES;
        let hardware_keeps_up =
            machine.is_skylake_server && product.n.len() >= MAX_STRIPS * machine.lanes;
        let tiles = Tiles {
            kernel: Kernel::Tile,
            size: tile,
            goes_by_panels: is_streamed,
            prefetches_a: a == Access::InPlace && !is_streamed && a_is_far && !hardware_keeps_up,
            prefetches_b: self.bytes(depth, width.min(product.n.len())) > prefetch::B_BYTES,
            prefetches_c: c == Access::InPlace && self.bytes(product.outputs(), 1) > FAR_BYTES,
        };
        Blocked { tiles, depth, width, block_width, a, b, c, why: [why_a, why_b, why_c] }
    }

    fn dots(&self) -> Blocked {
        let (lanes, is_adjacent) = (self.machine.lanes, self.product.k.step(B) == Some(1));
        let (b, why_b) = match is_adjacent {
            true => (AccessB::InPlace, "its terms are adjacent"),
            false => (AccessB::Packed, "its terms are not adjacent"),
        };
        let ((c, why_c), size) = (self.access_c_by_vectors(), self.machine.tile(DOTS_ROWS, 1));
        Blocked {
            tiles: Tiles { kernel: Kernel::Dots, size, ..Tiles::default() },
            depth: even_piece(self.terms, self.reals(DOTS_DEPTH_BYTES), lanes),
            width: lanes,
            block_width: lanes,
            a: Access::InPlace,
            b,
            c,
            why: ["its terms are adjacent", why_b, why_c],
        }
    }

    fn suits_axpy(&self, b: AccessB) -> bool {
        let Product { m, n, .. } = self.product;
        b == AccessB::Streamed
            && m.len() <= MAX_ROWS
            && self.b_is_wide()
            && self.b_bytes() > UNCACHED_BYTES
            && n.is_in_runs_of(B, AXPY_STRIPS * self.machine.lanes)
    }

    fn axpy(&self, blocked: Blocked) -> Blocked {
        let is_short = self.b_collides() && self.product.m.len() <= AXPY_FEW_ROWS;
        let depth = if is_short { AXPY_DEPTH_IF_COLLIDING } else { AXPY_DEPTH };
        let size = self.machine.tile(MAX_ROWS, AXPY_STRIPS);
        let tiles = Tiles { kernel: Kernel::Axpy, size, ..blocked.tiles };
        Blocked { tiles, depth: even_piece(self.terms, depth, depth), ..blocked }
    }

    fn access_a(&self) -> (Access, Why) {
        let (Product { m, k, .. }, bytes) = (self.product, self.a_bytes());
        if self.machine.is_portable() {
            portable_access(m.step(A).is_some() && k.step(A).is_some())
        } else if k.contiguous(A) >= self.terms.min(self.reals(CACHE_LINE)) {
            (Access::InPlace, "its terms are adjacent")
        } else if k.contiguous(A) > m.even_run(A).0.unsigned_abs().max(1) {
            (Access::InPlace, "its rows overlap, and share their cache lines")
        } else if bytes <= LEVEL1_BYTES {
            (Access::InPlace, "it fits the first-level cache")
        } else if bytes <= FAR_BYTES && m.step(A) == Some(1) && self.spreads_over_sets(A) {
            (Access::InPlace, "it fits the second-level cache, and its rows are adjacent")
        } else {
            (Access::Packed, "its terms are not adjacent")
        }
    }

    fn access_b(&self) -> (AccessB, Why) {
        let Self { product: product @ Product { m, n, k, .. }, machine, tile, .. } = *self;
        if product.packed_b.is_some() {
            return (AccessB::Prepacked, "the caller packed it");
        }
        if product.is_complex() {
            return (AccessB::Packed, "complex elements are expanded on the way");
        }
        let Some(step) = k.step(B).filter(|_| n.is_in_runs_of(B, tile.width)) else {
            return (AccessB::Packed, "its columns are not adjacent, or its terms are uneven");
        };
        let is_far = product.is_far[B] || self.b_bytes() > FAR_BYTES;
        let has_few_rows = m.len() <= self.unpacked_tiles(is_far) * tile.rows;
        if has_few_rows && !is_far {
            return (AccessB::InPlace, "too few rows use it to repay packing");
        }
        if has_few_rows && !machine.is_portable() {
            let pitch = step.unsigned_abs().max(n.len());
            let is_very_far = self.bytes(k.len(), pitch) > VERY_FAR_BYTES;
            if pitch <= (COMPACT_TILES >> u8::from(is_very_far)) * tile.width {
                return (AccessB::Compact(pitch), "few rows use it, and it is dense enough");
            }
            if self.b_is_wide() || self.has_narrow_vectors() && n.len() > tile.width {
                return (AccessB::Streamed, "few rows use it, and it outgrows the cache");
            }
        }
        let is_near = self.b_bytes() <= LEVEL1_BYTES || step.unsigned_abs() <= tile.width;
        let is_aligned = self.bytes(step.unsigned_abs(), 1).is_multiple_of(CACHE_LINE);
        if is_near && is_aligned && product.b_starts_a_line() {
            return (AccessB::InPlace, "it is small or narrow, and its rows start on cache lines");
        }
        let why = if has_few_rows { "its rows are far apart" } else { "many rows reuse it" };
        (AccessB::Packed, why)
    }

    fn access_c(&self) -> (Access, Why) {
        let Product { m, n, .. } = self.product;
        match self.machine.is_portable() {
            true => portable_access(n.step(C) == Some(1) && m.step(C).is_some_and(|step| step > 0)),
            false => self.access_c_by_vectors(),
        }
    }

    fn access_c_by_vectors(&self) -> (Access, Why) {
        match self.product.n.is_in_runs_of(C, self.machine.lanes) {
            true => (Access::InPlace, "its columns are adjacent"),
            false => (Access::Packed, "its columns are not adjacent"),
        }
    }

    fn depth(&self, a: Access, b: AccessB) -> usize {
        let Self { product: Product { m, n, k, packed_b, .. }, tile, terms, .. } = *self;
        let streamed =
            if self.has_narrow_vectors() { STREAMED_DEPTH_IF_NARROW } else { STREAMED_DEPTH };
        let most = match b {
            AccessB::Streamed if m.len() <= MEMORY_BOUND_ROWS => streamed / 2,
            AccessB::Streamed => streamed,
            _ if a == Access::Packed => self.reals(PACKED_A_DEPTH_BYTES),
            _ if n.len() <= tile.width => {
                self.reals(NARROW_DEPTH_BYTES) / tile.strips.min(MAX_STRIPS)
            }
            // Each row of tiles reads the whole pass.
            AccessB::Compact(pitch) => self.reals(DEPTH_BYTES.min(FAR_BYTES / pitch)),
            AccessB::Packed | AccessB::Prepacked | AccessB::InPlace => self.reals(DEPTH_BYTES),
        };
        // Where B's adjacent terms are the second axis, a pass takes whole vectors of them.
        let second = k.iter().nth(1).filter(|it| packed_b.is_none() && it.strides[B] == 1);
        let square =
            second.and(k.iter().next()).map(|it| it.len.saturating_mul(self.machine.lanes));
        match square.filter(|square| (1..terms.min(2 * most)).contains(square)) {
            Some(square) => (most / square).max(1) * square,
            None => even_piece(terms, most, 2),
        }
    }

    /// How many tiles down count as few.
    fn unpacked_tiles(&self, b_is_far: bool) -> usize {
        match () {
            () if !b_is_far => UNPACKED_TILES,
            () if self.b_collides() => STREAMED_TILES_IF_COLLIDING,
            () if self.has_narrow_vectors() => STREAMED_TILES_IF_NARROW,
            () => STREAMED_TILES,
        }
    }

    fn b_is_wide(&self) -> bool {
        self.product.n.len() > WIDE_TILES * self.tile.width
    }

    fn b_collides(&self) -> bool {
        self.has_narrow_vectors() && !self.spreads_over_sets(B)
    }

    fn has_narrow_vectors(&self) -> bool {
        self.machine.lanes < self.reals(CACHE_LINE)
    }

    fn spreads_over_sets(&self, operand: usize) -> bool {
        let spreads =
            |step: isize| !step.unsigned_abs().is_multiple_of(self.reals(COLLIDING_BYTES));
        self.product.k.step(operand).is_some_and(spreads)
    }

    fn a_bytes(&self) -> usize {
        self.bytes(self.product.m.len(), self.terms)
    }

    fn b_bytes(&self) -> usize {
        self.bytes(self.terms, self.product.n.len())
    }

    fn bytes(&self, rows: usize, columns: usize) -> usize {
        rows.saturating_mul(columns).saturating_mul(self.product.real_bytes)
    }

    fn reals(&self, bytes: usize) -> usize {
        bytes >> self.product.real_bytes.trailing_zeros()
    }
}

fn portable_access(is_even: bool) -> (Access, Why) {
    match is_even {
        true => (Access::InPlace, "its strides suit the portable kernel"),
        false => (Access::Packed, "its strides do not suit the portable kernel"),
    }
}
