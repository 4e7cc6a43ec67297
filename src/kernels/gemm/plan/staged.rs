//! A product whose operands lie in different orders, a box of C at a time. Each box is summed into a dense
//! stage, in the order that suits the factors, and then copied to its place. Its part of a factor may be
//! copied to a stage first.

use super::Why;
use super::direct::{Direct, Reading};
use super::machine::Machine;
use super::orient::{Placement, orient};
use crate::kernels::axes::{A, Axes, B, BIAS, C};
use crate::kernels::copy::{Boxes, Factor};
use crate::kernels::gemm::pack::padded;
use crate::kernels::gemm::product::Product;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::staged::*;
use crate::kernels::tuning::{MIN_PADDED_BYTES, cycles};

pub struct Staged {
    /// Whether A and B have stages too.
    is_staged: [bool; 2],
    /// Whether the copy from the stage uses streaming stores.
    pub is_streaming: bool,
    /// The factor whose order C's stage has, if the boxes take the direct route.
    like: Option<usize>,
    pub why: Why,
}

/// The boxes for some number of threads.
pub struct Staging<'a> {
    plan: &'a Staged,
    whole: &'a Product,
    pub boxes: Boxes,
    /// For the stages of A and B.
    has_terms_first: [bool; 2],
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
        (product.packed_b.is_none() && !product.has_residual && terms <= MAX_TERMS && is_large)
            .then(|| Self::cut(product, direct, machine))?
    }

    fn cut(
        product @ Product { m, n, k, .. }: &Product,
        direct: Option<&Direct>,
        machine: &Machine,
    ) -> Option<Self> {
        let is_staged = match direct {
            Some(direct) => helps_direct(product, direct, machine),
            None => [A, B].map(|factor| product.is_tangled(factor)),
        };
        let is_staged = [A, B].map(|it| is_staged[it] && !product.is_narrow[it]);
        let why = match is_staged {
            [false, false] if product.output_bytes() < MIN_BOX_BYTES => return None,
            [false, false] => why(product, direct, machine)?,
            _ => "a factor has only short runs along each dimension",
        };
        let is_streaming = machine.streams_output(product.output_bytes()) && !product.reads_c;
        let is_thin = |direct: &&Direct| {
            direct.chunks.a != Reading::Shared || m.len().min(n.len()) <= k.len()
        };
        let like = direct.filter(is_thin).map(|direct| if direct.is_transposed { A } else { B });
        Some(Self { is_staged, is_streaming, like, why })
    }

    /// Each of these numbers of threads has boxes of its own, and stands for those up to the next.
    pub const THREADS: [usize; 3] = [1, 2, 5];

    pub fn for_threads<'a>(
        &'a self,
        whole: &'a Product,
        machine: &Machine,
        threads: usize,
    ) -> Staging<'a> {
        let (Product { k, unit, .. }, element) = (whole, whole.element_bytes());
        let fewest =
            FEWEST_BOXES[Self::THREADS.iter().filter(|&&least| threads >= least).count() - 1];
        let least = MIN_BOX_BYTES.min(MIN_BOX_MULTIPLICATIONS / k.len().max(1) * element);
        let bytes =
            whole.outputs().div_ceil(fewest).saturating_mul(element).clamp(least, MAX_BOX_BYTES);
        let factors = self.is_staged.map(|is_staged| Factor {
            cost: if is_staged { STAGING_COST } else { 0.0 }
                + PACKING_COST * (1.0 + TILE_TERMS / k.len().max(1) as f32),
            limit: is_staged.then_some(MAX_FACTOR_BYTES / element),
        });
        let boxes = Boxes::new(whole.kept(), k, *unit, element, bytes, factors);
        let has_terms_first = [self.like.is_some(); 2];
        let mut staging = Staging { plan: self, whole, boxes, has_terms_first };
        if self.like.is_none() && self.is_staged.contains(&true) && k.len() >= MIN_TERMS_FIRST {
            // Tiles read the factor that gives their rows along its terms.
            let is_transposed = staging.get(machine, 0).product.is_transposed;
            staging.has_terms_first[if is_transposed { B } else { A }] = true;
        }
        staging
    }
}

impl Staging<'_> {
    /// The most that any box has in the stages of A, B and C.
    pub fn bytes(&self, machine: &Machine) -> [usize; 3] {
        let StagedBox { product, factors, .. } = self.get(machine, 0);
        let span = |(_, axes): (isize, Axes)| {
            1 + axes.iter().map(|axis| (axis.len - 1) * axis.strides[C] as usize).sum::<usize>()
        };
        let [a, b] = factors.map(|copy| copy.map_or(0, span) * product.real_bytes);
        // The first box is the largest, but another may lie the other way round, and have more padding.
        let padded = |bytes: usize| bytes + bytes.div_ceil(MIN_PADDED_BYTES / (2 * CACHE_LINE));
        [a, b, padded(padded(product.output_bytes()))]
            .map(|bytes| bytes.next_multiple_of(CACHE_LINE))
    }

    pub fn get(&self, machine: &Machine, index: usize) -> StagedBox {
        let Self { whole, plan: &Staged { is_staged, like, .. }, .. } = *self;
        let (origin, axes) = self.boxes.get(index);
        let mut product = whole.for_box(origin, &axes);
        let factors = [A, B]
            .map(|it| is_staged[it].then(|| product.stage_factor(it, self.has_terms_first[it])));
        if like.is_none() {
            orient(&mut product, machine, Placement::Free);
        }
        let mut axes = product.stage_c(A, like, |len| {
            if len * whole.real_bytes >= MIN_PADDED_BYTES {
                padded(len, whole.real_bytes)
            } else {
                len
            }
        });
        axes.strides_mut().for_each(|(_, strides)| strides[BIAS] = 0);
        axes.spell_out(product.unit, [1, 0, 1, 0]);
        axes.arrange(C);
        StagedBox { product, factors, output: (origin[C], axes) }
    }
}

/// Which factors to stage with their terms adjacent, if that makes the direct route faster.
fn helps_direct(
    product @ Product { batch, m, n, k, .. }: &Product,
    direct: &Direct,
    machine: &Machine,
) -> [bool; 2] {
    let is_short =
        [A, B].map(|it| k.adjacent(it, product.unit) * product.element_bytes() < CACHE_LINE);
    let copied =
        [(A, m), (B, n)].map(|(it, own)| usize::from(is_short[it]) * batch.len() * own.len());
    let along = cycles::along(product.unit as usize, true, 1, k.len()) * product.unit as f32
        / machine.lanes as f32;
    let per_term =
        cycles::STAGE * (copied[A] + copied[B]) as f32 + along * product.outputs() as f32;
    is_short
        .map(|it| it && k.len() > MAX_TERMS_IF_DIRECT && k.len() as f32 * per_term < direct.cycles)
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
    } else {
        None
    }
}
