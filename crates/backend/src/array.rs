//! Tensors whose type is known only at run time.

use std::fmt;
use std::marker::PhantomData;

use unsnag::{Executor, Layout, Serial, Stored, Tensor, View};

use crate::error::{bad_shape, misuse};
use crate::slot::Slot;
use crate::{Dtype, Error, Scalar, kernels};

/// A row-major tensor of any [`Dtype`].
///
/// ```
/// use unsnag_backend::{Array, Dtype};
///
/// let tokens = Array::new(&[101i64, 7592, 102], &[1, 3])?;
/// assert_eq!((tokens.dtype(), tokens.shape()), (Dtype::I64, &[1, 3][..]));
/// assert_eq!(tokens.as_slice::<i64>()?[1], 7592);
/// assert!(tokens.as_slice::<f32>().is_err());
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
pub struct Array {
    /// It is aligned for the type, and starts with the elements.
    storage: Box<dyn Storage>,
    dtype: Dtype,
    layout: Layout,
}

pub trait Storage: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: Stored + std::panic::UnwindSafe + std::panic::RefUnwindSafe> Storage for Tensor<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.as_slice())
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.as_mut_slice())
    }
}

impl Array {
    /// All zeros.
    ///
    /// # Errors
    /// If the shape is too large, or the memory cannot be had.
    pub fn zeros(dtype: Dtype, shape: &[usize]) -> Result<Self, Error> {
        let layout = Layout::row_major(shape)?;
        let words = Tensor::<i64>::zeros(&[layout.len().div_ceil(8 / dtype.bytes())])?;
        Ok(Self { storage: Box::new(words), dtype, layout })
    }

    /// Copies elements in row-major order.
    ///
    /// # Errors
    /// If the shape does not have as many, or the memory cannot be had.
    pub fn new<T: Scalar>(elements: &[T], shape: &[usize]) -> Result<Self, Error> {
        ArrayView::new(elements, shape)?.to_array()
    }

    /// Calls `element` with each position in row-major order, from 0.
    ///
    /// # Errors
    /// As for [`zeros`](Self::zeros).
    pub fn from_fn<T: Scalar>(
        shape: &[usize],
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self, Error> {
        let mut array = Self::zeros(T::DTYPE, shape)?;
        array.as_mut_slice()?.iter_mut().enumerate().for_each(|(at, slot)| *slot = element(at));
        Ok(array)
    }

    /// Takes over the bytes of the elements, in this machine's order. It copies only if they are not aligned.
    ///
    /// # Errors
    /// If the shape does not have as many, or the memory cannot be had.
    pub fn from_bytes(dtype: Dtype, shape: &[usize], mut bytes: Vec<u8>) -> Result<Self, Error> {
        let (layout, len) = (Layout::row_major(shape)?, bytes.len());
        if layout.len().checked_mul(dtype.bytes()) != Some(len) {
            bad_shape!("{len} bytes are not the elements of shape {shape:?} and type {dtype}");
        }
        if dtype == Dtype::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if bytes.as_ptr().addr().is_multiple_of(dtype.bytes()) {
            return Ok(Self { storage: Box::new(Tensor::from_vec(bytes, &[len])?), dtype, layout });
        }
        let mut array = Self::zeros(dtype, shape)?;
        array.storage.bytes_mut()[..len].copy_from_slice(&bytes);
        Ok(array)
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The memory of its elements.
    pub fn as_bytes(&self) -> &[u8] {
        &self.storage.bytes()[..self.layout.len() * self.dtype.bytes()]
    }

    /// Its elements.
    ///
    /// # Errors
    /// If they have another type.
    pub fn as_slice<T: Scalar>(&self) -> Result<&[T], Error> {
        check_type::<T>(self.dtype)?;
        Ok(bytemuck::checked::cast_slice(self.as_bytes()))
    }

    /// Its elements, to change.
    ///
    /// # Errors
    /// If they have another type.
    pub fn as_mut_slice<T: Scalar>(&mut self) -> Result<&mut [T], Error> {
        check_type::<T>(self.dtype)?;
        let bytes = &mut self.storage.bytes_mut()[..self.layout.len() * size_of::<T>()];
        Ok(bytemuck::checked::cast_slice_mut(bytes))
    }

    /// The address of its first element, for another language to own it by. A boolean must stay 0 or 1.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.storage.bytes_mut().as_mut_ptr()
    }

    /// Borrows it.
    pub fn view(&self) -> ArrayView<'_> {
        ArrayView { slot: self.slot(0, self.layout.clone()), borrow: PhantomData }
    }

    /// The storage must be aligned for the type, and start with valid elements for all the layout.
    pub(crate) fn in_storage(
        storage: impl Storage + 'static,
        dtype: Dtype,
        layout: Layout,
    ) -> Self {
        Self { storage: Box::new(storage), dtype, layout }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Some of its elements, to read.
    pub(crate) fn slot(&self, offset: usize, layout: Layout) -> Slot {
        let first = self.storage.bytes().as_ptr().cast_mut();
        Slot::new(first.wrapping_add(offset * self.dtype.bytes()), self.dtype, layout)
    }

    pub(crate) fn slot_mut(&mut self) -> Slot {
        Slot::new(self.as_mut_ptr(), self.dtype, self.layout.clone())
    }
}

fn check_type<T: Scalar>(dtype: Dtype) -> Result<(), Error> {
    if dtype != T::DTYPE {
        misuse!("the elements are {dtype}, not {}", T::DTYPE);
    }
    Ok(())
}

macro_rules! from_tensors {
    ($($type:ty),*) => {$(
        impl From<Tensor<$type>> for Array {
            fn from(tensor: Tensor<$type>) -> Self {
                Self { layout: tensor.layout().clone(), dtype: <$type>::DTYPE, storage: Box::new(tensor) }
            }
        }
    )*};
}
from_tensors!(f32, unsnag::bf16, unsnag::f16, i64, i32, i8, u8);

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Array");
        fields.field("dtype", &self.dtype).field("shape", &self.shape()).finish_non_exhaustive()
    }
}

/// Borrowed elements of any [`Dtype`], with any strides.
#[derive(Clone)]
pub struct ArrayView<'a> {
    /// Nothing writes it during `'a`.
    pub(crate) slot: Slot,
    pub(crate) borrow: PhantomData<&'a [u8]>,
}

impl<'a> ArrayView<'a> {
    /// Of elements in row-major order.
    ///
    /// # Errors
    /// If the shape does not have as many.
    pub fn new<T: Scalar>(elements: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        let layout = Layout::row_major(shape)?;
        if layout.len() != elements.len() {
            bad_shape!("shape {shape:?} has {} elements, not {}", layout.len(), elements.len());
        }
        // SAFETY: the slice has those elements, and is borrowed.
        Ok(unsafe { Self::from_raw_parts(elements.as_ptr().cast(), T::DTYPE, layout) })
    }

    /// Of elements that something else owns. Any byte but 0 is a true boolean.
    ///
    /// # Safety
    /// `first` must be aligned for the type, and not null. The elements that the layout reaches from it must be
    /// initialised, and nothing may write them during `'a`.
    pub unsafe fn from_raw_parts(first: *const u8, dtype: Dtype, layout: Layout) -> Self {
        Self { slot: Slot::new(first.cast_mut(), dtype, layout), borrow: PhantomData }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.slot.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.slot.layout.shape()
    }

    /// With its axes in the opposite order.
    #[must_use]
    pub fn t(&self) -> Self {
        let order = Vec::from_iter((0..self.shape().len()).rev());
        let layout = self.slot.layout.permute(&order).expect("it has each axis once");
        Self { slot: self.slot.part(0, layout), borrow: PhantomData }
    }

    /// A row-major copy.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_array(&self) -> Result<Array, Error> {
        self.cast_on(self.dtype(), &Serial)
    }

    /// The same with another type, by the rules of [`Graph::cast`](crate::Graph::cast).
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn cast(&self, dtype: Dtype) -> Result<Array, Error> {
        self.cast_on(dtype, &Serial)
    }

    pub(crate) fn cast_on(&self, dtype: Dtype, executor: &dyn Executor) -> Result<Array, Error> {
        let mut array = Array::zeros(dtype, self.shape())?;
        // SAFETY: nothing writes a view, and the array is new and has its shape.
        unsnag::without_cancel(|| unsafe {
            kernels::copy(&self.slot, &array.slot_mut(), executor)
        })?;
        Ok(array)
    }

    /// As a view of a known type.
    ///
    /// # Errors
    /// If the elements have another.
    pub fn typed<T: Scalar + Stored>(&self) -> Result<View<'a, T>, Error> {
        check_type::<T>(self.dtype())?;
        // SAFETY: it has this type, and nothing writes it during `'a`.
        Ok(unsafe { self.slot.view() })
    }
}

impl<'a, T: Scalar + Stored> From<View<'a, T>> for ArrayView<'a> {
    fn from(view: View<'a, T>) -> Self {
        // SAFETY: a view makes the same promises.
        unsafe { Self::from_raw_parts(view.as_ptr().cast(), T::DTYPE, view.layout().clone()) }
    }
}

impl<'a> From<&'a Array> for ArrayView<'a> {
    fn from(array: &'a Array) -> Self {
        array.view()
    }
}

impl fmt::Debug for ArrayView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ArrayView");
        fields.field("dtype", &self.dtype()).field("shape", &self.shape()).finish_non_exhaustive()
    }
}
