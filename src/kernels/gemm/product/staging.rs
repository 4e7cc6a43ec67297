//! Making the product of a box, and moving its operands to stages.

use smallvec::SmallVec;

use super::{Level, Product};
use crate::kernels::axes::{A, Axes, Axis, B, BIAS, C, Offsets};
use crate::kernels::gemm::pack::padded;
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::{MIN_PADDED_BYTES, MIN_TANGLED, VERY_FAR_BYTES};

impl Product {
    /// Whether A and B are too large for the core's own caches, even if each box reads only a part.
    pub(in crate::kernels::gemm) fn far_factors(&self) -> [bool; 2] {
        [(A, &self.m), (B, &self.n)].map(|(factor, own)| {
            self.is_far[factor]
                || (self.batch.len() * own.len()).saturating_mul(self.k.len())
                    > VERY_FAR_BYTES / self.element_bytes()
        })
    }

    /// Whether a factor has only short runs along its terms, in their order, nor along its rows or
    /// columns. Packing would then take it an element at a time, or wait for each line.
    pub(in crate::kernels::gemm) fn is_tangled(&self, factor: usize) -> bool {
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
    pub(in crate::kernels::gemm) fn for_box(&self, origin: Offsets, axes: &[Axis]) -> Self {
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
    pub(in crate::kernels::gemm) fn stage_c(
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
    pub(in crate::kernels::gemm) fn stage_factor(
        &mut self,
        factor: usize,
        has_terms_first: bool,
    ) -> (isize, Axes) {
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
}
