//! NumPy's arrays as views, and somewhere to write a result.

use std::ffi::c_int;
use std::ops::Range;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDyn, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use smallvec::SmallVec;
use unsnag::{Error, Executor, Layout, Serial, View, ViewMut};

use crate::{raise, threads};

/// Below this many operations, handing over the GIL would take longer than the work.
const BRIEF_WORK: f64 = 2e4;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

pub trait Number: unsnag::Element + numpy::Element {}
impl<T: unsnag::Element + numpy::Element> Number for T {}

/// Evaluates `$body` with `$number` as the element type of an array, if there is one.
macro_rules! with_type {
    ($array:expr, $number:ident => $body:expr) => {
        with_type!($array, { type $number = f64; $body }, $number => $body)
    };
    ($array:expr, $otherwise:expr, $number:ident => $body:expr) => {{
        use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
        match $array.map(|array| array.dtype().char()) {
            Some(b'f') => { type $number = f32; $body }
            Some(b'd') => { type $number = f64; $body }
            Some(b'F') => { type $number = unsnag::Complex<f32>; $body }
            Some(b'D') => { type $number = unsnag::Complex<f64>; $body }
            _ => $otherwise,
        }
    }};
}
pub(crate) use with_type;

/// There are none if the array has another type, or elements that are not aligned and whole.
fn parts<T: Number>(array: &Array<'_>) -> Option<(*mut T, Layout)> {
    let first = numpy::PyArrayMethods::data(array.cast::<PyArrayDyn<T>>().ok()?);
    let size = size_of::<T>() as isize;
    let strides =
        array.strides().iter().map(|stride| (stride % size == 0).then_some(stride / size));
    let strides: SmallVec<[_; 8]> = strides.collect::<Option<_>>()?;
    let layout = Layout::strided(array.shape(), &strides).ok()?;
    (first.is_aligned() || layout.is_empty()).then_some((first, layout))
}

pub fn view<'a, T: Number>(array: &'a Array<'_>) -> PyResult<View<'a, T>> {
    let (first, layout) = parts(array)
        .ok_or_else(|| PyTypeError::new_err("the arrays must be aligned, and of one type"))?;
    // SAFETY: these are the elements of an array that we keep alive. As with NumPy's own functions,
    // it is for the caller to keep other threads and signal handlers from changing it.
    Ok(unsafe { View::from_raw_parts(first, layout) })
}

fn addresses<T>(first: *const T, layout: &Layout) -> Range<usize> {
    let mut range = first.addr()..first.addr() + size_of::<T>();
    for (&len, &stride) in layout.shape().iter().zip(layout.strides()) {
        let end = if stride < 0 { &mut range.start } else { &mut range.end };
        *end = end
            .wrapping_add_signed(len.saturating_sub(1) as isize * stride * size_of::<T>() as isize);
    }
    range
}

/// There is none if the array cannot be written in place, or may share memory with an operand.
fn view_mut<'a, T: Number>(
    array: &'a Array<'_>,
    operands: &[View<'_, T>],
) -> Option<ViewMut<'a, T>> {
    let (first, layout) = parts::<T>(array)?;
    let own = addresses(first, &layout);
    let mut others = operands.iter().map(|operand| addresses(operand.as_ptr(), operand.layout()));
    // SAFETY: the object is an array.
    let is_writable = unsafe { (*array.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE != 0;
    let is_free =
        is_writable && others.all(|other| other.end <= own.start || own.end <= other.start);
    // SAFETY: as for `view`, and no operand reaches it. The kernels write before they read.
    is_free.then(|| unsafe { ViewMut::from_raw_parts(first, layout) }.ok())?
}

/// rust-numpy's constructors panic when there is no memory.
fn empty<'py, T: Number>(py: Python<'py>, shape: &[usize]) -> PyResult<Array<'py>> {
    let mut shape: SmallVec<[_; 8]> = shape.iter().map(|&len| len as npy_intp).collect();
    // SAFETY: the call takes over the reference to the type, and gives a new array or an exception.
    unsafe {
        let dtype = numpy::PyArrayDescrMethods::into_dtype_ptr(T::get_dtype(py));
        let array =
            PY_ARRAY_API.PyArray_Empty(py, shape.len() as c_int, shape.as_mut_ptr(), dtype, 0);
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// Runs `kernel` into `out` if it can write there, and into a new array if not.
pub fn compute<'py, T: Number>(
    py: Python<'py>,
    operands: &[View<'_, T>],
    out: Option<&Array<'py>>,
    shape: &[usize],
    work: f64,
    kernel: impl FnOnce(&dyn Executor, ViewMut<'_, T>) -> Result<(), Error> + Send,
) -> PyResult<Array<'py>> {
    if let Some(out) = out.filter(|out| out.shape() != shape) {
        let out = out.shape();
        return Err(PyValueError::new_err(format!(
            "the result has shape {shape:?}, but out has {out:?}"
        )));
    }
    let (result, operands) = match out.filter(|out| view_mut(out, operands).is_some()) {
        Some(out) => (out.clone(), operands),
        None => (empty::<T>(py, shape)?, &[][..]),
    };
    let target = view_mut(&result, operands).expect("it was checked, or is new");
    match work + target.layout().len() as f64 {
        ..BRIEF_WORK => kernel(&Serial, target).map_err(raise)?,
        _ => threads::run(py, |executor| kernel(executor, target))?,
    }
    Ok(result)
}

pub fn scalar_or_array(array: Array<'_>) -> PyResult<Bound<'_, PyAny>> {
    if array.ndim() == 0 { array.get_item(()) } else { Ok(array.into_any()) }
}
