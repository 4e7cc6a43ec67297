//! A tensor that owns its elements.

use std::fmt;
use std::marker::PhantomData;

use super::view::layout_of_all;
use super::{Error, Layout, Stored, View, ViewMut, refuse};

/// A vector load that straddles two cache lines costs as much as two loads.
pub const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Owned elements, contiguous in row-major order.
///
/// ```
/// let matrix = unsnag::Tensor::from_fn(&[2, 3], |i| i as f32)?;
/// assert_eq!(matrix.view().get(&[1, 0]), Some(3.0));
/// # Ok::<(), unsnag::Error>(())
/// ```
pub struct Tensor<T> {
    /// Padding for alignment, and then exactly the elements.
    pub(super) storage: Vec<T>,
    pub(super) padding: usize,
    pub(super) layout: Layout,
}

impl<T: Stored> Tensor<T> {
    /// All zeros, aligned for the kernels.
    ///
    /// # Errors
    /// If the shape is past the limits of [`Layout`], or the memory cannot be had.
    pub fn zeros(shape: &[usize]) -> Result<Self, Error> {
        let layout = Layout::row_major(shape)?;
        let Some(bytes) = layout.len().checked_mul(size_of::<T>()).filter(|&n| n < usize::MAX / 4)
        else {
            refuse!(TooLarge, "shape {shape:?} has more elements than memory can hold");
        };
        // Pages of padding are never touched, and so cost only addresses.
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE };
        let most_padding = alignment / size_of::<T>();
        let mut storage: Vec<T> = bytemuck::try_zeroed_vec(layout.len() + most_padding)
            .map_err(|()| Error::OutOfMemory { bytes })?;
        let padding = storage.as_ptr().addr().wrapping_neg() % alignment / size_of::<T>();
        storage.truncate(padding + layout.len());
        prefer_huge_pages(&mut storage[padding..]);
        Ok(Self { storage, padding, layout })
    }

    /// Takes over `data`, in row-major order, without a copy.
    ///
    /// # Errors
    /// If the shape does not have as many elements as `data`.
    pub fn from_vec(data: Vec<T>, shape: &[usize]) -> Result<Self, Error> {
        Ok(Self { layout: layout_of_all(data.len(), shape)?, storage: data, padding: 0 })
    }

    /// Calls `element` with each position in row-major order, from 0.
    ///
    /// # Errors
    /// As for [`zeros`](Self::zeros).
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(usize) -> T) -> Result<Self, Error> {
        let mut tensor = Self::zeros(shape)?;
        tensor.as_mut_slice().iter_mut().enumerate().for_each(|(i, slot)| *slot = element(i));
        Ok(tensor)
    }

    /// The shape and the strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The elements in row-major order.
    #[inline]
    pub fn as_slice(&self) -> &[T] {
        &self.storage[self.padding..]
    }

    /// The elements in row-major order.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.storage[self.padding..]
    }

    /// The elements in row-major order. They may be moved within their allocation.
    pub fn into_vec(mut self) -> Vec<T> {
        self.storage.drain(..self.padding);
        self.storage
    }

    /// Lends the elements for reading.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View { first: self.as_slice().as_ptr(), layout: self.layout.clone(), borrow: PhantomData }
    }

    /// Lends the elements for writing.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::whole(&mut self.storage[self.padding..], self.layout.clone())
    }

    /// The same elements in the same order, with another shape.
    ///
    /// # Errors
    /// If the sizes differ.
    pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
        Ok(Self { layout: layout_of_all(self.layout.len(), shape)?, ..self })
    }
}

/// A kernel's strided walks miss the TLB far less in huge pages, and fault far less often.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn prefer_huge_pages<T>(data: &mut [T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(data) >= HUGE_PAGE {
        let whole_pages = size_of_val(data) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is ours, and the advice changes no contents. It may be refused.
        unsafe { libc::madvise(data.as_mut_ptr().cast(), whole_pages, libc::MADV_HUGEPAGE) };
    }
}

/// Like `Vec`'s, it aborts if the memory cannot be had. [`View::to_vec`] gives an error instead.
impl<T: Stored> Clone for Tensor<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::zeros(self.shape()).unwrap_or_else(|_| {
            std::alloc::handle_alloc_error(std::alloc::Layout::for_value(self.as_slice()))
        });
        copy.as_mut_slice().copy_from_slice(self.as_slice());
        copy
    }
}

impl<T: Stored> PartialEq for Tensor<T> {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.as_slice() == other.as_slice()
    }
}

impl<T: Stored> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().debug("Tensor", f)
    }
}
