//! What the engine computes, as plain data with no pointers.

use std::ops::Range;

use smallvec::SmallVec;

use super::pack::{Panel, PanelFormat, padded};
use crate::kernels::axes::{A, Axes, Axis, B, BIAS, C, Offsets};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::{MIN_PADDED_BYTES, MIN_TANGLED, VERY_FAR_BYTES};
use crate::tensor::Element;

pub const MAX_MULTIPLICATIONS: u64 = (1 << 61) - 1;

/// Whether the engine takes a product with these extents in its output and in its sum. There is
/// room to spell out the parts of complex numbers, and an empty axis counts as 1.
#[inline]
pub fn is_countable(
    outputs: impl IntoIterator<Item = usize>,
    terms: impl IntoIterator<Item = usize>,
) -> bool {
    let times = |count: u64, len: usize| count.saturating_mul(len.max(1) as u64);
    let (outputs, terms) = (outputs.into_iter().fold(1, times), terms.into_iter().fold(1, times));
    outputs.max(terms) <= isize::MAX as u64 / 4
        && outputs.saturating_mul(terms) <= MAX_MULTIPLICATIONS
}

/// The shape of `C = A · B` for each item of a batch, where each of the four dimensions may be
/// several axes of the operands. Offsets count real numbers, so a complex element is 2 wide.
#[derive(Clone, Default)]
pub struct Product {
    pub batch: Axes,
    /// The rows of A and C.
    pub m: Axes,
    /// The columns of B and C, which vectors run along.
    pub n: Axes,
    /// The terms of the sum.
    pub k: Axes,
    pub real_bytes: usize,
    /// How many real numbers an element is.
    pub unit: isize,
    /// Present if B was packed earlier. Its strides then only say which axes it has, the order of
    /// its terms, and where each item of the batch starts.
    pub packed_b: Option<PanelFormat>,
    pub regions: Option<Regions>,
    /// Whether the terms are summed in the order of their axes, whatever the other dimensions are.
    pub has_fixed_order: bool,

    // What a route depends on in the operands.
    pub(super) reads_c: bool,
    /// Whether there is a bias or an activation.
    pub(super) finishes: bool,
    pub(super) scales: Scales,
    /// Whether B is the transpose of A, in the same memory, and there is one axis of terms.
    pub(super) is_gram: bool,
    /// How far into a cache line A and B start, if that is known.
    pub(super) line_offsets: Option<[usize; 2]>,

    // How it derives from the product of the user's call.
    pub(super) level: Level,
    pub(super) is_transposed: bool,
    pub(super) origin: Offsets,
    /// Whether A and B are parts of factors too large for the core's own caches.
    pub(super) is_far: [bool; 2],
}

/// What α and β take to apply.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scales {
    /// They are 1 and 0.
    #[default]
    None,
    Real,
    Complex,
}

/// Some routes cut a product into smaller ones. Each of those may take only routes further down.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Level {
    #[default]
    Call,
    /// Terms that did not fill a square, and those that did.
    Edge,
    Squares,
    /// Some parts of a split sum.
    Split,
    Box,
}

/// The rows lie in regions that each sum only some of the terms, as the windows of a convolution do
/// where they meet padding. The offsets of rows and terms in A and C then come from a list of
/// [`Region`](super::Region)s. The batch is one axis, and the columns are adjacent in B and C.
#[derive(Clone, Copy)]
pub struct Regions {
    /// How many passes the terms are summed in, and the most terms in one.
    pub passes: usize,
    pub depth: usize,
    /// There is one column, one pass, and one term in each run. The items of the batch are adjacent
    /// in A, B and C, and the bias repeats over them or is adjacent too.
    pub is_depthwise: bool,
}

impl Product {
    /// Of one element each, until axes are added.
    #[inline]
    pub fn new<E: Element>() -> Self {
        let (real_bytes, unit) = (size_of::<E::RealPart>(), E::REALS);
        Self { real_bytes, unit, ..Self::default() }
    }

    /// Adds an axis of C, with strides in elements. If it leaves one factor alone, its items share
    /// that factor as rows or columns do.
    #[inline]
    pub fn keep(&mut self, axis: Axis) {
        self.place(axis.scaled(self.unit));
    }

    #[inline]
    pub(super) fn place(&mut self, axis: Axis) {
        match axis.strides {
            [_, 0, ..] => self.m.push(axis),
            [0, ..] => self.n.push(axis),
            _ => self.batch.push(axis),
        }
    }

    /// Adds an axis to sum over, with its strides in A and B.
    #[inline]
    pub fn sum(&mut self, len: usize, [a, b]: [isize; 2]) {
        self.k.push(Axis { len, strides: [a, b, 0, 0] }.scaled(self.unit));
    }

    /// Takes B's elements to be real, after the axes. α and β must be real too.
    pub fn make_b_real(&mut self) {
        if std::mem::replace(&mut self.unit, 1) == 2 {
            self.m.push_fastest(Axis { len: 2, strides: [1, 0, 1, 1] });
        }
    }

    #[inline]
    pub(super) fn is_complex(&self) -> bool {
        self.unit == 2
    }

    #[inline]
    pub(super) fn element_bytes(&self) -> usize {
        self.unit as usize * self.real_bytes
    }

    #[inline]
    pub(super) fn outputs(&self) -> usize {
        self.batch.len() * self.m.len() * self.n.len()
    }

    #[inline]
    pub(super) fn output_bytes(&self) -> usize {
        self.outputs().saturating_mul(self.element_bytes())
    }

    /// The axes of C.
    pub(super) fn kept(&self) -> impl Iterator<Item = &Axis> {
        self.n.iter().chain(self.m.iter()).chain(self.batch.iter())
    }

    /// Whether B's offsets are those of the transpose of A.
    pub(super) fn has_twin_factors(&self) -> bool {
        let Self { batch, m, n, k, .. } = self;
        let is_alike = |axis: &Axis| axis.strides[A] == axis.strides[B];
        [m, n, k].iter().all(|axes| axes.iter().count() == 1)
            && (m.len(), m.step(A)) == (n.len(), n.step(B))
            && batch.iter().chain(k.iter()).all(is_alike)
    }

    pub(super) fn b_starts_a_line(&self) -> bool {
        let moved = (self.origin[B] as usize).wrapping_mul(self.real_bytes);
        self.line_offsets.is_some_and(|it| it[B].wrapping_add(moved).is_multiple_of(CACHE_LINE))
    }

    /// The panels of some columns of a B that is read where it lies, from `term` on. They start at
    /// a multiple of the tile's `width`, and `lanes` is a power of two.
    #[inline]
    pub(super) fn panels(
        &self,
        term: usize,
        columns: Range<usize>,
        [width, lanes]: [usize; 2],
    ) -> impl Iterator<Item = Panel> {
        let (step, packed) =
            (self.k.even_run(B).0, self.packed_b.map(|it| (it, columns.start / width)));
        pieces(columns, width).enumerate().map(move |(index, own)| match packed {
            Some((format, first)) => format.panel(first + index, term),
            None => {
                let offset = self.n.locate(own.start)[B] + term as isize * step;
                Panel { offset, step, is_ragged: own.len() & (lanes - 1) != 0 }
            }
        })
    }

    /// Whether A and B are too large for the core's own caches, even if each box reads only a part.
    pub(super) fn far_factors(&self) -> [bool; 2] {
        [(A, &self.m), (B, &self.n)].map(|(factor, own)| {
            self.is_far[factor]
                || (self.batch.len() * own.len()).saturating_mul(self.k.len())
                    > VERY_FAR_BYTES / self.element_bytes()
        })
    }

    /// Whether a factor has only short runs along its terms, in their order, nor along its rows or
    /// columns. Packing would then take it an element at a time, or wait for each line.
    pub(super) fn is_tangled(&self, factor: usize) -> bool {
        let mut own = if factor == A { &self.m } else { &self.n }.clone();
        own.arrange(factor);
        let [across, along] = [&own, &self.k].map(|axes| axes.adjacent(factor, self.unit));
        let is_matrix = across * along == own.len() * self.k.len()
            || own.iter().chain(self.k.iter()).count() <= 2 && across.max(along) > 1;
        let len = (self.batch.len() * own.len()).saturating_mul(self.k.len());
        self.packed_b.is_none()
            && !is_matrix
            && len >= MIN_TANGLED
            && across.max(along) * self.element_bytes() < CACHE_LINE
    }

    /// The same product for a box of C, with the operands as this one sees them.
    pub(super) fn for_box(&self, origin: Offsets, axes: &[Axis]) -> Self {
        let [batch, m, n] = [Axes::new(), Axes::new(), Axes::new()];
        let (k, is_far, level) = (self.k.clone(), self.far_factors(), Level::Box);
        let mut part = Self {
            batch,
            m,
            n,
            k,
            level,
            is_far,
            origin,
            is_transposed: false,
            is_gram: false,
            line_offsets: None,
            ..*self
        };
        axes.iter().for_each(|&axis| part.place(axis));
        part
    }

    /// Moves C to a stage: with the columns fastest, or with its axes in the order of a factor's. Returns the
    /// axes of C as it was, with the stage's strides as those of the factor `role`. `spaced` gives the
    /// step from one row or item to the next, for their length.
    pub(super) fn stage_c(
        &mut self,
        role: usize,
        like: Option<usize>,
        spaced: impl Fn(usize) -> usize,
    ) -> Axes {
        let dimensions = [&mut self.n, &mut self.m, &mut self.batch].into_iter().enumerate();
        let mut axes: SmallVec<[_; 8]> = dimensions
            .flat_map(|(dimension, axes)| axes.strides_mut().map(move |it| (dimension, it)))
            .collect();
        if let Some(factor) = like {
            axes.sort_by_key(|(_, (_, strides))| strides[factor].unsigned_abs().wrapping_sub(1));
        }
        let (mut former, mut step, mut last) = (Axes::new(), self.unit as usize, 0);
        for (dimension, (len, strides)) in axes {
            if std::mem::replace(&mut last, dimension) != dimension && like.is_none() {
                step = spaced(step);
            }
            let mut both = [0, 0, strides[C], strides[BIAS]];
            (both[role], strides[C]) = (step as isize, step as isize);
            former.push(Axis { len, strides: both });
            step *= len;
        }
        [&mut self.n, &mut self.m, &mut self.batch].into_iter().for_each(Axes::fuse);
        self.origin[C] = 0;
        former
    }

    /// Moves a factor to a stage, with its terms fastest or its rows or columns, and those in the order of C.
    /// Returns where it was, and the axes of the copy from there.
    pub(super) fn stage_factor(&mut self, factor: usize, has_terms_first: bool) -> (isize, Axes) {
        let own = if factor == A { &mut self.m } else { &mut self.n };
        own.arrange(C);
        let [first, second] = if has_terms_first { [&mut self.k, own] } else { [own, &mut self.k] };
        let (mut copy, mut step) = (Axes::new(), self.unit as usize);
        for (index, axes) in [first, second, &mut self.batch].into_iter().enumerate() {
            for (len, strides) in axes.strides_mut().filter(|it| it.1[factor] != 0) {
                copy.push(Axis::copying(
                    len,
                    std::mem::replace(&mut strides[factor], step as isize),
                    step as isize,
                ));
                step *= len;
            }
            step = if index == 0 || step * self.real_bytes >= MIN_PADDED_BYTES {
                padded(step, self.real_bytes)
            } else {
                step
            };
        }
        self.k.fuse();
        self.is_far[factor] = false;
        copy.spell_out(self.unit, [1, 0, 1, 0]);
        copy.fuse();
        (std::mem::take(&mut self.origin[factor]), copy)
    }

    /// Turns the product into its transpose, which has the same elements.
    pub(super) fn transpose(&mut self) {
        std::mem::swap(&mut self.m, &mut self.n);
        self.is_transposed ^= true;
        self.origin.swap(A, B);
        self.is_far.reverse();
        self.line_offsets.iter_mut().for_each(|offsets| offsets.reverse());
        for axes in [&mut self.batch, &mut self.m, &mut self.n, &mut self.k] {
            axes.swap(A, B);
        }
    }
}
