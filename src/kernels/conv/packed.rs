//! A filter that is packed once and used many times.

use std::fmt;

use super::regions::{Memo, memo_bytes};
use crate::executor::Serial;
use crate::kernels::Isa;
use crate::kernels::contract::copy_on;
use crate::kernels::gemm::{self, Source};
use crate::tensor::{Element, Error, Layout, Tensor, View, ViewMut, refuse};

/// A filter for [`Conv::with_packed`](super::Conv::with_packed), copied into the order that the
/// kernel reads. It helps most on small images.
///
/// ```
/// use unsnag::{Conv, PackedFilter, Serial, Tensor};
///
/// let filter = PackedFilter::new(&Tensor::from_fn(&[16, 3, 5, 5], |_| 1.0f32)?, 1)?;
/// let (pixels, mut out) = (Tensor::from_fn(&[1, 8, 8, 3], |_| 2.0)?, Tensor::zeros(&[1, 4, 4, 16])?);
/// let order = [0, 3, 1, 2]; // Both have their channels last.
/// Conv::with_packed(pixels.view().permute(&order)?, &filter).run(&Serial, out.view_mut().permute(&order)?)?;
/// assert_eq!(out.as_slice()[0], 150.0);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedFilter<T: Element> {
    data: Tensor<T>,
    /// The filter's shape, with the output channels fastest, then the input channels, then space.
    layout: Layout,
    groups: usize,
    /// How far apart the groups are, and how each is stored.
    pub(super) source: (isize, Source),
    pub(super) memo: Memo,
}

impl<T: Element> PackedFilter<T> {
    /// Copies the filter of a convolution with so many groups.
    ///
    /// # Errors
    /// If no such convolution has a filter of this shape, or the memory cannot be had.
    pub fn new<'a>(filter: impl Into<View<'a, T>>, groups: usize) -> Result<Self, Error> {
        Self::for_isa(filter.into(), groups, Isa::current())
    }

    /// The most memory that a filter of this shape keeps. Some kilobytes of that are taken when it
    /// is first used.
    ///
    /// # Errors
    /// If no such convolution has a filter of this shape.
    pub fn bytes_for(shape: &[usize], groups: usize) -> Result<usize, Error> {
        let storage = Self::storage(shape, groups, Isa::current())?;
        let elements = Layout::row_major(&storage)?.len().saturating_mul(size_of::<T>());
        Ok(elements.saturating_add(memo_bytes(Layout::row_major(&shape[2..])?.len())))
    }

    /// Groups, panels, terms and columns. Vectors run across the groups of a depthwise filter, so
    /// it is all one panel.
    fn storage(shape: &[usize], groups: usize, isa: Isa) -> Result<[usize; 4], Error> {
        if !(3..=5).contains(&shape.len()) || groups == 0 || !shape[0].is_multiple_of(groups) {
            refuse!(Shape, "no convolution with {groups} groups has a filter of shape {shape:?}");
        }
        let (outs, terms) = (shape[0] / groups, Layout::row_major(&shape[1..])?.len());
        if outs == 0 || outs == 1 && shape[1] == 1 {
            return Ok([1, 1, terms, shape[0]]);
        }
        let width = gemm::panel_width::<T::RealPart>(isa, outs);
        Ok([groups, outs.div_ceil(width), terms, width])
    }

    /// With no elements, so that it can only be planned for.
    pub(super) fn outline(shape: &[usize], groups: usize, isa: Isa) -> Result<Self, Error> {
        let (storage, rank) =
            (Layout::row_major(&Self::storage(shape, groups, isa)?)?, shape.len());
        let order: Vec<_> = [rank - 1, rank - 2].into_iter().chain(0..rank - 2).collect();
        let layout =
            Layout::row_major(&[&shape[2..], &[shape[1], shape[0]]].concat())?.permute(&order)?;
        let is_plain = shape[..2] == [groups, 1] || storage.is_empty();
        let source = if is_plain {
            (1, Source::Strided)
        } else {
            (storage.strides()[0], Source::Panels(storage.shape()[2]))
        };
        Ok(Self { data: Tensor::zeros(&[0])?, layout, groups, source, memo: Memo::new() })
    }

    /// The result must be used with `isa`.
    pub(in crate::kernels) fn for_isa(
        filter: View<'_, T>,
        groups: usize,
        isa: Isa,
    ) -> Result<Self, Error> {
        let storage @ [parts, panels, terms, width] = Self::storage(filter.shape(), groups, isa)?;
        let (mut data, rank) = (Tensor::zeros(&storage)?, filter.shape().len());
        let source = filter.permute(&(2..rank).chain([1, 0]).collect::<Vec<_>>())?;
        let outs = filter.shape()[0] / parts;
        for (index, panel) in
            data.as_mut_slice().chunks_exact_mut((terms * width).max(1)).enumerate()
        {
            let (first, len) = (
                index / panels * outs + index % panels * width,
                width.min(outs - index % panels * width),
            );
            let shape = [&source.shape()[..rank - 1], &[width]].concat();
            let mut panel = ViewMut::new(panel, &shape)?.slice(rank - 1, 0..len)?;
            copy_on(isa, &Serial, &source.slice(rank - 1, first..first + len)?, &mut panel)?;
        }
        Ok(Self { data, ..Self::outline(filter.shape(), groups, isa)? })
    }

    /// The shape of the filter.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub(super) fn groups(&self) -> usize {
        self.groups
    }

    /// The storage, with the filter's shape. Its elements are in place only for `Source::Strided`.
    pub(super) fn view(&self) -> View<'_, T> {
        // SAFETY: the storage has at least as many elements, and is borrowed. An outline is never run.
        unsafe { View::from_raw_parts(self.data.as_slice().as_ptr(), self.layout.clone()) }
    }
}

impl<T: Element> fmt::Debug for PackedFilter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedFilter")
            .field("shape", &self.shape())
            .field("groups", &self.groups)
            .finish_non_exhaustive()
    }
}
