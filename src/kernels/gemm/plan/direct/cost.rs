//! A rough count of the cycles that the direct route takes.

use super::{Chunks, Kernel, Reading, Rules};
use crate::kernels::axes::{A, Axes, B, C};
use crate::kernels::cut::Cut;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::ukernel::GROUP_LANES;
use crate::kernels::tuning::cycles;

impl Rules<'_> {
    pub(super) fn cycles(&self, chunks @ Chunks { lanes, rows, a, b, kernel }: &Chunks) -> f32 {
        let Self { product, machine, ref k, .. } = *self;
        let (unit, has_own_lanes) = (product.unit as usize, *a != Reading::Shared);
        let (own_lanes, own_rows) = (lanes.full(), rows.full());
        let (vectors, per_vector) = match kernel {
            &Kernel::Across { a_period, .. } => {
                let packing = |operand, reading: &Reading| {
                    let is_long = |axes: &&Axes| {
                        axes.unit_extent(operand, product.unit) >= cycles::TRANSPOSABLE_RUN
                    };
                    let moving =
                        self.moving(&own_lanes, operand, [k, &own_rows].iter().any(is_long));
                    if *reading == Reading::Packed { moving } else { 0.0 }
                };
                let sharing: usize =
                    own_rows.iter().filter(|it| it.strides[A] == 0).map(|it| it.len).product();
                let uses = [lanes.size() * sharing / a_period, self.shared_rows()];
                // One division, since the compiler would pair two in a vector, whose idle lanes raise the invalid flag.
                let packing = (packing(A, a) * uses[B] as f32 + packing(B, b) * uses[A] as f32)
                    / (uses[A] * uses[B]) as f32;
                // A narrow row has too few chains to hide their latency.
                let (reals, least) = (lanes.size() * unit, cycles::LATENCY / 2.0);
                let waits = reals < machine.lanes && self.is_far(B) && *b == Reading::InPlace;
                let masking =
                    if waits { cycles::FAR_MASK } else { f32::from(machine.is_ragged(reals)) };
                let least = (least + masking) / machine.strips(reals) as f32;
                (
                    machine.strips(reals),
                    least.max(cycles::across(product.unit, has_own_lanes) + packing),
                )
            }
            Kernel::Along(_) => {
                let run = k.adjacent(B, product.unit).min(BLOCK);
                let reals = lanes.size().next_multiple_of(GROUP_LANES / 2) * unit;
                let scale =
                    if has_own_lanes && machine.is_wide() { cycles::WIDE_TRANSPOSING } else { 1.0 };
                (
                    machine.strips(reals),
                    scale * cycles::along(unit, has_own_lanes, rows.size(), run),
                )
            }
        };
        let vectors = (vectors * rows.size()) as f32;
        let summing = k.len() as f32 * (vectors * per_vector).max(cycles::LATENCY);
        let waiting = [A, B].map(|it| self.far_runs(chunks, [&own_lanes, &own_rows], it));
        let per_chunk = cycles::CHUNK
            + summing
            + cycles::FAR_RUN * (waiting[A] + waiting[B])
            + vectors * (cycles::COPY + self.writing(&own_lanes));
        (lanes.len() * rows.len()) as f32 * per_chunk
    }

    /// Cycles to move a vector of these lanes from a stage to C, if they are not adjacent there.
    pub(super) fn writing(&self, lanes: &Axes) -> f32 {
        if lanes.adjacent(C, self.product.unit) == lanes.len() {
            0.0
        } else {
            self.moving(lanes, C, false)
        }
    }

    /// Cycles to move a vector of these lanes between an operand and scratch.
    fn moving(&self, lanes: &Axes, operand: usize, is_transposable: bool) -> f32 {
        let (unit, per_vector) =
            (self.product.unit, self.machine.lanes / self.product.unit as usize);
        match lanes.even_run(operand) {
            (step, run) if run >= per_vector && (step == unit || step == 0 && unit == 1) => {
                2.0 * cycles::COPY
            }
            _ if is_transposable => cycles::TRANSPOSE,
            _ => cycles::COPY * per_vector as f32,
        }
    }

    /// How many runs of a factor one chunk waits for. Those of a packed one end with each sweep.
    fn far_runs(&self, chunks: &Chunks, kept: [&Axes; 2], factor: usize) -> f32 {
        let reading = [chunks.a, chunks.b][factor];
        if reading == Reading::Shared || !self.is_far(factor) || self.k.len() == 0 {
            return 0.0;
        }
        let terms = match chunks.kernel {
            Kernel::Across { depth, .. } if reading == Reading::Packed => {
                Cut::new(&self.k, depth).full()
            }
            _ => self.k.clone(),
        };
        let all = kept.into_iter().chain([&terms]).flat_map(Axes::iter).copied();
        let mut own: Axes = all.filter(|axis| axis.strides[factor] != 0).collect();
        own.arrange(factor);
        (own.len() / own.adjacent(factor, self.product.unit)) as f32
            * (self.k.len() / terms.len()) as f32
    }
}
