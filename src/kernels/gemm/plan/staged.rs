//! A product whose operands lie in different orders, a box of C at a time. Each box is summed into a dense
//! stage, in the order that suits the factors, and then copied to its place. Its part of a factor may be
//! copied to a stage first.

use super::Why;
use super::direct::{Direct, Reading};
use super::machine::Machine;
use super::orient::{Placement, orient};
use crate::kernels::axes::{A, Axes, B, BIAS, C};
use crate::kernels::copy::{Boxes, Factor};
use crate::kernels::gemm::product::Product;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::UNCACHED_BYTES;
use crate::kernels::tuning::staged::*;

pub struct Staged {
    pub boxes: Boxes,
    /// Of the stages of A, B and C, or 0 for none.
    pub bytes: [usize; 3],
    /// Whether the copy from the stage uses streaming stores.
    pub is_streaming: bool,
    /// The factor whose order C's stage has, if the boxes take the direct route.
    like: Option<usize>,
    pub why: Why,
}

/// One box as a product of its stages, and the offset and axes of the copy for each operand that has one.
pub struct StagedBox {
    pub product: Product,
    pub factors: [Option<(isize, Axes)>; 2],
    pub output: (isize, Axes),
}

impl Staged {
    #[inline]
    pub fn new(product: &Product, direct: Option<&Direct>, machine: &Machine) -> Option<Self> {
        let (outputs, terms) = (product.outputs(), product.k.len());
        let is_large = product.output_bytes() >= MIN_BOX_BYTES
            || outputs.saturating_mul(terms) >= MIN_MULTIPLICATIONS;
        (product.packed_b.is_none() && terms <= MAX_TERMS && is_large)
            .then(|| Self::cut(product, direct, machine))?
    }

    fn cut(product: &Product, direct: Option<&Direct>, machine: &Machine) -> Option<Self> {
        let (Product { k, unit, .. }, element) = (product, product.element_bytes());
        let is_staged = [A, B].map(|factor| match direct {
            Some(direct) => {
                [direct.a, direct.b] == [Reading::Packed; 2]
                    && k.len() > MAX_TERMS_IF_DIRECT
                    && k.adjacent(factor, *unit) * element < CACHE_LINE
            }
            None => product.is_tangled(factor),
        });
        let why = match is_staged {
            [false, false] if product.output_bytes() < MIN_BOX_BYTES => return None,
            [false, false] => why(product, direct, machine)?,
            _ => "a factor has no whole cache lines along one dimension",
        };
        let least = MIN_BOX_BYTES.min(MIN_BOX_MULTIPLICATIONS / k.len().max(1) * element);
        let bytes =
            (product.outputs() / FEWEST_BOXES).saturating_mul(element).clamp(least, MAX_BOX_BYTES);
        let factors = is_staged.map(|is_staged| Factor {
            cost: if is_staged { STAGING_COST } else { 0.0 }
                + PACKING_COST * (1.0 + TILE_TERMS / k.len().max(1) as f32),
            limit: is_staged.then_some(MAX_FACTOR_BYTES / element),
        });
        let boxes = Boxes::new(product.kept(), k, *unit, element, bytes, factors);
        let first = boxes.get(0).1;
        let part = |it: usize| {
            first
                .iter()
                .chain(k.iter())
                .filter(|axis| axis.strides[it] != 0)
                .map(|axis| axis.len)
                .product::<usize>()
        };
        let bytes = [A, B, C].map(|it| {
            if it == C || is_staged[it] {
                (part(it) * element).next_multiple_of(CACHE_LINE)
            } else {
                0
            }
        });
        let is_streaming = overwrites_memory(product) && !machine.is_skylake_server;
        let like = direct.map(|direct| if direct.is_transposed { A } else { B });
        Some(Self { boxes, bytes, is_streaming, like, why })
    }

    pub fn get(&self, whole: &Product, machine: &Machine, index: usize) -> StagedBox {
        let (origin, axes) = self.boxes.get(index);
        let mut product = whole.for_box(origin, &axes);
        let factors = [A, B].map(|it| {
            (self.bytes[it] > 0).then(|| product.make_factor_dense(it, self.like.is_some()))
        });
        if self.like.is_none() {
            orient(&mut product, machine, Placement::Free);
        }
        let mut axes = product.make_c_dense(A, self.like);
        axes.strides_mut().for_each(|(_, strides)| strides[BIAS] = 0);
        axes.spell_out(product.unit, [1, 0, 1, 0]);
        axes.arrange(C);
        StagedBox { product, factors, output: (origin[C], axes) }
    }
}

/// A reason to go through a stage of C, if there is one.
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
    } else if k.len() <= FEW_TERMS
        && m.len().min(n.len()) > k.len()
        && overwrites_memory(product)
        && !machine.is_skylake_server
    {
        Some("a short sum cannot hide fetching C from memory")
    } else {
        None
    }
}

fn overwrites_memory(product: &Product) -> bool {
    product.output_bytes() > UNCACHED_BYTES && !product.reads_c
}
