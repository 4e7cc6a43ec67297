//! A product whose output lies in another order than its factors, a box at a time. Each box is
//! summed into a dense stage, in the order that suits the factors, and then copied to its place.

use super::Why;
use super::machine::Machine;
use super::orient::{Placement, orient};
use crate::kernels::axes::{A, Axes, B, BIAS, C};
use crate::kernels::copy::Boxes;
use crate::kernels::gemm::product::Product;
use crate::kernels::simd::MAX_LANES;
use crate::kernels::tuning::UNCACHED_BYTES;
use crate::kernels::tuning::staged::{
    FEW_TERMS, FEWEST_BOXES, MAX_BOX_BYTES, MAX_TERMS, MIN_BOX_BYTES,
};

pub struct Staged {
    pub boxes: Boxes,
    /// Of the stage.
    pub bytes: usize,
    /// Whether the copy from the stage uses streaming stores.
    pub is_streaming: bool,
    pub why: Why,
}

/// One box as a product into the stage, and the offset and axes of the copy from there to C.
pub struct StagedBox {
    pub product: Product,
    pub place: isize,
    pub axes: Axes,
}

impl Staged {
    #[inline]
    pub fn new(product: &Product, machine: &Machine) -> Option<Self> {
        let may_suit = product.packed_b.is_none()
            && product.k.len() <= MAX_TERMS
            && product.output_bytes() >= MIN_BOX_BYTES;
        let (why, element) = (may_suit.then(|| why(product, machine))??, product.element_bytes());
        let share = (product.outputs() / FEWEST_BOXES).saturating_mul(element);
        let bytes = share.clamp(MIN_BOX_BYTES, MAX_BOX_BYTES);
        let boxes = Boxes::new(product.kept(), &product.k, product.unit, element, bytes);
        let is_streaming = overwrites_memory(product) && !machine.is_skylake_server;
        Some(Self { boxes, bytes, is_streaming, why })
    }

    pub fn get(&self, whole: &Product, machine: &Machine, index: usize) -> StagedBox {
        let (origin, axes) = self.boxes.get(index);
        let mut product = whole.for_box(origin, &axes);
        product.sums_in_order = is_alike_either_way(whole, machine);
        orient(&mut product, machine, Placement::Free);
        let place = product.origin[C];
        let mut axes = product.make_c_dense(A);
        axes.strides_mut().for_each(|(_, strides)| strides[BIAS] = 0);
        axes.spell_out(product.unit);
        axes.arrange(C);
        StagedBox { product, place, axes }
    }
}

/// A reason to go through a stage, if there is one.
fn why(product: &Product, machine: &Machine) -> Option<Why> {
    let &Product { ref batch, ref m, ref n, ref k, unit, .. } = product;
    let run = n.iter().next().filter(|axis| axis.strides[C] == unit).map_or(0, |axis| axis.len);
    let fits_vectors = run == n.len() || run > 0 && !machine.is_ragged(run * unit as usize);
    let is_matrix = m.iter().count() <= 1 && n.iter().count() <= 1;
    if [A, B, C].iter().any(|&operand| batch.unit_extent(operand, unit) > 1) {
        Some("an operand's fastest axis is of the batch")
    } else if n.crosses(B, C, unit) {
        Some("B and C have their columns in different orders")
    } else if !fits_vectors && !is_matrix {
        Some("C's columns are not adjacent in whole vectors")
    } else if k.len() <= FEW_TERMS && overwrites_memory(product) {
        let is_slower = machine.is_skylake_server && is_alike_either_way(product, machine);
        (!is_slower).then_some("a short sum cannot hide fetching C from memory")
    } else {
        None
    }
}

fn overwrites_memory(product: &Product) -> bool {
    product.output_bytes() > UNCACHED_BYTES && !product.reads_c
}

/// Whether tiles sum each element in one pass, with a stage or without. Only then may the model of
/// the CPU decide between the two.
fn is_alike_either_way(product: &Product, machine: &Machine) -> bool {
    let Product { batch, m, n, k, .. } = product;
    k.len() <= FEW_TERMS
        && k.iter().count() <= 1
        && m.len().min(n.len()) >= MAX_LANES
        && batch.len() == 1
        && !product.is_complex()
        && !machine.is_portable()
}
