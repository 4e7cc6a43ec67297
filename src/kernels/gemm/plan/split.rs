//! A long sum, cut into parts whose results are added up afterwards.
//!
//! Sums of more than a group must come here, since kernels do not add up groups. Shorter ones come so that
//! threads, or the lanes of a vector, can share them. Along one axis the parts are blocks or groups, so the
//! route changes no bit. With several axes it does, and so it must not depend on the CPU.

use super::Why;
use crate::kernels::axes::{A, Axes, Axis, B, C, Offsets, add};
use crate::kernels::cut::Cut;
use crate::kernels::gemm::order::{BLOCK, FAN, GROUP};
use crate::kernels::gemm::product::{Level, Product, Scales};
use crate::kernels::gemm::ukernel::ALONG_ROWS;
use crate::kernels::tuning::split::*;
use crate::kernels::tuning::staged::MAX_TERMS as STAGED_TERMS;

pub struct Split {
    /// Each box is one part, for each index of the interleaved axis.
    pub terms: Cut,
    interleaved: Axis,
    /// C is summed a box at a time: its columns, rows and items.
    boxes: [Cut; 3],
    /// How many parts are summed at once, and how many levels of totals there are.
    pub room: usize,
    pub levels: usize,
    /// The real numbers in the largest box.
    pub size: usize,
    pub why: Why,
}

/// One box of C as a product into dense scratch, and the axes of its place in C.
pub struct SplitBox {
    product: Product,
    pub place: Offsets,
    pub axes: Axes,
}

impl Split {
    #[inline]
    pub fn new(product: &Product) -> Option<Self> {
        // Other arithmetic has an order of its own, with no groups.
        let has_order = product.code.is_none_or(|code| code.is_decodable);
        let may_suit = product.k.len() >= MIN_TERMS_FOR_LANES || product.k.iter().nth(1).is_some();
        (has_order && may_suit).then(|| Self::cut(product))?
    }

    fn cut(product @ Product { batch, m, n, k, .. }: &Product) -> Option<Self> {
        let (outputs, terms) = (product.outputs(), k.len());
        let (reuse, larger) = (m.len().min(n.len()), if m.len() > n.len() { A } else { B });
        let has_lanes = reuse <= ALONG_ROWS && k.adjacent(larger, product.unit) >= BLOCK;
        let is_tangled = || {
            reuse > 1
                && terms > STAGED_TERMS
                && product.output_bytes() <= MAX_TANGLED_BYTES
                && [A, B].iter().any(|&it| product.is_tangled(it))
        };
        let interleaved = interleaved_axis(product, larger);
        let (why, is_fine) = match () {
            () if interleaved.is_some() => ("short runs of terms lie between the outputs", true),
            () if terms < MIN_TERMS_FOR_LANES => return None,
            () if product.has_fixed_order && k.iter().count() > 1 => ("very many terms", false),
            () if outputs < FEW_OUTPUTS => ("too few outputs to fill vectors", true),
            () if is_tangled() => ("too many terms to stage at once", true),
            () if outputs <= SMALL_OUTPUT
                && !has_lanes
                && (MIN_TERMS..FEW_GROUPS * GROUP).contains(&terms)
                && terms * outputs >= MIN_MULTIPLICATIONS =>
            {
                ("many terms, and few outputs", true)
            }
            () => ("very many terms", false),
        };
        if !is_fine && terms <= GROUP {
            return None;
        }
        let [mut k, mut n, mut m, mut batch] = [k, n, m, batch].map(Axes::clone);
        [&mut n, &mut m, &mut batch].into_iter().for_each(|axes| axes.arrange(C));
        if let Some(format) = product.packed_b {
            k.make_dense(B, format.row(0, 1) as isize);
            n.make_dense(B, (format.row(1, 0) / format.width()) as isize);
        }
        let interleaved =
            interleaved.and_then(|axis| k.remove(|it| *it == axis)).unwrap_or(Axis::UNIT);
        let several = |most| Cut::new(&k, most).evened(BLOCK / 16);
        let terms = match (k.iter().count(), is_fine) {
            _ if interleaved.len > 1 => several(BLOCK),
            (1, true) => Cut::new(&k, BLOCK),
            (1, false) => Cut::new(&k, GROUP),
            (_, true) if outputs < FEW_OUTPUTS => {
                several((terms / FINE_PARTS).clamp(BLOCK, STAGED_TERMS))
            }
            (_, true) => several(STAGED_TERMS),
            (_, false) => Cut::new(&k, GROUP).evened(BLOCK),
        };

        let most = BOX_BYTES / product.element_bytes() / interleaved.len;
        let columns = Cut::new(&n, (most / m.len() / BOX_COLUMNS).max(1) * BOX_COLUMNS);
        let rows = Cut::new(&m, most / columns.size()).evened(1);
        let items = Cut::new(&batch, most / columns.size() / rows.size()).evened(1);
        let size = columns.size() * rows.size() * items.size() * product.unit as usize;
        let parts = terms.len() * interleaved.len;
        let levels = (parts - 1).max(1).ilog(FAN) as usize + 1;
        let room = (MAX_BYTES / product.real_bytes / size).saturating_sub(levels).clamp(1, parts);
        Some(Self { terms, interleaved, boxes: [columns, rows, items], room, levels, size, why })
    }

    pub fn parts(&self) -> usize {
        self.terms.len() * self.interleaved.len
    }

    /// Of the totals and the parts.
    pub fn bytes(&self, product: &Product) -> usize {
        (self.levels + self.room) * self.size * product.real_bytes
    }

    pub fn boxes(&self) -> usize {
        self.boxes.iter().map(Cut::len).product()
    }

    /// A box of each shape.
    pub fn corners(&self) -> impl Iterator<Item = usize> {
        let steps = [1, self.boxes[0].len(), self.boxes[0].len() * self.boxes[1].len()];
        let last = move |side: usize| (self.boxes[side].len() - 1) * steps[side];
        let is_distinct =
            move |bits: &usize| (0..3).all(|side| bits >> side & 1 == 0 || last(side) > 0);
        (0..8)
            .filter(is_distinct)
            .map(move |bits| (0..3).map(|side| (bits >> side & 1) * last(side)).sum())
    }

    pub fn get(&self, whole: &Product, mut index: usize) -> SplitBox {
        let mut product = Product {
            reads_c: false,
            finishes: false,
            has_residual: false,
            scales: Scales::None,
            is_gram: whole.is_gram && self.boxes() == 1,
            level: Level::Split,
            is_far: whole.far_factors(),
            ..whole.clone()
        };
        for (cut, axes) in
            self.boxes.iter().zip([&mut product.n, &mut product.m, &mut product.batch])
        {
            let (origin, size) = cut.get(index % cut.len());
            (*axes, index) = (cut.axes(size), index / cut.len());
            product.origin = add(product.origin, origin);
        }
        let place = product.origin;
        // Vectors will most likely run along the longer side.
        let larger = if product.m.len() > product.n.len() { A } else { B };
        let is_thin =
            product.packed_b.is_none() && product.m.len().min(product.n.len()) <= ALONG_ROWS;
        let mut axes = product.stage_c(B, is_thin.then_some(larger), |len| len);
        axes.spell_out(product.unit, [0, 1, 1, 1]);
        axes.fuse();
        SplitBox { product, place, axes }
    }

    /// Products that each write the results of some parts one after another, and how many parts that is.
    /// Those that end an axis short come last.
    pub fn rounds<'a>(&'a self, own: &'a SplitBox) -> impl Iterator<Item = (Product, usize)> {
        self.kinds().flat_map(move |(kind, rounds)| {
            (0..rounds.len()).map(move |index| self.round(own, &kind, rounds.get(index), &rounds))
        })
    }

    /// One of each shape.
    pub fn outlines<'a>(&'a self, own: &'a SplitBox) -> impl Iterator<Item = Product> {
        self.kinds().flat_map(move |(kind, rounds)| {
            [0, rounds.len() - 1].map(|index| self.round(own, &kind, rounds.get(index), &rounds).0)
        })
    }

    /// The full parts, and the short ones: where they start, their terms, and their rounds.
    fn kinds(&self) -> impl Iterator<Item = ((Offsets, Axes), Cut)> {
        let Cut { axis, extent, ref outer, .. } = self.terms;
        let (whole, each) = (axis.len / extent, self.terms.size() / extent);
        let kinds = [(0, extent, whole), (whole * extent, axis.len % extent, 1)];
        kinds.into_iter().filter(|kind| kind.1 > 0).map(move |(start, len, count)| {
            let along = Axis { len: count, ..axis.scaled(extent as isize) };
            let parts = [self.interleaved, along].iter().chain(outer.iter()).copied().collect();
            let mut k = self.terms.axes(each * len);
            k.fuse();
            ((axis.scaled(start as isize).strides, k), Cut::new(&parts, self.room))
        })
    }

    fn round(
        &self,
        SplitBox { product, axes, .. }: &SplitBox,
        (start, k): &(Offsets, Axes),
        (origin, parts): (Offsets, usize),
        rounds: &Cut,
    ) -> (Product, usize) {
        let origin = add(product.origin, add(*start, origin));
        let (mut product, mut own) =
            (Product { k: k.clone(), origin, ..product.clone() }, rounds.axes(parts));
        own.make_dense(C, axes.len() as isize);
        for &axis in own.iter() {
            // Panels stay apart even if A is the same for all the parts, and a Gram matrix stays square.
            match product.packed_b.is_some() || product.is_gram {
                true => product.batch.push(axis),
                false => product.place(axis),
            }
        }
        (product, parts)
    }
}

/// The larger factor's fastest axis, if that is a short one of the sum, outputs follow it, and nothing is reused. With
/// each of its indices as a part, vectors can run straight through that factor.
fn interleaved_axis(product @ Product { m, n, k, .. }: &Product, larger: usize) -> Option<Axis> {
    let axis = *k.iter().find(|axis| axis.strides[larger] == product.unit)?;
    let own = if larger == A { m } else { n };
    let is_short = axis.len <= MAX_INTERLEAVED && k.len() >= MIN_INTERLEAVED_TERMS * axis.len;
    let is_large = own.len().saturating_mul(k.len()) >= MIN_INTERLEAVED_FACTOR;
    // The small route's sums are never cut, and it takes only even ones.
    let is_free =
        !product.has_fixed_order && product.packed_b.is_none() && k.step(larger).is_none();
    let mut own =
        (is_short && is_large && is_free && m.len().min(n.len()) == 1).then(|| own.clone())?;
    own.arrange(larger);
    (own.adjacent(larger, axis.len as isize * product.unit) >= MIN_INTERLEAVED_OUTPUTS)
        .then_some(axis)
}
