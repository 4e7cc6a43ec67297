//! A writable view.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::view::layout_of_all;
use super::{Error, Layout, Stored, Tensor, View};

/// Elements borrowed for writing, with a shape and any strides that keep them apart.
///
/// The methods that make another view consume this one; [`view_mut`](Self::view_mut) lends it.
///
/// ```
/// use unsnag::ViewMut;
///
/// let mut data = [0.0f32; 6];
/// let (mut left, mut right) = ViewMut::new(&mut data, &[2, 3])?.split_at(1, 1)?;
/// left.fill(1.0);
/// right.fill(2.0);
/// assert_eq!(data, [1.0, 2.0, 2.0, 1.0, 2.0, 2.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
///
/// An output cannot also be an input:
///
/// ```compile_fail,E0502
/// let mut square = unsnag::Tensor::<f32>::zeros(&[2, 2]).unwrap();
/// unsnag::Matmul::new(&square, &square).run(&unsnag::Serial, &mut square);
/// ```
pub struct ViewMut<'a, T> {
    first: *mut T,
    layout: Layout,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a view is an exclusive borrow of its elements.
unsafe impl<T: Send> Send for ViewMut<'_, T> {}
// SAFETY: a shared reference to it only reads.
unsafe impl<T: Sync> Sync for ViewMut<'_, T> {}

impl<'a, T: Stored> ViewMut<'a, T> {
    /// Views all of `data` in row-major order.
    ///
    /// # Errors
    /// If the shape does not have as many elements as `data`.
    #[inline]
    pub fn new(data: &'a mut [T], shape: &[usize]) -> Result<Self, Error> {
        let layout = layout_of_all(data.len(), shape)?;
        Ok(Self::whole(data, layout))
    }

    /// `layout` must be row-major, and as long as `data`.
    #[inline]
    pub(super) fn whole(data: &'a mut [T], layout: Layout) -> Self {
        Self { first: data.as_mut_ptr(), layout, borrow: PhantomData }
    }

    /// Views the elements at `offset + index · strides`.
    ///
    /// # Errors
    /// If any of them is outside `data`, or the strides, sorted by size, do not each step over all
    /// the smaller ones.
    pub fn strided(
        data: &'a mut [T],
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        let layout = Layout::strided(shape, strides)?;
        layout.check_fits(offset, data.len())?;
        // SAFETY: every element is inside `data`, which we borrow exclusively.
        unsafe { Self::from_raw_parts(data.as_mut_ptr().wrapping_add(offset), layout) }
    }

    /// Views memory that is not a Rust slice. `first` points to the element at index zero.
    ///
    /// # Errors
    /// If the layout may overlap itself, as for [`strided`](Self::strided).
    ///
    /// # Safety
    /// Every element of the layout must be aligned and in one allocation, and nothing else may
    /// read or write it during `'a`. It must be initialised before it is read; a kernel with β = 0
    /// does not read its output.
    pub unsafe fn from_raw_parts(first: *mut T, layout: Layout) -> Result<Self, Error> {
        layout.check_distinct()?;
        Ok(Self { first, layout, borrow: PhantomData })
    }

    /// The address of the element at index zero.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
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

    /// Lends the elements for reading.
    pub fn view(&self) -> View<'_, T> {
        View { first: self.first, layout: self.layout.clone(), borrow: PhantomData }
    }

    /// Lends the elements for writing.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut { first: self.first, layout: self.layout.clone(), borrow: PhantomData }
    }

    /// The element at `index`, if there is one.
    pub fn get_mut(&mut self, index: &[usize]) -> Option<&mut T> {
        // SAFETY: the offset is that of an element, and `self` stays borrowed.
        self.layout.offset_of(index).map(|offset| unsafe { &mut *self.first.offset(offset) })
    }

    /// The elements as a slice, if they are contiguous in row-major order.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        self.layout.is_row_major().then(|| match self.layout.len() {
            0 => &mut [][..],
            // SAFETY: these are exactly the view's elements, and `self` stays borrowed.
            len => unsafe { std::slice::from_raw_parts_mut(self.first, len) },
        })
    }

    /// Sets every element.
    pub fn fill(&mut self, value: T) {
        // SAFETY: `offsets` gives only the view's elements, which it borrows exclusively.
        self.layout.offsets().for_each(|offset| unsafe { self.first.offset(offset).write(value) });
    }

    /// The callers give up `self`, and make parts that share no element.
    fn part(&self, (layout, offset): (Layout, isize)) -> Self {
        Self { first: self.first.wrapping_offset(offset), layout, borrow: PhantomData }
    }

    /// See [`View::t`].
    #[inline]
    pub fn t(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// See [`View::permute`].
    ///
    /// # Errors
    /// As for that method.
    pub fn permute(self, order: &[usize]) -> Result<Self, Error> {
        Ok(self.part((self.layout.permute(order)?, 0)))
    }

    /// See [`View::slice`].
    ///
    /// # Errors
    /// As for that method.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
        Ok(self.part(self.layout.sliced(axis, range)?))
    }

    /// See [`View::index_axis`].
    ///
    /// # Errors
    /// As for that method.
    pub fn index_axis(self, axis: usize, index: usize) -> Result<Self, Error> {
        Ok(self.part(self.layout.indexed(axis, index)?))
    }

    /// See [`View::flip`].
    ///
    /// # Errors
    /// As for that method.
    pub fn flip(self, axis: usize) -> Result<Self, Error> {
        Ok(self.part(self.layout.flipped(axis)?))
    }

    /// See [`View::reshape`].
    ///
    /// # Errors
    /// As for that method.
    pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
        Ok(self.part((self.layout.reshape(shape)?, 0)))
    }

    /// The elements before `index` along `axis`, and the rest. Both can be written at once.
    ///
    /// # Errors
    /// If the axis or the index is out of bounds.
    pub fn split_at(self, axis: usize, index: usize) -> Result<(Self, Self), Error> {
        let before = self.layout.sliced(axis, 0..index)?;
        let after = self.layout.sliced(axis, index..self.shape()[axis])?;
        Ok((self.part(before), self.part(after)))
    }
}

impl<'a, T: Stored> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    #[inline]
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        view.view_mut()
    }
}

impl<'a, T: Stored> From<&'a mut Tensor<T>> for ViewMut<'a, T> {
    #[inline]
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl<T: Stored> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().debug("ViewMut", f)
    }
}
