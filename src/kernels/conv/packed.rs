//! A filter that is packed once and used many times.

use std::fmt;

use super::regions::{Memo, memo_bytes};
use crate::kernels::gemm::{self, PanelFormat};
use crate::kernels::narrow::{Half, pack_halves, raw_halves};
use crate::kernels::operand::Operand;
use crate::kernels::packed::{Packed, pack};
use crate::tensor::{Element, Error, Layout, Stored, Tensor, View, refuse};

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
    data: Packed<T>,
    pub(super) packing: Packing,
}

/// All about a packed filter but its elements.
#[derive(Clone, Debug)]
pub struct Packing {
    /// The filter's shape, with the output channels fastest, then the input channels, then space.
    pub layout: Layout,
    pub groups: usize,
    /// That of each group. There is none if the elements lie as the layout says.
    pub format: Option<PanelFormat>,
    pub group_step: usize,
    pub memo: Memo,
}

impl Packing {
    pub fn new<T>(shape: &[usize], groups: usize) -> Result<Self, Error> {
        let rank = shape.len();
        if !(3..=5).contains(&rank) || groups == 0 || !shape[0].is_multiple_of(groups) {
            refuse!(Shape, "no convolution with {groups} groups has a filter of shape {shape:?}");
        }
        let order: Vec<_> = [rank - 1, rank - 2].into_iter().chain(0..rank - 2).collect();
        let layout =
            Layout::row_major(&[&shape[2..], &[shape[1], shape[0]]].concat())?.permute(&order)?;
        // Vectors run across the groups of a depthwise filter, so it has no panels.
        let (outs, has_panels) =
            (shape[0] / groups, shape[..2] != [groups, 1] && !layout.is_empty());
        let format =
            has_panels.then(|| gemm::panel_format(size_of::<T>(), layout.len() / shape[0], outs));
        let group_step = format.map_or(1, |format| format.len(outs));
        // The padded panels must keep to the limits of a tensor too.
        Layout::row_major(&[groups, group_step])?;
        Ok(Self { layout, groups, format, group_step, memo: Memo::new() })
    }

    fn len(&self) -> usize {
        self.format.map_or(self.layout.len(), |_| self.group_step * self.groups)
    }
}

impl<T: Element> PackedFilter<T> {
    /// Copies the filter of a convolution with so many groups.
    ///
    /// # Errors
    /// If no such convolution has a filter of this shape, or the memory cannot be had.
    pub fn new<'a>(filter: impl Into<View<'a, T>>, groups: usize) -> Result<Self, Error> {
        let filter = filter.into();
        let (packing, rank) =
            (Packing::new::<T::RealPart>(filter.shape(), groups)?, filter.shape().len());
        let mut data = Tensor::zeros(&[packing.len()])?;
        let source = in_packed_order(&filter)?;
        let parts = packing.format.map_or(1, |_| groups);
        let (outs, len) = (filter.shape()[0] / parts, packing.len() / parts);
        for part in 0..parts {
            let own = source.slice(rank - 1, part * outs..(part + 1) * outs)?;
            pack(&own, packing.format, &mut data.as_mut_slice()[part * len..][..len])?;
        }
        Ok(Self { data: Packed::Plain(data), packing })
    }

    /// The most memory that a filter of this shape keeps. Some kilobytes of that are taken when it
    /// is first used.
    ///
    /// # Errors
    /// If no such convolution has a filter of this shape.
    pub fn bytes_for(shape: &[usize], groups: usize) -> Result<usize, Error> {
        let elements =
            Packing::new::<T::RealPart>(shape, groups)?.len().saturating_mul(size_of::<T>());
        Ok(elements.saturating_add(memo_bytes(Layout::row_major(&shape[2..])?.len())))
    }

    /// The memory that it keeps.
    pub fn bytes(&self) -> usize {
        self.data.bytes()
    }

    /// The shape of the filter.
    pub fn shape(&self) -> &[usize] {
        self.packing.layout.shape()
    }

    pub(super) fn operand(&self) -> Operand<'_, T> {
        self.data.operand(&self.packing.layout)
    }
}

impl PackedFilter<f32> {
    /// Copies a filter of bf16 or f16, which stays narrow. Its elements take half of what
    /// [`bytes_for`](Self::bytes_for) counts for them.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn from_halves<'a, H: Half>(
        filter: impl Into<View<'a, H>>,
        groups: usize,
    ) -> Result<Self, Error> {
        let filter = raw_halves(&filter.into());
        let (packing, source) =
            (Packing::new::<f32>(filter.shape(), groups)?, in_packed_order(&filter)?);
        let data = match packing.format {
            Some(_) => Packed::Coded(pack_halves(H::for_filter(), &source, groups)?.into()),
            None => {
                Packed::Narrow(Tensor::from_vec(source.to_vec()?, source.shape())?, H::widening())
            }
        };
        Ok(Self { data, packing })
    }
}

/// With the axes of space, then the input channels, and then the output channels.
fn in_packed_order<'a, T: Stored>(filter: &View<'a, T>) -> Result<View<'a, T>, Error> {
    filter.permute(&Vec::from_iter((2..filter.shape().len()).chain([1, 0])))
}

impl<T: Element> fmt::Debug for PackedFilter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PackedFilter");
        fields.field("shape", &self.shape()).field("groups", &self.packing.groups);
        fields.finish_non_exhaustive()
    }
}
