//! Products with little to reuse: matrices times vectors, dot products, elementwise products, and batches
//! of tiny items. Each lane of a vector is one output, and a chunk is some rows of such lanes.
//!
//! B is the larger factor here. A row's lanes either share one element of A, or have one each.

use super::blocked::Access;
use super::machine::Machine;
use super::orient;
use crate::kernels::axes::{A, Axes, Axis, B, C};
use crate::kernels::cut::Cut;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::product::{Product, Scales};
use crate::kernels::gemm::ukernel::{ALONG_ROWS, GROUP_LANES};
use crate::kernels::simd::{CACHE_LINE, PIECE_BYTES};
use crate::kernels::tuning::direct::*;
use crate::kernels::tuning::{FAR_BYTES, UNCACHED_BYTES, cycles};

/// How the kernel gets at a factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// All the lanes of a row have the same element.
    Shared,
    /// The lanes are adjacent.
    InPlace,
    /// The terms are adjacent, and are transposed in registers.
    Transposed,
    Packed,
}

pub struct Direct {
    /// Whether A and B have changed places, in all the axes here.
    pub is_transposed: bool,
    pub k: Axes,
    /// Between them, their boxes cover C.
    pub lanes: Cut,
    pub rows: Cut,
    pub a: Reading,
    pub b: Reading,
    pub c: Access,
    /// Whether C's elements are too far apart to be moved as vectors.
    pub is_scattered: bool,
    /// The terms of one sweep across a chunk.
    pub depth: usize,
    /// How far ahead to prefetch A and B.
    pub ahead: [isize; 2],
    /// Whether transposed lanes compete for one set of the cache.
    pub collides: bool,
    /// Whether those that are summed together lie far apart.
    pub is_spread: bool,
    pub cycles: f32,
}

impl Direct {
    /// There is none if tiles would be faster.
    #[inline]
    pub fn new(product @ Product { batch, m, n, .. }: &Product, machine: &Machine) -> Option<Self> {
        let rows = m.len().min(n.len()) * product.unit as usize;
        let may_suit = product.packed_b.is_none()
            && (rows <= FEW_ROWS_IF_UNCACHED || batch.len() > 1 || product.k.len() <= FEW_TERMS);
        may_suit.then(|| Rules::new(product, machine).cheapest())?
    }
}

struct Rules<'a> {
    product: &'a Product,
    machine: &'a Machine,
    is_transposed: bool,
    k: Axes,
    /// The axes of C, in the order of B's memory, or of C's if that is the larger.
    kept: Axes,
    /// How many outputs share each element of B.
    reuse: usize,
    b_bytes: usize,
}

impl<'a> Rules<'a> {
    fn new(product @ Product { batch, m, n, k, .. }: &'a Product, machine: &'a Machine) -> Self {
        let (mut kept, mut k): (Axes, _) = (product.kept().copied().collect(), k.clone());
        let reuse = m.len().min(n.len());
        // With more rows than terms, C is the largest operand, and lanes follow it.
        let is_transposed = match [m, n]
            .map(|axes| reuse > k.len() && axes.unit_extent(C, product.unit) > WIDE_LANES)
        {
            [false, false] => m.len() > n.len(),
            [is_transposed, _] => is_transposed,
        };
        if is_transposed {
            kept.swap(A, B);
            k.swap(A, B);
        }
        let [reuse, columns] = if is_transposed { [n.len(), m.len()] } else { [m.len(), n.len()] };
        kept.arrange(if reuse > k.len() { C } else { B });
        let b_bytes =
            (batch.len() * columns).saturating_mul(k.len()).saturating_mul(product.element_bytes());
        Self { product, machine, is_transposed, k, kept, reuse, b_bytes }
    }

    fn cheapest(&self) -> Option<Direct> {
        let Self { product, machine, ref k, ref kept, reuse, .. } = *self;
        let has_own_lanes = kept.iter().any(|axis| axis.strides[A] != 0 && axis.strides[B] != 0);
        let has_runs = |operand: usize| {
            k.iter().next().is_some_and(|it| {
                it.strides[operand] == product.unit
                    && it.len * product.element_bytes() >= PIECE_BYTES
            })
        };
        // Weighing a method takes as long as a small product, so it skips those that cannot win.
        let is_long =
            |operand| k.adjacent(operand, product.unit) * product.element_bytes() >= 4 * CACHE_LINE;
        let mut best: Option<Direct> = None;
        for has_own_lanes in [false, true].into_iter().take(1 + usize::from(has_own_lanes)) {
            let holds = |test: &dyn Fn(usize) -> bool| test(B) && (!has_own_lanes || test(A));
            for (is_along, may_win) in
                [(true, holds(&has_runs)), (false, !holds(&is_long) || !holds(&has_runs))]
            {
                if may_win {
                    let plan = if is_along {
                        self.along(has_own_lanes)
                    } else {
                        self.across(has_own_lanes)
                    };
                    if best.as_ref().is_none_or(|best| plan.cycles < best.cycles) {
                        best = Some(plan);
                    }
                }
            }
        }
        let best = best?;
        let is_streamed = best.b == Reading::InPlace && best.a == Reading::Shared;
        let rows = reuse * product.unit as usize;
        let tiles = || product.batch.len() as f32 * (cycles::ITEM + orient::cost(product, machine));
        let suits = match () {
            () if reuse == 1 => true,
            () if is_streamed
                && self.is_uncached()
                && best.lanes.size() >= WIDE_LANES
                && k.len() > FEW_TERMS =>
            {
                rows <= FEW_ROWS_IF_UNCACHED
            }
            () if is_streamed && rows > FEW_ROWS => {
                k.len() <= FEW_TERMS && best.lanes.size() >= WIDE_LANES && !best.is_scattered
            }
            () => best.cycles < tiles(),
        };
        suits.then_some(best)
    }

    /// The axes that lanes can run along, and the others, with those that reuse B first.
    fn sort(&self, has_own_lanes: bool) -> [Axes; 2] {
        let is_lane = |axis: &Axis| axis.strides[A] == 0 || has_own_lanes && axis.strides[B] != 0;
        let others = |reuses_b| {
            self.kept
                .iter()
                .filter(move |axis| !is_lane(axis) && (axis.strides[B] == 0) == reuses_b)
        };
        [
            self.kept.iter().copied().filter(is_lane).collect(),
            others(true).chain(others(false)).copied().collect(),
        ]
    }

    fn across(&self, has_own_lanes: bool) -> Direct {
        let Self { product, machine, ref k, .. } = *self;
        let (unit, elements) = (product.unit, |bytes: usize| bytes / product.element_bytes());
        let [lanes, others] = self.sort(has_own_lanes);
        let shared = self.reuse.min(MAX_ROWS / 2);
        let (run, widest) =
            (lanes.adjacent(B, unit), elements(CHAINS_BYTES) / (shared * unit as usize));
        // Lanes that are read in place end with their run, and so do those of A if it is long enough.
        let is_long = |run: usize| run == lanes.len() || run >= elements(LONG_RUN_BYTES);
        let own_run = Some(lanes.adjacent(A, unit)).filter(|&run| has_own_lanes && is_long(run));
        let width =
            match (is_long(run), has_own_lanes, own_run) {
                (true, false, _) => run,
                (true, true, Some(own)) => run.min(own),
                _ => (elements(PACKED_BYTES) / k.len().clamp(1, PACKED_DEPTH))
                    .min(if is_long(run) { run } else { usize::MAX }),
            };
        let mut lanes = Cut::new(&lanes, width.min(widest).max(1)).evened(elements(2 * CACHE_LINE));
        let (size, own) = (lanes.size(), lanes.axes(lanes.size()));
        let reading = |operand| {
            if own.adjacent(operand, unit) == size { Reading::InPlace } else { Reading::Packed }
        };
        let (a, b) = (if has_own_lanes { reading(A) } else { Reading::Shared }, reading(B));
        let is_packed = a == Reading::Packed || b == Reading::Packed;

        // Short lanes leave room for more rows than share B. A narrow one is read front to back, and if
        // that is long and less than a line wide, a few take turns to hide the latency of their chains.
        let is_dense = b == Reading::InPlace && k.even_run(B).0 == size as isize * unit;
        let is_narrow = is_dense && size <= elements(2 * CACHE_LINE);
        let most = match () {
            () if is_packed => elements(PACKED_BYTES) / k.len().max(1) / size,
            () if is_dense && k.len() > 2 * NARROW_DEPTH => {
                if size < elements(CACHE_LINE) {
                    NARROW_ROWS
                } else {
                    1
                }
            }
            () => elements(CHAINS_BYTES) / 4 / size,
        };
        let rows = self.rows(&mut lanes, others, most.clamp(shared, MAX_ROWS), [a, b]);
        let depth = match () {
            () if is_packed => {
                (elements(PACKED_BYTES) / size / rows.size().div_ceil(shared)).clamp(DEPTH, BLOCK)
            }
            () if is_narrow && k.len() <= 2 * NARROW_DEPTH => k.len(),
            () if is_narrow => NARROW_DEPTH,
            () => DEPTH,
        };
        // The hardware follows a few long streams, or one. It loses its way among many in the same pages.
        let (row_step, reals) = (rows.axes(rows.size()).even_run(B).0, size as isize * unit);
        let ahead = match () {
            () if b != Reading::InPlace || !self.is_far() || size >= elements(LONG_LANE_BYTES) => 0,
            () if k.len() == 1 && rows.size() > 1 && row_step != reals => row_step.wrapping_mul(2),
            () if is_dense && k.len() > DEPTH => {
                let swept = if rows.size() > shared { k.len() * rows.size() } else { DEPTH };
                (reals * swept as isize).max((AHEAD_BYTES / product.real_bytes) as isize)
            }
            () => 0,
        };
        let depth = depth.min(k.len()).max(1);

        let is_transposable = |operand| {
            [k, &rows.axes(rows.size())]
                .iter()
                .any(|it| it.unit_extent(operand, unit) >= cycles::TRANSPOSABLE_RUN)
        };
        let packing = |operand, reading| match reading {
            Reading::Packed => self.moving(&own, operand, is_transposable(operand)),
            _ => 0.0,
        };
        let per_term =
            cycles::across(unit, has_own_lanes) + packing(A, a) + packing(B, b) / shared as f32;
        let vectors = machine.strips(size * unit as usize);
        // A narrow row has too few chains to hide their latency.
        let per_term = per_term.max(
            cycles::LATENCY / 2.0 / vectors as f32
                + f32::from(machine.is_ragged(size * unit as usize)) / vectors as f32,
        );
        self.plan(lanes, rows, [a, b], (depth, [0, ahead]), (vectors, per_term))
    }

    fn along(&self, has_own_lanes: bool) -> Direct {
        let Self { product, machine, ref k, .. } = *self;
        let (unit, elements) =
            (product.unit as usize, |bytes: usize| bytes / product.element_bytes());
        let ([lanes, others], run) = (self.sort(has_own_lanes), k.adjacent(B, product.unit));
        // Whether the lanes follow each other in memory, and are too short for the hardware to prefetch.
        let is_dense = self.is_far()
            && lanes.even_run(B).0 == (run * unit) as isize
            && run <= elements(LONG_LANE_BYTES);
        let is_spread = is_dense && run >= elements(SHORT_LANE_BYTES);
        let width = match lanes.iter().next() {
            Some(first) if first.len >= GROUP_LANES && !is_spread => {
                (elements(ALONG_BYTES) / k.len()).max(GROUP_LANES)
            }
            _ => MAX_ALONG_LANES,
        };
        let mut lanes = Cut::new(&lanes, width.min(MAX_ALONG_LANES)).evened(GROUP_LANES);
        let a = if has_own_lanes { Reading::Transposed } else { Reading::Shared };
        let shared = if has_own_lanes { 1 } else { self.reuse.min(ALONG_ROWS / unit) };
        let mut reusing: Axes =
            others.iter().copied().filter(|axis| axis.strides[B] == 0).collect();
        while let Some(axis) = lanes.outer.remove(|axis| has_own_lanes && axis.strides[A] == 0) {
            reusing.push(axis);
        }
        let rows = Cut::new(&reusing, shared).evened(1);
        others.iter().filter(|axis| axis.strides[B] != 0).for_each(|&axis| lanes.outer.push(axis));

        let pitches = [A, B].map(|operand| lanes.axes(lanes.size()).even_run(operand).0);
        let ahead = pitches.map(|pitch| match is_dense && !is_spread && pitch == pitches[B] {
            true => (run * unit * GROUP_LANES).max(AHEAD_BYTES / product.real_bytes) as isize,
            false => 0,
        });
        let per_term = cycles::along(unit, has_own_lanes, rows.size(), run.min(BLOCK));
        let vectors = machine.strips(lanes.size().next_multiple_of(GROUP_LANES / 2) * unit);
        let pitch = pitches[B].unsigned_abs().wrapping_mul(product.real_bytes);
        let collides = product.element_bytes() == 4 && pitch.wrapping_add(4) % PAGE_BYTES <= 8;
        let plan =
            self.plan(lanes, rows, [a, Reading::Transposed], (BLOCK, ahead), (vectors, per_term));
        Direct { collides, is_spread, ..plan }
    }

    /// Up to `most` rows for these lanes. The axes that neither has go to the outer ones of the lanes.
    fn rows(&self, lanes: &mut Cut, others: Axes, most: usize, readings: [Reading; 2]) -> Cut {
        let mut rest: Axes = others.iter().chain(lanes.outer.iter()).copied().collect();
        let is_whole = lanes.extent == 1;
        if is_whole {
            rest.push(std::mem::replace(&mut lanes.axis, Axis { len: 1, strides: [0; 4] }));
        }
        let mut near = Axes::new();
        // Axes that reuse a factor come first, and those that use the rest of a packed one's cache lines.
        let is_near = |axis: &Axis| {
            let is_next = |it: usize| {
                readings[it] == Reading::Packed && axis.strides[it] == self.product.unit
            };
            axis.strides[B] == 0
                || readings[A] != Reading::Shared && axis.strides[A] == 0
                || is_next(A)
                || is_next(B)
        };
        while let Some(axis) = rest.remove(is_near) {
            near.push(axis);
        }
        if is_whole {
            rest.arrange(B);
            near = near.iter().chain(rest.iter()).copied().collect();
            rest = Axes::new();
        }
        lanes.outer = rest;
        Cut::new(&near, most).evened(1)
    }

    fn plan(
        &self,
        lanes: Cut,
        rows: Cut,
        [a, b]: [Reading; 2],
        (depth, ahead): (usize, [isize; 2]),
        (vectors, per_term): (usize, f32),
    ) -> Direct {
        let Self { product, is_transposed, ref k, .. } = *self;
        let own = lanes.axes(lanes.size());
        let is_adjacent = own.adjacent(C, product.unit) == own.len();
        let c = if is_adjacent && product.scales == Scales::None {
            Access::InPlace
        } else {
            Access::Packed
        };
        let writing = if is_adjacent { 0.0 } else { self.moving(&own, C, false) };
        let per_term = (per_term * (vectors * rows.size()) as f32).max(cycles::LATENCY);
        let mut all: Axes = own
            .iter()
            .chain(rows.axes(rows.size()).iter())
            .chain(k.iter())
            .copied()
            .filter(|it| it.strides[B] != 0)
            .collect();
        all.arrange(B);
        let waiting = if self.is_far() {
            cycles::FAR_RUN * (all.len() / all.adjacent(B, product.unit).max(1)) as f32
        } else {
            0.0
        };
        let per_chunk = waiting
            + cycles::CHUNK
            + k.len() as f32 * per_term
            + (vectors * rows.size()) as f32 * (cycles::COPY + writing);
        let cycles = (lanes.len() * rows.len()) as f32 * per_chunk;
        let is_scattered = writing > cycles::TRANSPOSE / 2.0;
        Direct {
            is_transposed,
            k: k.clone(),
            lanes,
            rows,
            a,
            b,
            c,
            is_scattered,
            depth,
            ahead,
            collides: false,
            is_spread: false,
            cycles,
        }
    }

    /// Cycles to move a vector of these lanes between an operand and scratch.
    fn moving(&self, lanes: &Axes, operand: usize, is_transposable: bool) -> f32 {
        let (unit, vector) = (self.product.unit, self.machine.lanes);
        let (step, run) = lanes.even_run(operand);
        match () {
            () if run * unit as usize >= vector && (step == unit || step == 0 && unit == 1) => {
                2.0 * cycles::COPY
            }
            () if is_transposable => cycles::TRANSPOSE,
            () => cycles::COPY * (vector / unit as usize) as f32,
        }
    }

    fn is_far(&self) -> bool {
        self.b_bytes > FAR_BYTES || self.product.is_far[if self.is_transposed { A } else { B }]
    }

    fn is_uncached(&self) -> bool {
        self.b_bytes > UNCACHED_BYTES
    }
}
