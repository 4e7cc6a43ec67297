//! Which factor's axes the vectors run along, by a rough count of the cycles each way.

use super::machine::Machine;
use crate::kernels::axes::{A, Axes, B, C};
use crate::kernels::gemm::product::Product;
use crate::kernels::tuning::cycles::{self, COPY, TRANSPOSE};
use crate::kernels::tuning::staged;

/// Whether C's strides stand, or will be made to suit the factors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Fixed,
    Free,
}

/// One way to look at a product: as it is, or as its transpose.
struct Way<'a> {
    m: &'a Axes,
    n: &'a Axes,
    k: &'a Axes,
    a: usize,
    b: usize,
    unit: isize,
    placement: Placement,
}

impl Way<'_> {
    /// A rough count of the cycles.
    fn cost(&self, machine: &Machine) -> f32 {
        let Self { m, n, k, a, b, unit, placement } = *self;
        let lanes = machine.lanes;
        let [rows, columns, terms] = [m.len() * unit as usize, n.len() * unit as usize, k.len()];
        let strips = machine.strips(columns);
        let vectors = |count: usize| count as f32 / lanes as f32;
        // Cycles to move one vector between scratch and an operand that is contiguous along the
        // vectors, across them, or neither.
        let moving = |along: &Axes, across: &Axes, operand| {
            let run = along.unit_extent(operand, unit);
            if along.len() == 1 || run > 1 && run * cycles::COPYABLE_SHARE >= lanes.min(along.len())
            {
                COPY
            } else if across.unit_extent(operand, unit) >= cycles::TRANSPOSABLE_RUN {
                TRANSPOSE
            } else {
                COPY * lanes as f32 / unit as f32
            }
        };
        let a_is_in_place = k.adjacent(a, unit) >= k.len().min(lanes);
        let c_follows_vectors = n.len() == 1 || n.unit_extent(C, unit) > 1;
        let writing = match placement {
            Placement::Free if c_follows_vectors && n.crosses(b, C, unit) => {
                COPY + (TRANSPOSE - COPY) * (terms as f32 / rows as f32).min(1.0)
            }
            Placement::Free if c_follows_vectors => COPY,
            Placement::Free => TRANSPOSE,
            Placement::Fixed if c_follows_vectors => 0.0,
            Placement::Fixed => moving(n, m, C),
        };
        rows as f32 * cycles::tiles(strips, terms)
            + terms as f32 * strips as f32 * moving(n, k, b)
            + if a_is_in_place { 0.0 } else { terms as f32 * vectors(rows) * moving(m, k, a) }
            + m.len() as f32 * strips as f32 * writing
    }
}

/// Whether vectors would fit the rows of A and C, and not the columns.
#[inline]
pub fn is_column_major(Product { m, packed_b, .. }: &Product) -> bool {
    packed_b.is_none() && m.unit_extent(C, 1) > 1 && m.unit_extent(A, 1) > 1
}

/// The cycles for one item of the batch.
pub fn cost(&Product { ref m, ref n, ref k, unit, .. }: &Product, machine: &Machine) -> f32 {
    Way { m, n, k, a: A, b: B, unit, placement: Placement::Fixed }.cost(machine)
}

/// Transposes the product if that is cheaper, and orders the axes of C.
pub fn orient(product: &mut Product, machine: &Machine, placement: Placement) {
    let Product { m, n, k, .. } = &*product;
    let unit = product.unit;
    let plain = Way { m, n, k, a: A, b: B, unit, placement };
    let transposed = Way { m: n, n: m, a: B, b: A, ..plain };
    let is_strided = product.packed_b.is_none();
    if is_strided && transposed.cost(machine) < cycles::TO_TRANSPOSE * plain.cost(machine) {
        product.transpose();
    }
    let Product { batch, m, n, k, .. } = product;
    let is_contiguous = |axes: &Axes, operand| axes.unit_extent(operand, unit) > 1;
    // Where B and C cross, the smaller of the two is the one to transpose. A long sum gets no box to do that in.
    let may_scatter =
        placement == Placement::Free || k.len() > staged::MAX_TERMS && n.crosses(B, C, unit);
    let columns_follow_c =
        is_contiguous(n, C) && (!may_scatter || m.len() > k.len() || !is_contiguous(n, B));
    let rows_follow_c = (is_contiguous(m, C) || n.len() / cycles::C_OVER_A > k.len())
        && placement == Placement::Fixed;
    batch.arrange(C);
    n.arrange(if columns_follow_c { C } else { B });
    m.arrange(if rows_follow_c { C } else { A });
}
