//! The route of most products. C is cut into blocks, and the sum into passes. For each pass over a
//! block, a piece of B stays in the cache while tiles go down the rows of A.

use super::Why;
use super::machine::{Machine, TileSize};
use super::tiles::Tiles;
use crate::kernels::axes::{A, B, C};
use crate::kernels::gemm::order::{BLOCK, FAN};
use crate::kernels::gemm::pack::Code;
use crate::kernels::gemm::product::{Level, Product, Scales};
use crate::kernels::gemm::ukernel::MAX_STRIPS;
use crate::kernels::pieces::even_piece;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::blocked::*;
use crate::kernels::tuning::{
    FAR_BYTES, LEVEL1_BYTES, UNCACHED_BYTES, VERY_FAR_BYTES, coded, prefetch,
};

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
    /// Its own kernel reads it, with a prepared copy of some rows of A.
    Coded,
}

#[derive(Clone, Copy)]
pub struct Blocked {
    pub tiles: Tiles,
    /// The most terms in one pass, which is whole blocks of them unless it is the last.
    pub depth: usize,
    /// The most columns of B that are packed at once, and the most in a block. Both are whole tiles.
    pub width: usize,
    pub block_width: usize,
    pub a: Access,
    pub b: AccessB,
    pub c: Access,
    /// Whether it sums only the upper half of C, and mirrors that.
    pub is_mirrored: bool,
    /// Whether A is narrow, and is widened a tile of rows at a time in place of being packed.
    pub widens_rows: bool,
    /// Whether a packed A has its terms adjacent, and not its rows.
    pub packs_terms: bool,
    /// Whether A is far, and is read in place although only its rows are adjacent.
    pub reads_across: bool,
    /// For A, B and C.
    pub why: [Why; 3],
}

impl Blocked {
    /// Whether each claim of some columns pays much for reading A again.
    #[inline]
    pub fn has_costly_a(&self) -> bool {
        self.a == Access::Packed || self.reads_across
    }

    /// The columns must count real numbers.
    #[inline]
    pub fn new(product: &Product, machine: &Machine) -> Self {
        let mut tile = tile(product, machine);
        tile.rows /= product.unit as usize;
        let rules = Rules { product, machine, terms: product.k.len(), tile };
        let is_few = |code: &Code| product.m.len() <= coded::few_rows(code.cells.bits);
        let code = product.code.filter(|code| !code.is_decodable || is_few(code));
        code.map_or_else(|| rules.with_tall_tiles_if_streamed().tiles(), |code| rules.coded(code))
    }
}

/// A narrower tile than the best if that lets B be read in place, because its runs are whole tiles.
fn tile(Product { n, packed_b, .. }: &Product, machine: &Machine) -> TileSize {
    if let Some(format) = packed_b {
        // These may be only some of the columns that it was packed for.
        return machine.tile_for(format.width());
    }
    let (best, run) = (machine.tile_for(n.len()), n.contiguous(B));
    if run == n.len() {
        return best;
    }
    let mut widths = (3..=best.strips).rev().map(|strips| strips * machine.lanes);
    widths.find(|&width| run.is_multiple_of(width)).map_or(best, |width| machine.tile_for(width))
}

/// Each method is one decision, or a fact that several share.
#[derive(Clone, Copy)]
struct Rules<'a> {
    product: &'a Product,
    machine: &'a Machine,
    terms: usize,
    tile: TileSize,
}

impl Rules<'_> {
    /// Each tile down a streamed panel reads it from afar again, so fewer and narrower ones are quicker. That is
    /// known only for long panels, which a staged box lacks.
    fn with_tall_tiles_if_streamed(self) -> Self {
        let Self { product: Product { m, unit, level, .. }, machine, tile, .. } = self;
        if *level == Level::Box || tile.strips < MAX_STRIPS || m.len() > STREAMED_TILES * tile.rows
        {
            return self;
        }
        let mut tall = machine.tile_for((MAX_STRIPS - 1) * machine.lanes);
        tall.rows /= *unit as usize;
        let tall = Self { tile: tall, ..self };
        let is_better = m.len().div_ceil(tall.tile.rows) < m.len().div_ceil(tile.rows)
            && [&self, &tall].iter().all(|it| it.access_b().0 == AccessB::Streamed);
        if is_better { tall } else { self }
    }

    fn tiles(&self) -> Blocked {
        let Self { product, machine, tile, .. } = *self;
        let ((a, why_a), (b, why_b), (c, why_c)) =
            (self.access_a(), self.access_b(), self.access_c());
        let is_streamed = b == AccessB::Streamed || self.streams_panels();
        let depth = self.depth(a, b);
        let fitting = self.reals(machine.level2_bytes / LEVEL2_OVER_B) / depth.max(1);
        let width = if is_streamed { MAX_WIDTH } else { fitting.min(MAX_WIDTH) };
        let width = (width / tile.width).max(1) * tile.width;
        // A wide block packs A, or fetches it from memory, once for several widths of B.
        let is_wide = c == Access::InPlace
            && (a == Access::Packed || self.a_bytes() > UNCACHED_BYTES || self.is_shallow(b));
        let block_width = if is_wide { MAX_WIDTH.max(width) / width * width } else { width };

        let a_is_far =
            product.is_far[A] || self.a_bytes().saturating_mul(product.batch.len()) > FAR_BYTES;
        let hardware_keeps_up =
            machine.is_skylake_server && product.n.len() >= MAX_STRIPS * machine.lanes;
        // The hardware has time to fetch long rows that several narrow tiles use, and ours would crowd the present ones out.
        let has_long_rows = !self.machine.is_wide()
            && self.bytes(product.k.adjacent(A, product.unit).min(depth), product.unit as usize)
                >= LONG_ROW_BYTES
            && product.n.len() >= WIDE_TILES * tile.width;
        let tiles = Tiles {
            size: tile,
            goes_by_panels: is_streamed,
            spreads_over: if b == AccessB::Prepacked {
                prefetch::TILES_TO_SPREAD_PANELS_OVER
            } else {
                prefetch::TILES_TO_SPREAD_OVER
            },
            // A row that starts within a line shares that with the panel before, so it is its end that is missing.
            skew: match b == AccessB::Streamed && self.b_bytes() > UNCACHED_BYTES {
                true => self.reals(CACHE_LINE) as isize - 1,
                false => 0,
            },
            prefetches_a: a == Access::InPlace
                && !is_streamed
                && a_is_far
                && !hardware_keeps_up
                && !has_long_rows,
            prefetches_b: self.bytes(depth, width.min(product.n.len())) > prefetch::B_BYTES,
            prefetches_c: c == Access::InPlace
                && machine.prefetches_output(self.bytes(product.outputs(), 1)),
        };
        let is_plain =
            c == Access::InPlace && !product.reads_c && !product.finishes && !is_streamed;
        let is_mirrored = product.is_gram
            && is_plain
            && product.n.step(C) == Some(1)
            && self.terms.min(product.m.len()) >= MIN_MIRRORED;
        Blocked {
            is_mirrored,
            widens_rows: self.widens_rows(b),
            packs_terms: self.transposes_a(),
            reads_across: self.reads_across(),
            tiles,
            depth,
            width,
            block_width,
            a,
            b,
            c,
            why: [why_a, why_b, why_c],
        }
    }

    /// Prepared rows of A stay in the cache, and each panel is used once for all of them.
    #[inline(never)]
    fn coded(&self, code: &Code) -> Blocked {
        let Self { product: product @ Product { m, k, .. }, machine, terms, .. } = *self;
        let (size, (c, why_c)) = (machine.tile(code.tile[0], code.tile[1]), self.access_c());
        let is_in_place =
            k.step(A).is_some_and(|step| step == 1 || code.reads_bytes) && !product.is_narrow[A];
        let a = if is_in_place { Access::InPlace } else { Access::Packed };
        let a_bytes = m.len().min(coded::MAX_ROWS) * code.row_bytes(BLOCK);
        let b_bytes = usize::from(m.len() > size.rows) * size.width * BLOCK * code.cells.bits / 8;
        let blocks = machine.level2_bytes / coded::LEVEL2_OVER_PASS / (a_bytes + 2 * b_bytes);
        Blocked {
            tiles: Tiles { size, ..Tiles::default() },
            depth: even_piece(terms, blocks.clamp(1, FAN) * BLOCK, BLOCK),
            width: (coded::FINISHED_OUTPUTS / m.len().min(coded::MAX_ROWS))
                .min(MAX_WIDTH)
                .next_multiple_of(size.width),
            block_width: MAX_WIDTH.next_multiple_of(size.width),
            a,
            b: AccessB::Coded,
            c,
            is_mirrored: false,
            widens_rows: false,
            packs_terms: false,
            reads_across: false,
            why: ["it is then prepared for the kernel", code.name, why_c],
        }
    }

    fn access_a(&self) -> (Access, Why) {
        let (&Product { ref m, ref k, unit, .. }, bytes) = (self.product, self.a_bytes());
        let run = k.adjacent(A, unit);
        if self.product.is_narrow[A] {
            (Access::Packed, "it is widened")
        } else if self.reads_across() {
            (Access::InPlace, "its rows are adjacent, and too few columns use it to repay packing")
        } else if run >= self.terms.min(CACHE_LINE / self.product.element_bytes()) {
            (Access::InPlace, "its terms are adjacent")
        } else if run > (m.even_run(A).0 / unit).unsigned_abs().max(1) {
            (Access::InPlace, "its rows overlap, and share their cache lines")
        } else if bytes <= LEVEL1_BYTES {
            (Access::InPlace, "it fits the first-level cache")
        } else if bytes <= FAR_BYTES
            && m.step(A) == Some(unit)
            && self.spreads_over_sets(A)
            && !self.transposes_a()
        {
            (Access::InPlace, "it fits the second-level cache, and its rows are adjacent")
        } else {
            (Access::Packed, "its terms are not adjacent")
        }
    }

    fn access_b(&self) -> (AccessB, Why) {
        let Self { product: product @ Product { m, n, k, .. }, tile, .. } = *self;
        if product.code.is_some() || product.is_narrow[B] {
            return (AccessB::Packed, "it is widened");
        }
        if product.packed_b.is_some() {
            return (AccessB::Prepacked, "the caller packed it");
        }
        let Some(step) = k.step(B).filter(|_| n.is_in_runs_of(B, tile.width)) else {
            return (AccessB::Packed, "its columns are not adjacent, or its terms are uneven");
        };
        let is_far = product.is_far[B] || self.b_bytes() > FAR_BYTES;
        let has_few_rows = m.len() <= self.unpacked_tiles(is_far) * tile.rows;
        if has_few_rows && !is_far {
            return (AccessB::InPlace, "too few rows use it to repay packing");
        }
        if has_few_rows {
            let pitch = step.unsigned_abs().max(n.len());
            let is_very_far = self.bytes(k.len(), pitch) > VERY_FAR_BYTES;
            if pitch <= (COMPACT_TILES >> u8::from(is_very_far)) * tile.width {
                return (AccessB::Compact(pitch), "few rows use it, and it is dense enough");
            }
            if self.b_is_wide() || !self.machine.is_wide() && n.len() > tile.width {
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
        let Product { n, reads_c, scales, .. } = self.product;
        if !n.is_in_runs_of(C, self.machine.lanes) {
            (Access::Packed, "its columns are not adjacent")
        } else if *reads_c && self.terms > BLOCK {
            (Access::Packed, "β needs it until the sum has ended")
        } else if *scales == Scales::Complex {
            (Access::Packed, "α or β is complex")
        } else {
            (Access::InPlace, "its columns are adjacent")
        }
    }

    fn depth(&self, a: Access, b: AccessB) -> usize {
        let Self { product: Product { m, n, k, packed_b, unit, .. }, tile, terms, .. } = *self;
        let most = match b {
            AccessB::Prepacked if self.streams_panels() => {
                let room = self.reals(self.machine.level2_bytes / LEVEL2_OVER_B);
                (room / (m.len() + 2 * tile.width)).max(self.reals(DEPTH_BYTES))
            }
            AccessB::Streamed if m.len() <= MEMORY_BOUND_ROWS || self.machine.is_wide() => BLOCK,
            AccessB::Streamed => STREAMED_DEPTH_IF_NARROW,
            _ if self.is_shallow(b) || self.reads_across() => BLOCK,
            _ if a == Access::Packed && !self.widens_rows(b) => self.reals(PACKED_A_DEPTH_BYTES),
            _ if n.len() <= tile.width => {
                self.reals(NARROW_DEPTH_BYTES) / tile.strips.min(MAX_STRIPS)
            }
            // Each row of tiles reads the whole pass.
            AccessB::Compact(pitch) => self.reals(DEPTH_BYTES.min(FAR_BYTES / pitch)),
            AccessB::Packed | AccessB::Prepacked | AccessB::InPlace | AccessB::Coded => {
                self.reals(DEPTH_BYTES)
            }
        };
        let most = (most / BLOCK).max(1) * BLOCK;
        // Where B's adjacent terms are the second axis, a pass takes whole vectors of them.
        let second = k.iter().nth(1).filter(|it| packed_b.is_none() && it.strides[B] == *unit);
        let square =
            second.and(k.iter().next()).map(|it| it.len.saturating_mul(self.machine.lanes));
        let is_whole = |depth: &usize| square.is_some_and(|square| depth.is_multiple_of(square));
        let whole = (BLOCK..=most)
            .rev()
            .step_by(BLOCK)
            .chain((most..terms.min(2 * most)).step_by(BLOCK))
            .find(is_whole);
        whole.filter(|_| terms > most).unwrap_or_else(|| even_piece(terms, most, BLOCK))
    }

    fn has_adjacent_rows(&self) -> bool {
        self.product.m.adjacent(A, self.product.unit) >= CACHE_LINE / self.product.element_bytes()
    }

    /// Whether A's rows are adjacent, and enough columns use it to repay packing it with its terms adjacent.
    fn transposes_a(&self) -> bool {
        self.product.n.len() >= TRANSPOSING_TILES * self.tile.width && self.has_adjacent_rows()
    }

    /// With fewer columns, packing a far A would mostly wait for memory, which tiles can do while they compute.
    /// Each term then takes a line of A beside those of B, which only wide tiles have time for.
    fn reads_across(&self) -> bool {
        let Product { k, is_narrow, .. } = self.product;
        let step = || self.bytes(k.even_run(A).0.unsigned_abs(), 1);
        self.terms >= MIN_TERMS_ACROSS
            && self.machine.is_wide()
            && !is_narrow[A]
            && self.a_bytes() > FAR_BYTES
            && step() >= CACHE_LINE
            && !step().is_multiple_of(COLLIDING_BYTES_IN_LEVEL2)
            && self.has_adjacent_rows()
            && !self.transposes_a()
    }

    /// Whether packing B takes so much of the time that it should read long runs of few terms.
    fn is_shallow(&self, b: AccessB) -> bool {
        let Product { m, n, .. } = self.product;
        let has_runs = n.contiguous(B) >= self.reals(SHALLOW_RUN_BYTES);
        b == AccessB::Packed && m.len() <= SHALLOW_ROWS && self.b_bytes() > FAR_BYTES && has_runs
    }

    /// How many tiles down count as few.
    fn unpacked_tiles(&self, b_is_far: bool) -> usize {
        match () {
            () if !b_is_far => UNPACKED_TILES,
            () if self.b_collides() => {
                let Self { product, .. } = *self;
                let is_worst = product.has_terms_a_page_apart(B);
                // Where B starts must not widen a stage of C, whose size is promised beforehand.
                let straddles = product.level != Level::Box
                    && !product.b_starts_a_line()
                    && self.access_c().0 == Access::InPlace;
                STREAMED_TILES_IF_COLLIDING >> (u8::from(is_worst) + u8::from(straddles))
            }
            () if !self.machine.is_wide() => STREAMED_TILES_IF_NARROW,
            () => STREAMED_TILES,
        }
    }

    fn widens_rows(&self, b: AccessB) -> bool {
        let Product { m, k, is_narrow, .. } = self.product;
        is_narrow[A] && k.step(A) == Some(1) && m.step(A).is_some() && b != AccessB::Streamed
    }

    /// Whether tiles go down each panel of a prepacked B, and prefetch the next meanwhile. A model's weights
    /// come from main memory even if each would fit a cache, since all the others are used between.
    fn streams_panels(&self) -> bool {
        let Self { product: product @ Product { m, packed_b, .. }, tile, .. } = *self;
        packed_b.is_some()
            && product.is_plain()
            && (tile.rows + 1..=STREAMED_PANEL_ROWS).contains(&m.len())
            && self.b_bytes() > FAR_BYTES
    }

    fn b_is_wide(&self) -> bool {
        self.product.n.len() > WIDE_TILES * self.tile.width
    }

    fn b_collides(&self) -> bool {
        !self.machine.is_wide() && !self.spreads_over_sets(B)
    }

    fn spreads_over_sets(&self, operand: usize) -> bool {
        let spreads =
            |step: isize| !step.unsigned_abs().is_multiple_of(self.reals(COLLIDING_BYTES));
        self.product.k.step(operand).is_some_and(spreads)
    }

    fn a_bytes(&self) -> usize {
        self.bytes(self.product.m.len() * self.product.unit as usize, self.terms)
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
