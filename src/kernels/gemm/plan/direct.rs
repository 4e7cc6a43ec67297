//! Products with little to reuse, such as elementwise ones and batches of short dot products.
//! Vectors run along one axis of the output, or along the sum, straight from the operands.

use super::machine::Machine;
use super::orient;
use crate::kernels::axes::{A, Axes, Axis, B, C};
use crate::kernels::gemm::product::Product;
use crate::kernels::tuning::cycles;
use crate::kernels::tuning::direct::MAX_TERMS;

pub struct Direct {
    /// The axis of the output that chunks lie along.
    pub along: Axis,
    /// The next axis in an operand that `along` strides over. It is walked first, to use the
    /// rest of those cache lines.
    pub near: Axes,
    pub rest: Axes,
    /// Whether vectors run along the sum.
    pub follows_terms: bool,
    pub cycles: f32,
}

impl Direct {
    /// There is none if tiles would be faster.
    #[inline]
    pub fn new(product: &Product, machine: &Machine) -> Option<Self> {
        let Product { batch, m, n, k, .. } = product;
        let has_no_reuse = k.len() <= 1 && m.len().min(n.len()) == 1;
        let may_suit = product.packed_b.is_none()
            && (batch.len() > 1 || has_no_reuse)
            && k.len() / product.parts <= MAX_TERMS;
        may_suit.then(|| Self::cheapest(product, machine))?
    }

    fn cheapest(product: &Product, machine: &Machine) -> Option<Self> {
        let (unit, lanes, terms) = (product.unit, machine.lanes, product.k.len() as f32);
        let moving = |axis: &Axis, it: usize| cycles::strided(axis.strides[it], unit, lanes);
        let runs = product.k.iter().next().filter(|axis| axis.strides[A..=B] == [unit; 2]);
        let following =
            runs.map_or(f32::MAX, |run| cycles::along_terms(terms, run.len, unit, lanes));
        let across = |axis: &Axis| terms * (1.0 + moving(axis, A) + moving(axis, B));
        let cost = |axis: &Axis| {
            let per_vector = across(axis).min(following) + moving(axis, C);
            let per_line = machine.strips(axis.len) as f32 * per_vector
                + cycles::CHUNK
                + cycles::CHUNK_TERM * terms;
            per_line * (product.outputs() / axis.len) as f32
        };
        let along = *product.kept().min_by(|one, other| cost(one).total_cmp(&cost(other)))?;
        let per_item = cycles::ITEM + orient::cost(product, machine);
        if cost(&along) >= product.batch.len() as f32 * per_item {
            return None;
        }

        let mut rest: Axes =
            product.kept().filter(|axis| axis.strides[C] != along.strides[C]).copied().collect();
        rest.arrange(C);
        let strided =
            [C, A, B].into_iter().filter(|&it| along.strides[it].unsigned_abs() > unit as usize);
        let near = strided.filter_map(|it| rest.remove(|axis| axis.strides[it] == unit)).collect();
        let follows_terms = following < across(&along);
        Some(Self { along, near, rest, follows_terms, cycles: cost(&along) })
    }
}
