//! Conversions to and from `ndarray` 0.17, none of which copies an element.

use ndarray_0_17::{
    Array, ArrayBase, ArrayD, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Data,
    DataMut, Dimension, IxDyn, ShapeBuilder, StrideShape,
};

use super::{Error, Layout, Stored, Tensor, View, ViewMut, refuse};

/// Fails only for more than 64 axes.
///
/// ```
/// # use ndarray_0_17 as ndarray;
/// let array = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
/// let square = unsnag::matmul(unsnag::View::try_from(array.view())?, unsnag::View::try_from(&array)?)?;
/// assert_eq!(ndarray::ArrayD::from(square), array.dot(&array).into_dyn());
/// # Ok::<(), unsnag::Error>(())
/// ```
impl<'a, T: Stored, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self, Error> {
        let layout = Layout::strided(array.shape(), array.strides())?;
        // SAFETY: these are the array's elements, and we take over its borrow.
        Ok(unsafe { Self::from_raw_parts(array.as_ptr(), layout) })
    }
}

/// Fails for more than 64 axes, and as [`ViewMut::strided`] does.
impl<'a, T: Stored, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self, Error> {
        let layout = Layout::strided(array.shape(), array.strides())?;
        // SAFETY: these are the array's elements, and we take over its exclusive borrow.
        unsafe { Self::from_raw_parts(array.as_mut_ptr(), layout) }
    }
}

impl<'a, T: Stored, S: Data<Elem = T>, D: Dimension> TryFrom<&'a ArrayBase<S, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: &'a ArrayBase<S, D>) -> Result<Self, Error> {
        array.view().try_into()
    }
}

impl<'a, T: Stored, S: DataMut<Elem = T>, D: Dimension> TryFrom<&'a mut ArrayBase<S, D>>
    for ViewMut<'a, T>
{
    type Error = Error;

    fn try_from(array: &'a mut ArrayBase<S, D>) -> Result<Self, Error> {
        array.view_mut().try_into()
    }
}

/// Fails unless the array is in standard layout. Any other can be viewed.
impl<T: Stored, D: Dimension> TryFrom<Array<T, D>> for Tensor<T> {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self, Error> {
        let layout = Layout::row_major(array.shape())?;
        if !array.is_standard_layout() {
            let (shape, strides) = (array.shape(), array.strides());
            refuse!(
                Strides,
                "shape {shape:?} with strides {strides:?} needs a copy to become a tensor"
            );
        }
        let (mut storage, first) = array.into_raw_vec_and_offset();
        let padding = first.unwrap_or(0);
        storage.truncate(padding + layout.len());
        Ok(Self { storage, padding, layout })
    }
}

impl<T: Stored> From<Tensor<T>> for ArrayD<T> {
    fn from(Tensor { storage, padding, layout }: Tensor<T>) -> Self {
        let elements = Array::from_vec(storage).slice_axis_move(Axis(0), (padding..).into());
        elements.into_shape_with_order(layout.shape()).expect("contiguous, and of that size")
    }
}

impl<'a, T: Stored> From<View<'a, T>> for ArrayViewD<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        let (lowest, shape) = from_lowest(view.as_ptr().cast_mut(), view.layout());
        // SAFETY: these are the view's elements, and we take over its borrow.
        let mut array = unsafe { Self::from_shape_ptr(shape, lowest) };
        backward_axes(view.layout()).for_each(|axis| array.invert_axis(axis));
        array
    }
}

impl<'a, T: Stored> From<ViewMut<'a, T>> for ArrayViewMutD<'a, T> {
    fn from(mut view: ViewMut<'a, T>) -> Self {
        let (lowest, shape) = from_lowest(view.as_mut_ptr(), view.layout());
        // SAFETY: these are the view's elements, which are distinct, and we take over its borrow.
        let mut array = unsafe { Self::from_shape_ptr(shape, lowest) };
        backward_axes(view.layout()).for_each(|axis| array.invert_axis(axis));
        array
    }
}

fn backward_axes(layout: &Layout) -> impl Iterator<Item = Axis> {
    let is_backward = |&axis: &usize| layout.shape()[axis] > 1 && layout.strides()[axis] < 0;
    (0..layout.rank()).filter(|_| !layout.is_empty()).filter(is_backward).map(Axis)
}

/// The same elements with every axis running forwards, since `ndarray` takes no other.
fn from_lowest<T>(first: *mut T, layout: &Layout) -> (*mut T, StrideShape<IxDyn>) {
    let shape = IxDyn(layout.shape());
    if layout.is_empty() {
        return (std::ptr::dangling_mut(), shape.into());
    }
    let back = |Axis(axis)| (layout.shape()[axis] - 1) as isize * layout.strides()[axis];
    let distance = |(len, stride): (usize, isize)| if len > 1 { stride.unsigned_abs() } else { 0 };
    let distances: Vec<_> = layout.axes().map(distance).collect();
    (first.wrapping_offset(backward_axes(layout).map(back).sum()), shape.strides(IxDyn(&distances)))
}
