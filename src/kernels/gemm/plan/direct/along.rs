//! The chunks of the kernel that transposes adjacent terms.

use super::{Chunks, Kernel, Reading, Rules};
use crate::kernels::axes::{A, Axes, B};
use crate::kernels::cut::Cut;
use crate::kernels::gemm::ukernel::{ALONG_ROWS, GROUP_LANES, Walk};
use crate::kernels::tuning::PAGE_BYTES;
use crate::kernels::tuning::direct::*;

impl Rules<'_> {
    pub(super) fn along(&self, has_own_lanes: bool) -> Chunks {
        let Self { product, ref k, .. } = *self;
        let ([all, others], run) = (self.sort(has_own_lanes), k.adjacent(B, product.unit));
        let reals = run as isize * product.unit;
        // Whether the lanes follow each other in memory, and are too short for the hardware to prefetch.
        let is_dense =
            self.is_far(B) && all.even_run(B).0 == reals && run <= self.elements(LONG_LANE_BYTES);
        let is_spread = is_dense && run >= self.elements(SHORT_LANE_BYTES);
        let width = match all.iter().next() {
            Some(first) if first.len >= GROUP_LANES && !is_spread => {
                self.elements(ALONG_BYTES) / k.len()
            }
            _ => MAX_ALONG_LANES,
        };
        let mut lanes =
            Cut::new(&all, width.clamp(GROUP_LANES, MAX_ALONG_LANES)).evened(GROUP_LANES);

        // Chunks that reuse a factor follow each other.
        let mut reusing: Axes =
            others.iter().copied().filter(|axis| axis.strides[B] == 0).collect();
        while let Some(axis) = lanes.outer.remove(|axis| has_own_lanes && axis.strides[A] == 0) {
            reusing.push(axis);
        }
        others.iter().filter(|axis| axis.strides[B] != 0).for_each(|&axis| lanes.outer.push(axis));
        let (a, most_rows) = match has_own_lanes {
            true => (Reading::Transposed, 1),
            false => (Reading::Shared, self.reuse.min(ALONG_ROWS / product.unit as usize)),
        };

        let pitches = [A, B].map(|operand| lanes.full().even_run(operand).0);
        let ahead = pitches.map(|pitch| match is_dense && !is_spread && pitch == reals {
            true => (reals * GROUP_LANES as isize).max((AHEAD_BYTES / product.real_bytes) as isize),
            false => 0,
        });
        // Wider elements have fewer lanes in a group anyway.
        let pitch = pitches[B].unsigned_abs().wrapping_mul(product.real_bytes);
        let collides = product.element_bytes() == 4 && pitch.wrapping_add(4) % PAGE_BYTES <= 8;
        let (rows, kernel) = (
            Cut::new(&reusing, most_rows).evened(1),
            Kernel::Along(Walk { ahead, collides, is_spread }),
        );
        Chunks { lanes, rows, a, b: Reading::Transposed, kernel }
    }
}
