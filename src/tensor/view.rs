//! A read-only view.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::{Error, Layout, Stored, Tensor, ViewMut, refuse};

/// Borrowed elements with a shape and any strides. Making one copies nothing.
///
/// ```
/// use unsnag::View;
///
/// let data = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let matrix = View::new(&data, &[2, 3])?;
/// assert_eq!(matrix.t().to_vec()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// assert_eq!(matrix.index_axis(1, 2)?.to_vec()?, [3.0, 6.0]);
/// let backwards = View::strided(&data, 5, &[3], &[-2])?;
/// assert_eq!(backwards.to_vec()?, [6.0, 4.0, 2.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a, T> {
    // Not a slice: the gaps between the elements may belong to a `ViewMut`.
    pub(crate) first: *const T,
    pub(crate) layout: Layout,
    pub(super) borrow: PhantomData<&'a [T]>,
}

// SAFETY: a view is a shared borrow of its elements.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: nothing writes through a view, so threads that share one only read.
unsafe impl<T: Sync> Sync for View<'_, T> {}

impl<'a, T: Stored> View<'a, T> {
    /// Views all of `data` in row-major order.
    ///
    /// # Errors
    /// If the shape does not have as many elements as `data`.
    #[inline]
    pub fn new(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        let layout = layout_of_all(data.len(), shape)?;
        Ok(Self { first: data.as_ptr(), layout, borrow: PhantomData })
    }

    /// Views the elements at `offset + index · strides`.
    ///
    /// # Errors
    /// If any of them is outside `data`.
    #[inline]
    pub fn strided(
        data: &'a [T],
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        let layout = Layout::strided(shape, strides)?;
        layout.check_fits(offset, data.len())?;
        Ok(Self { first: data.as_ptr().wrapping_add(offset), layout, borrow: PhantomData })
    }

    /// Views memory that is not a Rust slice. `first` points to the element at index zero.
    ///
    /// # Safety
    /// Every element of the layout must be aligned, initialised and in one allocation, and nothing
    /// may write to it during `'a`. To ask a kernel for shapes or scratch where there are no elements
    /// yet, give it the [`Layout`] itself as its [`Operand`](crate::Operand).
    #[inline]
    pub unsafe fn from_raw_parts(first: *const T, layout: Layout) -> Self {
        Self { first, layout, borrow: PhantomData }
    }

    /// The address of the element at index zero.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        self.first
    }

    /// The shape and the strides.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The element at `index`, if there is one.
    pub fn get(&self, index: &[usize]) -> Option<T> {
        // SAFETY: `offset_of` checked the index, and the view borrows that element.
        self.layout.offset_of(index).map(|offset| unsafe { self.first.offset(offset).read() })
    }

    /// The elements as a slice, if they are contiguous in row-major order.
    pub fn as_slice(&self) -> Option<&'a [T]> {
        self.layout.is_row_major().then(|| match self.layout.len() {
            0 => &[][..],
            // SAFETY: these are exactly the view's elements.
            len => unsafe { std::slice::from_raw_parts(self.first, len) },
        })
    }

    /// The elements one by one, in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> + use<'a, T> {
        let view = self.clone();
        // SAFETY: the offset is that of an element, and the closure keeps the borrow.
        self.layout.offsets().map(move |offset| unsafe { view.as_ptr().offset(offset).read() })
    }

    /// The elements in row-major order.
    ///
    /// # Errors
    /// If the memory cannot be had, as for a huge broadcast.
    pub fn to_vec(&self) -> Result<Vec<T>, Error> {
        let (mut elements, len) = (Vec::new(), self.layout.len());
        let refused = |_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) };
        elements.try_reserve_exact(len).map_err(refused)?;
        elements.extend(self.iter());
        Ok(elements)
    }

    fn part(&self, (layout, offset): (Layout, isize)) -> Self {
        Self { first: self.first.wrapping_offset(offset), layout, borrow: PhantomData }
    }

    /// Swaps the last two axes, if there are two.
    #[inline]
    pub fn t(&self) -> Self {
        self.part((self.layout.clone().transposed(), 0))
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this view.
    ///
    /// # Errors
    /// If `order` does not name each axis once.
    pub fn permute(&self, order: &[usize]) -> Result<Self, Error> {
        Ok(self.part((self.layout.permute(order)?, 0)))
    }

    /// Keeps a range of one axis.
    ///
    /// # Errors
    /// If the axis or the range is out of bounds.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
        Ok(self.part(self.layout.sliced(axis, range)?))
    }

    /// Keeps one index of an axis, and drops the axis.
    ///
    /// # Errors
    /// If the axis or the index is out of bounds.
    pub fn index_axis(&self, axis: usize, index: usize) -> Result<Self, Error> {
        Ok(self.part(self.layout.indexed(axis, index)?))
    }

    /// Reverses one axis.
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn flip(&self, axis: usize) -> Result<Self, Error> {
        Ok(self.part(self.layout.flipped(axis)?))
    }

    /// Repeats the elements along new leading axes, and along axes of extent 1, as NumPy does.
    ///
    /// # Errors
    /// If another extent differs.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self, Error> {
        Ok(self.part((self.layout.broadcast(shape)?, 0)))
    }

    /// The same elements in the same row-major order, with another shape.
    ///
    /// # Errors
    /// If the sizes differ, or the strides would need a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        Ok(self.part((self.layout.reshape(shape)?, 0)))
    }
}

#[inline(always)]
pub(super) fn layout_of_all(len: usize, shape: &[usize]) -> Result<Layout, Error> {
    let layout = Layout::row_major(shape)?;
    if layout.len() != len {
        refuse!(Shape, "shape {shape:?} has {} elements, but the data has {len}", layout.len());
    }
    Ok(layout)
}

impl<'a, T: Stored> From<&View<'a, T>> for View<'a, T> {
    #[inline]
    fn from(view: &View<'a, T>) -> Self {
        view.clone()
    }
}

impl<'a, T: Stored> From<&'a ViewMut<'_, T>> for View<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.view()
    }
}

impl<'a, T: Stored> From<&'a Tensor<T>> for View<'a, T> {
    #[inline]
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view()
    }
}

impl<T: Stored> View<'_, T> {
    pub(super) fn debug(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        let mut fields = f.debug_struct(name);
        fields.field("shape", &self.shape()).field("strides", &self.layout.strides());
        fields.field("elements", &self.iter().take(SHOWN).collect::<Vec<_>>());
        if self.layout.len() > SHOWN { fields.finish_non_exhaustive() } else { fields.finish() }
    }
}

impl<T: Stored> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug("View", f)
    }
}
