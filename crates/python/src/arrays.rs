//! NumPy's arrays as views, and somewhere to write a result.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;
use unsnag::{Complex, Layout, Operand, Stored, View, ViewMut, bf16, f16};
use unsnag_onnx::{ArrayView, Dtype};

pub type Array<'py> = Bound<'py, PyUntypedArray>;

pub type Axes = SmallVec<[usize; 8]>;

pub trait Number: unsnag::Element + numpy::Element {
    /// NumPy's for the type.
    const CHARACTER: u8;

    /// There is none if that would lose an imaginary part.
    fn from_complex(value: Complex<f64>) -> Option<Self>;

    /// There is none unless the array is of a narrower type, which the kernels read as this one.
    fn widened<'a>(_: &'a Array<'_>) -> Option<Factor<'a, Self>> {
        None
    }
}

macro_rules! numbers {
    ($($real:ty: $character:literal { $($more:item)* }),*) => {$(
        impl Number for $real {
            const CHARACTER: u8 = $character;

            fn from_complex(value: Complex<f64>) -> Option<Self> {
                (value.im == 0.0).then_some(value.re as $real)
            }

            $($more)*
        }

        impl Number for Complex<$real> {
            const CHARACTER: u8 = $character.to_ascii_uppercase();

            fn from_complex(value: Complex<f64>) -> Option<Self> {
                Some(Self::new(value.re as $real, value.im as $real))
            }
        }
    )*};
}
numbers!(
    f32: b'f' {
        fn widened<'a>(array: &'a Array<'_>) -> Option<Factor<'a, Self>> {
            match narrow_views(array) {
                (Some(view), _) => Some(Factor::new(&view, view.widened())),
                (_, view) => view.map(|view| Factor::new(&view, view.widened())),
            }
        }
    },
    f64: b'd' {}
);

/// The characters of NumPy's `float16`, and of the `bfloat16` that `ml_dtypes` adds.
const FLOAT16: u8 = b'e';
const BFLOAT16: u8 = b'E';

/// Other packages' types choose their own characters, so those may clash.
pub fn is_narrow(array: &Array<'_>) -> bool {
    let dtype = array.dtype();
    let is_named = || dtype.typeobj().name().is_ok_and(|name| name == "bfloat16");
    dtype.char() == FLOAT16 || dtype.char() == BFLOAT16 && dtype.itemsize() == 2 && is_named()
}

/// An array as a kernel takes it.
#[derive(Clone)]
pub struct Factor<'a, T> {
    operand: Operand<'a, T>,
    addresses: Range<usize>,
}

impl<'a, T: Number> Factor<'a, T> {
    fn new<S: Stored>(view: &View<'a, S>, operand: Operand<'a, T>) -> Self {
        Self { operand, addresses: addresses(view.as_ptr(), view.layout()) }
    }

    pub fn of(array: &'a Array<'_>) -> Option<Self> {
        view::<T>(array).map(|view| Self::new(&view, (&view).into())).or_else(|| T::widened(array))
    }

    pub fn operand(&self) -> Operand<'a, T> {
        self.operand.clone()
    }

    pub fn layout(&self) -> &Layout {
        self.operand.as_ref()
    }

    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }
}

impl<T> AsRef<Layout> for Factor<'_, T> {
    fn as_ref(&self) -> &Layout {
        self.operand.as_ref()
    }
}

impl<'a, T> From<Factor<'a, T>> for Operand<'a, T> {
    fn from(factor: Factor<'a, T>) -> Self {
        factor.operand
    }
}

/// Evaluates `$body` with `$number` as the type that NumPy has this character for.
macro_rules! with_type {
    ($character:expr, $otherwise:expr, $number:ident => $body:expr) => {
        match $character {
            b'f' => {
                type $number = f32;
                $body
            }
            b'd' => {
                type $number = f64;
                $body
            }
            b'F' => {
                type $number = unsnag::Complex<f32>;
                $body
            }
            b'D' => {
                type $number = unsnag::Complex<f64>;
                $body
            }
            _ => $otherwise,
        }
    };
}
pub(crate) use with_type;

/// An array of NumPy's own class. What a subclass gives is for NumPy to say.
pub fn exactly<'py>(object: &Bound<'py, PyAny>) -> Option<Array<'py>> {
    // SAFETY: the object is alive, and the cast follows the check of its class.
    unsafe {
        let is_array = npyffi::PyArray_CheckExact(object.py(), object.as_ptr()) != 0;
        is_array.then(|| object.clone().cast_into_unchecked())
    }
}

/// There are none if the array has another type, or elements that are not aligned and whole.
fn parts<T>(array: &Array<'_>, character: u8) -> Option<(*mut T, Layout)> {
    let dtype = array.dtype();
    if dtype.char() != character || dtype.is_native_byteorder() == Some(false) {
        return None;
    }
    // SAFETY: an `Array` is a live NumPy array, so its header can be read.
    let first = unsafe { (*array.as_array_ptr()).fields.data }.cast::<T>();
    let size = size_of::<T>() as isize;
    let in_elements = |stride: &isize| (stride % size == 0).then_some(stride / size);
    let strides: SmallVec<[_; 8]> =
        array.strides().iter().map(in_elements).collect::<Option<_>>()?;
    let layout = Layout::strided(array.shape(), &strides).ok()?;
    (first.is_aligned() || layout.is_empty()).then_some((first, layout))
}

pub fn view<'a, T: Number>(array: &'a Array<'_>) -> Option<View<'a, T>> {
    // SAFETY: that is the character of `T`.
    unsafe { view_as(array, T::CHARACTER) }
}

/// There is one only for an array that [is narrow](is_narrow) in this way.
pub fn narrow_views<'a>(array: &'a Array<'_>) -> (Option<View<'a, f16>>, Option<View<'a, bf16>>) {
    if !is_narrow(array) {
        return (None, None);
    }
    // SAFETY: these are the characters of the two types, and `is_narrow` has checked the name of the second.
    unsafe { (view_as(array, FLOAT16), view_as(array, BFLOAT16)) }
}

/// There is none for a type that models do not have, or elements that are not aligned.
pub fn any_view<'a>(array: &'a Array<'_>) -> Option<ArrayView<'a>> {
    let (descriptor, character) = (array.dtype(), array.dtype().char());
    let dtype = match (descriptor.kind(), descriptor.itemsize()) {
        (_, 2) if is_narrow(array) && character == FLOAT16 => Dtype::F16,
        (_, 2) if is_narrow(array) => Dtype::Bf16,
        (b'f', 4) => Dtype::F32,
        (b'i', 8) => Dtype::I64,
        (b'i', 4) => Dtype::I32,
        (b'i', 1) => Dtype::I8,
        (b'u', 1) => Dtype::U8,
        (b'b', 1) => Dtype::Bool,
        _ => return None,
    };
    let (first, layout) = match dtype.bytes() {
        1 => parts::<u8>(array, character),
        2 => parts::<u16>(array, character).map(|(first, layout)| (first.cast(), layout)),
        4 => parts::<u32>(array, character).map(|(first, layout)| (first.cast(), layout)),
        _ => parts::<u64>(array, character).map(|(first, layout)| (first.cast(), layout)),
    }?;
    let first =
        if layout.is_empty() { std::ptr::dangling::<u64>().cast() } else { first.cast_const() };
    // SAFETY: these are aligned elements of this type, in an array that we keep alive. The Python caller keeps
    // other threads from changing it.
    Some(unsafe { ArrayView::from_raw_parts(first, dtype, layout) })
}

/// # Safety
/// If the array has this character, its elements must be `T`.
unsafe fn view_as<'a, T: Stored>(array: &'a Array<'_>, character: u8) -> Option<View<'a, T>> {
    let (first, layout) = parts(array, character)?;
    // SAFETY: these are the elements of an array that we keep alive. As with NumPy's own functions,
    // it is for the caller to keep other threads and signal handlers from changing it.
    Some(unsafe { View::from_raw_parts(first, layout) })
}

fn addresses<T>(first: *const T, layout: &Layout) -> Range<usize> {
    let mut range = first.addr()..first.addr() + size_of::<T>();
    for (&len, &stride) in layout.shape().iter().zip(layout.strides()) {
        let end = if stride < 0 { &mut range.start } else { &mut range.end };
        let reach = len.saturating_sub(1) as isize * stride * size_of::<T>() as isize;
        *end = end.wrapping_add_signed(reach);
    }
    range
}

/// There is none if the array cannot be written in place, or may share memory with an operand.
pub fn view_mut<'a, T: Number>(
    array: &'a Array<'_>,
    operands: &[Factor<'_, T>],
) -> Option<ViewMut<'a, T>> {
    let (first, layout) = parts::<T>(array, T::CHARACTER)?;
    let own = addresses(first, &layout);
    let mut others = operands.iter().map(|operand| &operand.addresses);
    // SAFETY: an `Array` is a live NumPy array, so its header can be read.
    let is_writable = unsafe { (*array.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE != 0;
    let is_apart = others.all(|other| other.end <= own.start || own.end <= other.start);
    // SAFETY: `array` keeps the elements alive, and we checked that they are writable and overlap no
    // operand. The Python caller keeps other threads away. The kernels write before they read.
    (is_writable && is_apart).then(|| unsafe { ViewMut::from_raw_parts(first, layout) }.ok())?
}

/// A new array whose axes lie in memory in this order, from the slowest, or in C order if `order` is
/// empty. rust-numpy's constructors panic when there is no memory.
pub fn empty<'py, T: Number>(
    py: Python<'py>,
    shape: &[usize],
    order: &[usize],
) -> PyResult<Array<'py>> {
    let mut shape: SmallVec<[_; 8]> = shape.iter().map(|&len| len as npy_intp).collect();
    let (mut strides, mut stride) = (shape.clone(), size_of::<T>() as npy_intp);
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        // NumPy refuses a size that overflows.
        stride = stride.wrapping_mul(shape[axis].max(1));
    }
    let strides = if order.is_sorted() { null_mut() } else { strides.as_mut_ptr() };
    let (api, dtype) = (&PY_ARRAY_API, T::get_dtype(py).into_dtype_ptr());
    let (rank, shape, data, base) =
        (shape.len() as c_int, shape.as_mut_ptr(), null_mut(), null_mut());
    // SAFETY: the strides are those of a dense array of this shape. The call takes over the reference
    // to the type, and gives a new array or an exception.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let array = api.PyArray_NewFromDescr(py, class, dtype, rank, shape, strides, data, 0, base);
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

pub fn scalar<T: Number>(py: Python<'_>, mut value: T) -> PyResult<Bound<'_, PyAny>> {
    let (dtype, data) = (T::get_dtype(py), (&raw mut value).cast());
    // SAFETY: the call copies a value of that type, and gives a new scalar or an exception.
    unsafe {
        let scalar = PY_ARRAY_API.PyArray_Scalar(py, data, dtype.as_dtype_ptr(), null_mut());
        Bound::from_owned_ptr_or_err(py, scalar)
    }
}
