//! A dimension of several axes, cut into boxes that follow each other in its order.

use super::axes::{Axes, Axis, Offsets, add};
use super::pieces::{even_piece, pieces};

/// A box has all of the fastest axes, and some of the next. So all have one shape, but that the last
/// along that axis is only the beginning of it.
#[derive(Clone)]
pub struct Cut {
    inner: Axes,
    pub axis: Axis,
    /// How much of `axis` a full box has.
    pub extent: usize,
    pub outer: Axes,
}

impl Cut {
    /// A box has up to `most` indices, and at least one. No axis may be empty.
    pub fn new(axes: &Axes, most: usize) -> Self {
        let (mut inner, mut rest) = (Axes::new(), axes.iter().copied().peekable());
        while let Some(axis) = rest.next_if(|axis| inner.len() * axis.len <= most) {
            inner.push(axis);
        }
        let axis = rest.next().unwrap_or(Axis::UNIT);
        let extent = (most / inner.len()).clamp(1, axis.len);
        Self { inner, axis, extent, outer: rest.collect() }
    }

    /// With as few boxes, about equally large. Where they can, they have a `multiple` of indices.
    pub fn evened(mut self, multiple: usize) -> Self {
        let fits = |step: &usize| (step * self.inner.len()).is_multiple_of(multiple);
        let step = (0..=multiple.trailing_zeros()).map(|bits| 1 << bits).find(fits);
        let step = step.filter(|&step| step <= self.extent).unwrap_or(1);
        self.extent = even_piece(self.axis.len, self.extent / step * step, step);
        self
    }

    /// How many boxes there are.
    pub fn len(&self) -> usize {
        self.axis.len.div_ceil(self.extent) * self.outer.len()
    }

    /// How many indices a full box has.
    pub fn size(&self) -> usize {
        self.inner.len() * self.extent
    }

    /// The axes of a full box.
    pub fn full(&self) -> Axes {
        self.axes(self.size())
    }

    /// The axes of a box that has so many indices.
    pub fn axes(&self, size: usize) -> Axes {
        let mut axes = self.inner.clone();
        axes.push(Axis { len: size / self.inner.len(), ..self.axis });
        axes
    }

    /// As `get` for each box, with no divisions.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Offsets, usize)> {
        let lines = self.outer.runs(0..self.outer.len());
        let lines = lines.flat_map(|(first, run)| {
            (0..run.len).map(move |it| add(first, run.scaled(it as isize).strides))
        });
        lines.flat_map(move |first| {
            pieces(0..self.axis.len, self.extent).map(move |own| {
                (
                    add(first, self.axis.scaled(own.start as isize).strides),
                    self.inner.len() * own.len(),
                )
            })
        })
    }

    /// Where a box starts, and how many indices it has.
    #[inline]
    pub fn get(&self, index: usize) -> (Offsets, usize) {
        let across = self.axis.len.div_ceil(self.extent);
        let start = index % across * self.extent;
        let origin =
            add(self.outer.locate(index / across), self.axis.scaled(start as isize).strides);
        (origin, self.inner.len() * self.extent.min(self.axis.len - start))
    }
}
