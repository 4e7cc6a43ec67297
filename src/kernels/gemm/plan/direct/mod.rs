//! Products with little to reuse: matrices times vectors, dot products, elementwise products, and batches
//! of tiny items. Each lane of a vector is one output, and a chunk is some rows of such lanes.
//!
//! B is the larger factor here. A row's lanes either share one element of A, or have one each.

mod across;
mod along;
mod cost;

use super::blocked::Access;
use super::machine::Machine;
use super::orient;
use crate::kernels::axes::{A, Axes, Axis, B, C};
use crate::kernels::cut::Cut;
use crate::kernels::gemm::product::{Product, Scales};
use crate::kernels::gemm::ukernel::Walk;
use crate::kernels::simd::{CACHE_LINE, PIECE_BYTES};
use crate::kernels::tuning::direct::*;
use crate::kernels::tuning::{FAR_BYTES, UNCACHED_BYTES, copy, cycles};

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

#[derive(Clone, Copy)]
pub enum Kernel {
    Across {
        /// The terms of one sweep.
        depth: usize,
        /// How far ahead to prefetch B.
        ahead: isize,
        /// After how many lanes a packed A repeats, or else all of them.
        a_period: usize,
    },
    Along(Walk),
}

pub struct Chunks {
    /// Between them, their boxes cover C.
    pub lanes: Cut,
    pub rows: Cut,
    pub a: Reading,
    pub b: Reading,
    pub kernel: Kernel,
}

pub struct Direct {
    /// Whether A and B have changed places, in all the axes here.
    pub is_transposed: bool,
    pub k: Axes,
    pub chunks: Chunks,
    pub c: Access,
    /// Whether C's elements are too far apart to be moved as vectors.
    pub is_scattered: bool,
    /// Whether C is written past the caches.
    pub streams: bool,
    pub cycles: f32,
}

impl Direct {
    /// There is none if tiles would be faster.
    #[inline]
    pub fn new(
        product @ Product { batch, m, n, k, .. }: &Product,
        machine: &Machine,
    ) -> Option<Self> {
        let rows = m.len().min(n.len()) * product.unit as usize;
        let may_suit = rows <= MOST_SHARING_ROWS || batch.len() > 1 || k.len() <= FEW_TERMS;
        // Only the larger factor can be read narrow in place, and tiles are quicker at packing the other.
        let is_packed = product.is_narrow[if m.len() > n.len() { B } else { A }];
        let suits_forms =
            !is_packed || m.len().max(n.len()) < machine.lanes || k.len() <= FEW_TERMS;
        (may_suit && suits_forms && product.packed_b.is_none())
            .then(|| Rules::new(product, machine).plan())?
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
    /// Of A and B.
    bytes: [usize; 2],
}

impl<'a> Rules<'a> {
    fn new(product @ Product { batch, m, n, k, .. }: &'a Product, machine: &'a Machine) -> Self {
        // With more rows than terms, C is the largest operand, and lanes follow it.
        let is_c_largest = m.len().min(n.len()) > k.len();
        let leads = |axes: &Axes| is_c_largest && axes.unit_extent(C, product.unit) > WIDE_LANES;
        let is_transposed = leads(m) || !leads(n) && m.len() > n.len();
        let (mut kept, mut k): (Axes, _) = (product.kept().copied().collect(), k.clone());
        let mut lens = [m.len(), n.len()];
        if is_transposed {
            kept.swap(A, B);
            k.swap(A, B);
            lens.reverse();
        }
        kept.arrange(if is_c_largest { C } else { B });
        let bytes = lens.map(|len| {
            (batch.len() * len).saturating_mul(k.len()).saturating_mul(product.element_bytes())
        });
        Self { product, machine, is_transposed, k, kept, reuse: lens[A], bytes }
    }

    /// Inlined, it would be compiled for each route that weighs it.
    #[inline(never)]
    fn plan(self) -> Option<Direct> {
        let (cycles, chunks) = self.cheapest()?;
        let writing = self.writing(&chunks.lanes.full());
        let is_scattered = writing > cycles::TRANSPOSE / 2.0;
        let c = if writing == 0.0 && self.product.scales == Scales::None {
            Access::InPlace
        } else {
            Access::Packed
        };
        let suits = self.beats_tiles(&chunks, cycles, is_scattered);
        // The factor goes through the caches too.
        let swept = self.product.output_bytes().saturating_add(self.bytes[B]);
        let streams = c == Access::InPlace
            && self.k.len() == 1
            && matches!(chunks.kernel, Kernel::Across { a_period, .. } if a_period == chunks.lanes.size())
            && !self.product.finishes
            && self.machine.streams_output(swept)
            && chunks.lanes.size() >= self.elements(copy::MIN_STREAMED_RUN);
        suits.then_some(Direct {
            is_transposed: self.is_transposed,
            k: self.k,
            chunks,
            c,
            is_scattered,
            streams,
            cycles,
        })
    }

    /// Weighing a method takes as long as a small product, so it skips those that cannot win.
    fn cheapest(&self) -> Option<(f32, Chunks)> {
        let run = |factor: usize| {
            let first =
                self.k.iter().next().filter(|axis| axis.strides[factor] == self.product.unit);
            first.map_or(0, |axis| axis.len * self.product.element_bytes())
        };
        let is_batch = |axis: &Axis| axis.strides[A] != 0 && axis.strides[B] != 0;
        let mut best: Option<(f32, Chunks)> = None;
        let mut weigh = |chunks: Chunks| {
            let cycles = self.cycles(&chunks);
            if best.as_ref().is_none_or(|best| cycles < best.0) {
                best = Some((cycles, chunks));
            }
        };
        let ways = [
            (false, !self.is_narrow(A)),
            (true, self.is_narrow(A) || self.kept.iter().any(is_batch)),
        ];
        for (has_own_lanes, _) in ways.into_iter().filter(|way| way.1) {
            let run = if has_own_lanes { run(A).min(run(B)) } else { run(B) };
            let run =
                if [A, B].iter().any(|&it| self.must_pack(it, has_own_lanes)) { 0 } else { run };
            if run >= PIECE_BYTES {
                weigh(self.along(has_own_lanes));
            }
            if run < 4 * CACHE_LINE {
                weigh(self.across(has_own_lanes));
            }
        }
        best
    }

    fn beats_tiles(&self, chunks: &Chunks, cycles: f32, is_scattered: bool) -> bool {
        let Self { product, machine, reuse, .. } = *self;
        // Tiles can read such a B in place too, and their count of cycles leaves out memory.
        let is_streamed = [chunks.a, chunks.b] == [Reading::Shared, Reading::InPlace];
        let (rows, is_wide) = (reuse * product.unit as usize, chunks.lanes.size() >= WIDE_LANES);
        let has_few_terms = self.k.len() <= FEW_TERMS;
        let has_near_items = product
            .batch
            .iter()
            .any(|it| it.strides[C].unsigned_abs() <= CACHE_LINE / product.real_bytes);
        match () {
            () if reuse == 1 => true,
            () if is_streamed && is_wide && !has_few_terms && self.bytes[B] > UNCACHED_BYTES => {
                let collides = product.has_terms_a_page_apart(B ^ usize::from(self.is_transposed));
                rows <= if collides { FEW_ROWS_IF_COLLIDING } else { FEW_ROWS }
            }
            () if has_few_terms
                && reuse > MOST_SHARING_ROWS
                && chunks.b == Reading::InPlace
                && !has_near_items =>
            {
                false
            }
            () if is_streamed && rows > FEW_ROWS => has_few_terms && is_wide && !is_scattered,
            () => {
                cycles
                    < product.batch.len() as f32 * (cycles::ITEM + orient::cost(product, machine))
            }
        }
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

    /// The kernels widen only B, and only where the lanes share their element of A.
    fn must_pack(&self, factor: usize, has_own_lanes: bool) -> bool {
        has_own_lanes && self.is_narrow(factor)
    }

    fn is_narrow(&self, factor: usize) -> bool {
        self.product.is_narrow[factor ^ usize::from(self.is_transposed)]
    }

    fn is_far(&self, factor: usize) -> bool {
        self.bytes[factor] > FAR_BYTES
            || self.product.is_far[factor ^ usize::from(self.is_transposed)]
    }

    fn elements(&self, bytes: usize) -> usize {
        bytes / self.product.element_bytes()
    }
}
