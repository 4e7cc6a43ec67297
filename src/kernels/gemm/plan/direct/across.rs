//! The chunks of the kernel that sweeps across adjacent lanes.

use std::iter::from_fn;

use super::{Chunks, Kernel, Reading, Rules};
use crate::kernels::axes::{A, Axes, Axis, B, C};
use crate::kernels::cut::Cut;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::product::Scales;
use crate::kernels::gemm::ukernel::ACROSS_VECTORS;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::direct::*;

/// The first lanes, whose elements of A come again so many times as B goes on. They need to be packed only once.
#[derive(Clone, Copy)]
struct Repeats {
    len: usize,
    times: usize,
}

impl Rules<'_> {
    pub(super) fn across(&self, has_own_lanes: bool) -> Chunks {
        let (unit, terms, shared) = (self.product.unit, self.k.len(), self.shared_rows());
        let [all, others] = self.sort(has_own_lanes);
        let widest = self.widest(&all);
        let repeats = self.repeats(&all).filter(|_| has_own_lanes);
        let width = match repeats {
            // A long pattern is shared by rows, and a short one repeats within a row.
            Some(Repeats { len, .. }) if len >= self.elements(TURN_BYTES) => len,
            Some(Repeats { len, times }) => len * times,
            None => self.width(&all, has_own_lanes),
        };
        let width = width.min(widest).max(1);
        let mut lanes = Cut::new(&all, width).evened(self.elements(2 * CACHE_LINE));
        let (size, own) = (lanes.size(), lanes.full());
        let reading = |operand| match own.adjacent(operand, unit) == size
            && !self.must_pack(operand, has_own_lanes)
        {
            true => Reading::InPlace,
            false => Reading::Packed,
        };
        let (a, b) = (if has_own_lanes { reading(A) } else { Reading::Shared }, reading(B));
        let is_packed = a == Reading::Packed || b == Reading::Packed;
        // Whether a row's terms follow each other in B. If it is narrow too, it is read front to back.
        let is_dense = b == Reading::InPlace && self.k.even_run(B).0 == size as isize * unit;
        let is_narrow = is_dense && size <= self.elements(2 * CACHE_LINE);
        let is_stream = is_dense && terms > 2 * NARROW_DEPTH;
        let is_short = size < self.elements(LONG_LANE_BYTES);

        let group = ACROSS_VECTORS * self.machine.lanes / unit as usize;
        let whole = |Repeats { len, .. }| len * (group >> len.trailing_zeros()).max(1);
        let a_period = repeats.map_or(size, whole).min(size);

        let sharing = repeats.filter(|it| it.len == size).map(|it| it.times.min(widest / size));
        // The chains of so few lanes would wait for each other, so rows take turns.
        let few_lanes = if has_own_lanes || unit > 1 { self.elements(CACHE_LINE) } else { group };
        let most_rows = match () {
            () if is_packed => self.elements(PACKED_BYTES) / terms.max(1) / size,
            () if is_stream && size <= few_lanes => NARROW_ROWS,
            () if is_stream => 1,
            () => self.elements(CHAINS_BYTES) / 4 / size,
        };
        let rows = self.rows(
            &mut lanes,
            others,
            sharing.unwrap_or(most_rows).clamp(shared, MAX_ROWS),
            [a, b],
        );
        let packed_depth = self.elements(PACKED_BYTES) / a_period / rows.size().div_ceil(shared);
        // A recent Zen prefetches a dense block by itself, in whatever order it is read.
        let is_one_sweep =
            self.machine.is_recent_zen && is_stream && is_short && !is_narrow && size > few_lanes;
        let depth = match () {
            () if repeats.is_some() => DEPTH,
            () if is_packed => packed_depth.clamp(DEPTH, BLOCK),
            () if is_one_sweep => BLOCK,
            () if is_narrow && is_stream => NARROW_DEPTH,
            () if is_narrow => terms,
            // Each of these rows is too short to be a stream, and is not part of one with the others.
            () if size <= self.elements(APART_BYTES)
                && rows.full().even_run(B).0.abs() > size as isize * unit =>
            {
                APART_DEPTH
            }
            () => DEPTH,
        };
        let prefetches = b == Reading::InPlace && self.is_far(B) && is_short && !is_one_sweep;
        let ahead = if prefetches { self.ahead(&rows, size as isize * unit, is_dense) } else { 0 };
        Chunks {
            lanes,
            rows,
            a,
            b,
            kernel: Kernel::Across { depth: depth.min(terms).max(1), ahead, a_period },
        }
    }

    pub(super) fn shared_rows(&self) -> usize {
        self.reuse.min(MAX_ROWS / 2)
    }

    /// The most lanes in a chunk. Only those that go straight to C in one sweep need not stay in the nearest cache.
    fn widest(&self, lanes: &Axes) -> usize {
        let (product, shared) = (self.product, self.shared_rows());
        let is_plain = !product.finishes && product.scales == Scales::None;
        let is_straight = is_plain && shared == 1 && self.k.len() <= UNSTAGED_TERMS;
        let straight = if is_straight { lanes.adjacent(C, product.unit) } else { 0 };
        let cached = self.elements(CHAINS_BYTES) / (shared * product.unit as usize);
        (straight / STRAIGHT_CHUNKS).min(self.elements(STRAIGHT_BYTES)).max(cached)
    }

    /// There are none if B's lanes are not adjacent that far, or if A can be read in place.
    fn repeats(&self, lanes: &Axes) -> Option<Repeats> {
        let first = lanes.iter().position(|axis| axis.strides[A] != 0)?;
        let (index, axis) = lanes.iter().enumerate().skip(first).find(|it| it.1.strides[A] == 0)?;
        let (unit, len) =
            (self.product.unit, lanes.iter().take(index).map(|it| it.len).product::<usize>());
        let is_in_place = lanes.adjacent(A, unit) >= len.max(self.elements(LONG_RUN_BYTES));
        let is_narrow = self.must_pack(A, true) || self.must_pack(B, true);
        let suits =
            len <= self.elements(MAX_PATTERN_BYTES) && lanes.adjacent(B, unit) >= len * axis.len;
        (suits && !is_in_place && !is_narrow).then_some(Repeats { len, times: axis.len })
    }

    /// Lanes that are read or written in place end with their run. Packed ones leave room for some terms.
    fn width(&self, lanes: &Axes, has_own_lanes: bool) -> usize {
        let long_run = |operand| {
            let run = lanes.adjacent(operand, self.product.unit);
            let is_long = run == lanes.len() || run >= self.elements(LONG_RUN_BYTES);
            (is_long && !self.must_pack(operand, has_own_lanes)).then_some(run)
        };
        let packed = self.elements(PACKED_BYTES) / self.k.len().clamp(1, PACKED_DEPTH);
        let in_a = if has_own_lanes { long_run(A).unwrap_or(packed) } else { usize::MAX };
        let run = lanes.adjacent(C, self.product.unit);
        let is_unstaged =
            self.k.len() <= UNSTAGED_TERMS && run >= self.elements(UNSTAGED_RUN_BYTES);
        let in_c = if is_unstaged { run } else { usize::MAX };
        long_run(B).map_or(packed, |run| run.min(in_a).min(in_c))
    }

    /// How far to prefetch rows of so many `reals`. The hardware follows a few long streams, or one, but
    /// loses its way among short ones.
    fn ahead(&self, rows: &Cut, reals: isize, is_dense: bool) -> isize {
        let (terms, row_step) = (self.k.len(), rows.full().even_run(B).0);
        if terms == 1 && rows.size() > 1 && row_step != reals {
            row_step.wrapping_mul(2)
        } else if is_dense && terms > DEPTH {
            let swept = if rows.size() > self.shared_rows() { terms * rows.size() } else { DEPTH };
            (reals * swept as isize).max((AHEAD_BYTES / self.product.real_bytes) as isize)
        } else {
            0
        }
    }

    /// Up to `most` rows for these lanes. The axes that neither has go to the outer ones of the lanes.
    fn rows(&self, lanes: &mut Cut, others: Axes, most: usize, readings: [Reading; 2]) -> Cut {
        let mut rest: Axes = others.iter().chain(lanes.outer.iter()).copied().collect();
        let is_whole = lanes.extent == 1;
        if is_whole {
            rest.push(std::mem::replace(&mut lanes.axis, Axis::UNIT));
        }
        // Axes that reuse a factor come first, and those that use the rest of a packed one's cache lines.
        let helps = |axis: &Axis, factor: usize| match readings[factor] {
            Reading::Shared => false,
            Reading::Packed => [0, self.product.unit].contains(&axis.strides[factor]),
            Reading::InPlace | Reading::Transposed => axis.strides[factor] == 0,
        };
        let mut near: Axes =
            from_fn(|| rest.remove(|axis| helps(axis, A) || helps(axis, B))).collect();
        if is_whole {
            rest.arrange(B);
            std::mem::take(&mut rest).iter().for_each(|&axis| near.push(axis));
        }
        lanes.outer = rest;
        Cut::new(&near, most).evened(1)
    }
}
