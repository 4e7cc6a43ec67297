//! What the engine computes, as plain data with no pointers.

mod staging;

use std::ops::Range;

use super::pack::{Code, Panel, PanelFormat};
use crate::kernels::axes::{A, Axes, Axis, B, Offsets};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::PAGE_BYTES;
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
    /// Whether A and B are stored as bf16 or f16.
    pub(super) is_narrow: [bool; 2],
    /// Present if B's panels are coded.
    pub(super) code: Option<&'static Code>,
    pub(super) reads_c: bool,
    /// Whether there is a bias or an activation.
    pub(super) finishes: bool,
    /// A residual lies as C does, so C cannot be taken in staged boxes.
    pub(super) has_residual: bool,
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

    /// Whether both factors are stored in the type that is computed in.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.is_narrow == [false; 2] && self.code.is_none()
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

    /// Whether all of a factor's terms compete for one set of the first-level cache.
    pub(super) fn has_terms_a_page_apart(&self, factor: usize) -> bool {
        let step = self.k.even_run(factor).0.unsigned_abs();
        step > 0 && step.wrapping_mul(self.real_bytes).is_multiple_of(PAGE_BYTES)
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

    /// Turns the product into its transpose, which has the same elements.
    pub(super) fn transpose(&mut self) {
        std::mem::swap(&mut self.m, &mut self.n);
        self.is_transposed ^= true;
        self.origin.swap(A, B);
        self.is_far.reverse();
        self.is_narrow.reverse();
        self.line_offsets.iter_mut().for_each(|offsets| offsets.reverse());
        for axes in [&mut self.batch, &mut self.m, &mut self.n, &mut self.k] {
            axes.swap(A, B);
        }
    }
}
