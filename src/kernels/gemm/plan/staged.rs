//! A product whose output lies in another order than its factors, a box at a time. Each box is
//! summed into a dense stage, in the order that suits the factors, and then copied to its place.

use super::Why;
use super::direct::Direct;
use super::machine::Machine;
use super::orient::{Placement, orient};
use crate::kernels::axes::{A, Axes, B, BIAS, C};
use crate::kernels::copy::Boxes;
use crate::kernels::gemm::product::Product;
use crate::kernels::tuning::UNCACHED_BYTES;
use crate::kernels::tuning::staged::{
    FEW_TERMS, FEWEST_BOXES, MAX_BOX_BYTES, MAX_TERMS, MAX_TERMS_IF_DIRECT, MIN_BOX_BYTES,
};

pub struct Staged {
    pub boxes: Boxes,
    /// Of the stage.
    pub bytes: usize,
    /// Whether the copy from the stage uses streaming stores.
    pub is_streaming: bool,
    /// The factor whose order the stage has, if its boxes take the direct route.
    like: Option<usize>,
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
    pub fn new(product: &Product, direct: Option<&Direct>, machine: &Machine) -> Option<Self> {
        let may_suit = product.packed_b.is_none()
            && product.k.len() <= MAX_TERMS
            && product.output_bytes() >= MIN_BOX_BYTES;
        let (why, element) =
            (may_suit.then(|| why(product, direct, machine))??, product.element_bytes());
        let share = (product.outputs() / FEWEST_BOXES).saturating_mul(element);
        let bytes = share.clamp(MIN_BOX_BYTES, MAX_BOX_BYTES);
        let boxes = Boxes::new(product.kept(), &product.k, product.unit, element, bytes);
        let is_streaming = overwrites_memory(product) && !machine.is_skylake_server;
        let like = direct.map(|direct| if direct.is_transposed { A } else { B });
        Some(Self { boxes, bytes, is_streaming, like, why })
    }

    pub fn get(&self, whole: &Product, machine: &Machine, index: usize) -> StagedBox {
        let (origin, axes) = self.boxes.get(index);
        let mut product = whole.for_box(origin, &axes);
        if self.like.is_none() {
            orient(&mut product, machine, Placement::Free);
        }
        let place = product.origin[C];
        let mut axes = product.make_c_dense(A, self.like);
        axes.strides_mut().for_each(|(_, strides)| strides[BIAS] = 0);
        axes.spell_out(product.unit, [1, 0, 1, 0]);
        axes.arrange(C);
        StagedBox { product, place, axes }
    }
}

/// A reason to go through a stage, if there is one.
fn why(product: &Product, direct: Option<&Direct>, machine: &Machine) -> Option<Why> {
    let &Product { ref batch, ref m, ref n, ref k, unit, .. } = product;
    let run = n.iter().next().filter(|axis| axis.strides[C] == unit).map_or(0, |axis| axis.len);
    let fits_vectors = run == n.len() || run > 0 && !machine.is_ragged(run * unit as usize);
    let is_matrix = m.iter().count() <= 1 && n.iter().count() <= 1;
    let is_direct = direct.is_some();
    if direct.is_some_and(|it| it.is_scattered) && k.len() <= MAX_TERMS_IF_DIRECT {
        Some("few terms, and C lies in another order than the larger factor")
    } else if !is_direct && [A, B, C].iter().any(|&operand| batch.unit_extent(operand, unit) > 1) {
        Some("an operand's fastest axis is of the batch")
    } else if !is_direct && n.crosses(B, C, unit) {
        Some("B and C have their columns in different orders")
    } else if !is_direct && !fits_vectors && !is_matrix {
        Some("C's columns are not adjacent in whole vectors")
    } else if k.len() <= FEW_TERMS && overwrites_memory(product) && !machine.is_skylake_server {
        Some("a short sum cannot hide fetching C from memory")
    } else {
        None
    }
}

fn overwrites_memory(product: &Product) -> bool {
    product.output_bytes() > UNCACHED_BYTES && !product.reads_c
}
