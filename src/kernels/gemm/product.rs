//! What the engine computes.

use std::ops::Range;

use super::axes::{A, Axes, Axis, B, BIAS, C, Offsets};
use super::finish::Affine;
use super::plan::FAR_BYTES;
use crate::kernels::Activation;
use crate::tensor::{Element, Real};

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

/// `C = activation(α · A · B + β · C + bias)` for each item of a batch, where each of the four
/// dimensions may be several axes of the operands.
///
/// At the offsets that the axes give, A, B and the bias must be readable, and C must be writable,
/// distinct, and apart from the others. C must be initialised unless β is 0. Offsets count real
/// numbers, so a complex element is 2 wide.
#[derive(Clone)]
pub struct Product<T> {
    pub(super) batch: Axes,
    /// The rows of A and C.
    pub(super) m: Axes,
    /// The columns of B and C, which vectors run along.
    pub(super) n: Axes,
    /// The sum.
    pub(super) k: Axes,
    pub(super) a: *const T,
    pub(super) b: *const T,
    pub(super) c: *mut T,
    pub(super) bias: Option<Affine<T>>,
    /// Real and imaginary parts.
    pub(super) alpha: [T; 2],
    pub(super) beta: [T; 2],
    pub(super) activation: Activation,
    /// Present if the elements are complex.
    pub(super) complex: Option<Conjugate>,
    pub(super) source: Source,
    /// The sum is cut into this many parts, whose results lie one after another in C.
    pub(super) parts: usize,
    /// Whether A and B are parts of factors too large for the core's own caches.
    pub(super) is_far: [bool; 2],
    /// Whether the terms must be added one by one, however few the columns.
    pub(super) sums_in_order: bool,
}

// SAFETY: threads only read through a product, but for the blocks of C that each has claimed.
unsafe impl<T: Send + Sync> Sync for Product<T> {}

/// Which complex operands are conjugated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conjugate {
    pub a: bool,
    pub b: bool,
}

/// How B is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Strided,
    /// Some rows of a real matrix that has so many, as row-major panels of
    /// [`panel_width`](super::panel_width) columns, the last padded. Its strides only say which axes it
    /// has, the order of its terms, and where each item of the batch starts.
    Panels(usize),
}

impl<T: Real> Product<T> {
    /// `c = a · b`, of one element each until axes are added.
    #[inline]
    pub fn new<E: Element<RealPart = T>>(a: *const E, b: *const E, c: *mut E) -> Self {
        Self {
            batch: Axes::new(),
            m: Axes::new(),
            n: Axes::new(),
            k: Axes::new(),
            a: a.cast(),
            b: b.cast(),
            c: c.cast(),
            bias: None,
            alpha: [T::ONE, T::ZERO],
            beta: [T::ZERO; 2],
            activation: Activation::Identity,
            complex: E::IS_COMPLEX.then(Conjugate::default),
            source: Source::Strided,
            parts: 1,
            is_far: [false; 2],
            sums_in_order: false,
        }
    }

    /// How many real numbers an element is.
    #[inline]
    pub(super) fn unit(&self) -> isize {
        if self.complex.is_some() { 2 } else { 1 }
    }

    #[inline]
    pub(super) fn element_bytes(&self) -> usize {
        self.unit() as usize * size_of::<T>()
    }

    #[inline]
    fn in_reals(&self, axis: Axis) -> Axis {
        // The stride of an axis too short to use it may be anything.
        Axis { strides: axis.strides.map(|stride| stride.wrapping_mul(self.unit())), ..axis }
    }

    /// Adds an axis of C, with strides in elements. If it leaves one factor alone, its items share
    /// that factor as rows or columns do.
    #[inline]
    pub fn keep(&mut self, axis: Axis) {
        self.place(self.in_reals(axis));
    }

    /// The same, but panels of B stay apart even if A is the same for all.
    pub fn keep_as_batch(&mut self, axis: Axis) {
        match self.source {
            Source::Strided => self.keep(axis),
            Source::Panels(_) => self.batch.push(self.in_reals(axis)),
        }
    }

    #[inline]
    fn place(&mut self, axis: Axis) {
        match axis.strides {
            [_, 0, ..] => self.m.push(axis),
            [0, ..] => self.n.push(axis),
            _ => self.batch.push(axis),
        }
    }

    /// Adds an axis to sum over, with its strides in A and B.
    #[inline]
    pub fn sum(&mut self, len: usize, [a, b]: [isize; 2]) {
        let axis = self.in_reals(Axis { len, strides: [a, b, 0, 0] });
        self.k.push(axis);
    }

    /// Sets α and β, after the axes. As in BLAS, α = 0 reads neither factor.
    #[inline]
    pub fn scale(&mut self, alpha: [T; 2], beta: [T; 2]) {
        self.beta = beta;
        if alpha == [T::ZERO; 2] || self.k.len() == 0 {
            self.k = Axes::new();
            self.k.push(Axis { len: 0, strides: [self.unit(), 0, 0, 0] });
            // An empty factor's strides were never checked against any memory.
            for axes in [&mut self.batch, &mut self.m, &mut self.n] {
                axes.strides_mut().for_each(|(_, strides)| strides[A..=B].fill(0));
            }
            self.source = Source::Strided;
            // The empty sum is then -0, the one number that leaves the sign of any zero alone.
            self.alpha[0] = if beta == [T::ZERO; 2] { T::ONE } else { -T::ONE };
        } else {
            self.alpha = alpha;
        }
    }

    #[inline]
    pub fn finish_with<E: Element<RealPart = T>>(
        &mut self,
        bias: Option<Affine<E>>,
        activation: Activation,
    ) {
        (self.bias, self.activation) = (bias.map(Affine::cast), activation);
    }

    #[inline]
    pub fn conjugate(&mut self, conjugate: Conjugate) {
        self.complex = self.complex.and(Some(conjugate));
    }

    /// Takes B's elements to be real, after the axes. α and β must be real too.
    pub fn make_b_real(&mut self) {
        if self.complex.take().is_some() {
            self.m.push_fastest(Axis { len: 2, strides: [1, 0, 1, 1] });
        }
    }

    #[inline]
    pub fn read_b_from(&mut self, source: Source) {
        self.source = source;
    }

    #[inline]
    pub(super) fn outputs(&self) -> usize {
        self.batch.len() * self.m.len() * self.n.len()
    }

    /// The axes of C.
    pub(super) fn kept(&self) -> impl Iterator<Item = &Axis> {
        self.n.iter().chain(self.m.iter()).chain(self.batch.iter())
    }

    /// The same product for a box of C.
    pub(super) fn part(&self, origin: Offsets, axes: &[Axis]) -> Self {
        let mut part = Self {
            batch: Axes::new(),
            m: Axes::new(),
            n: Axes::new(),
            k: self.k.clone(),
            a: self.a.wrapping_offset(origin[A]),
            b: self.b.wrapping_offset(origin[B]),
            c: self.c.wrapping_offset(origin[C]),
            bias: self.bias.map(|bias| bias.wrapping_offset(origin[BIAS])),
            is_far: [&self.m, &self.n].map(|own| {
                (self.batch.len() * own.len()).saturating_mul(self.k.len())
                    > FAR_BYTES / self.element_bytes()
            }),
            ..*self
        };
        axes.iter().for_each(|&axis| part.place(axis));
        part
    }

    /// Makes it write to `dense`, with the columns fastest. Returns the axes of C as it was, with
    /// the strides of `dense` as those of the factor `role`.
    pub(super) fn redirect(&mut self, dense: *mut T, role: usize) -> Axes {
        let (mut former, mut step) = (Axes::new(), self.unit());
        for axes in [&mut self.n, &mut self.m, &mut self.batch] {
            for (len, strides) in axes.strides_mut() {
                let mut both = [0, 0, strides[C], strides[BIAS]];
                (both[role], strides[C]) = (step, step);
                former.push(Axis { len, strides: both });
                step *= len as isize;
            }
            axes.fuse();
        }
        self.c = dense;
        former
    }

    /// The item of the batch, the part of its sum, and that part's terms, for a block's `item`.
    #[inline]
    pub(super) fn part_of(&self, item: usize) -> (usize, usize, Range<usize>) {
        let (terms, parts) = (self.k.len(), self.parts);
        if parts == 1 {
            return (item, 0, 0..terms);
        }
        // Even, so as not to cut through a complex number.
        let start = |part: usize| terms.min(part * terms.div_ceil(parts).next_multiple_of(2));
        (item / parts, item % parts, start(item % parts)..start(item % parts + 1))
    }

    /// Whether vectors would fit the rows of A and C, and not the columns.
    #[inline]
    pub(super) fn is_column_major(&self) -> bool {
        self.source == Source::Strided
            && self.m.unit_extent(C, 1) > 1
            && self.m.unit_extent(A, 1) > 1
    }

    /// Turns the product into its transpose, which has the same elements.
    pub(super) fn transpose(&mut self) {
        std::mem::swap(&mut self.m, &mut self.n);
        std::mem::swap(&mut self.a, &mut self.b);
        self.is_far.reverse();
        self.complex = self.complex.map(|Conjugate { a, b }| Conjugate { a: b, b: a });
        let swap = |(_, strides): (usize, &mut Offsets)| strides.swap(A, B);
        for axes in [&mut self.batch, &mut self.m, &mut self.n, &mut self.k] {
            axes.strides_mut().for_each(swap);
        }
    }
}
