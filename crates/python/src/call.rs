//! What all the products do alike: take their operands, find somewhere to write, and run.
//!
//! A call gives `NotImplemented` if the result has a type that we have no kernel for. It gives `None`
//! if an operand or `out` needs more work first, which `python/unsnag/_arrays.py` then does.

use std::ptr::null_mut;

use numpy::npyffi::{NPY_ARRAY_ALIGNED, NPY_ARRAY_FORCECAST, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;
use unsnag::{Complex, Error, Executor, Serial, ViewMut};

use crate::arrays::{self, Array, Factor, Number};
use crate::{Mismatch, exceptions, raise, threads};

/// Below this many operations, letting other threads run Python would take longer than the work.
const BRIEF_WORK: f64 = 5e4;
/// The most operands that every NumPy takes at once.
const MOST_PROMOTED: usize = 32;

pub type Outcome<'py> = PyResult<Option<Bound<'py, PyAny>>>;
/// α and β.
pub type Scales = Option<(Complex<f64>, Complex<f64>)>;
type Few<T> = SmallVec<[T; 3]>;

pub struct Operands<'py> {
    arrays: Few<Array<'py>>,
    /// NumPy's character for the type of the result.
    pub character: u8,
}

impl<'py> Operands<'py> {
    /// Converts arrays of mixed types to NumPy's common one, if we have a kernel for that.
    pub fn new(objects: impl IntoIterator<Item = Bound<'py, PyAny>>) -> PyResult<Option<Self>> {
        let arrays: Option<Few<_>> = objects.into_iter().map(|it| arrays::exactly(&it)).collect();
        let Some(mut arrays) = arrays.filter(|arrays| !arrays.is_empty()) else { return Ok(None) };
        let (py, first) = (arrays[0].py(), arrays[0].dtype());
        if arrays[1..].iter().all(|array| array.dtype().is(&first)) {
            return Ok(Some(Self { arrays, character: first.char() }));
        }
        // Narrow arrays beside `float32` are read as they lie. NumPy 1 lets no array without axes decide a type.
        let is_single = |array: &Array<'_>| array.dtype().char() == f32::CHARACTER;
        if arrays.iter().all(|it| is_single(it) || arrays::is_narrow(it))
            && arrays.iter().any(|it| is_single(it) && it.ndim() > 0)
        {
            return Ok(Some(Self { arrays, character: f32::CHARACTER }));
        }
        // A copy of a broadcast array may be far larger than it.
        let is_simple = |array: &Array<'_>| {
            b"biufc".contains(&array.dtype().kind()) && !array.strides().contains(&0)
        };
        if arrays.len() > MOST_PROMOTED || !arrays.iter().all(is_simple) {
            return Ok(None);
        }
        let mut pointers: Few<_> = arrays.iter().map(|array| array.as_array_ptr()).collect();
        let (count, pointers) = (pointers.len() as _, pointers.as_mut_ptr());
        // SAFETY: the arrays are alive, and the call gives a new reference to a type or an exception.
        let common: Bound<'_, PyArrayDescr> = unsafe {
            let common = PY_ARRAY_API.PyArray_ResultType(py, count, pointers, 0, null_mut());
            Bound::from_owned_ptr_or_err(py, common.cast())?.cast_into_unchecked()
        };
        let flags = NPY_ARRAY_ALIGNED | NPY_ARRAY_FORCECAST;
        for array in arrays.iter_mut().filter(|_| b"fdFD".contains(&common.char())) {
            let (source, dtype) = (array.as_array_ptr(), common.clone().into_dtype_ptr());
            // SAFETY: the call takes over the reference to the type, and gives an array or an exception.
            *array = unsafe {
                let converted = PY_ARRAY_API.PyArray_FromArray(py, source, dtype, flags);
                Bound::from_owned_ptr_or_err(py, converted)?.cast_into_unchecked()
            };
        }
        Ok(Some(Self { arrays, character: common.char() }))
    }

    pub fn views<T: Number>(&self) -> Option<Few<Factor<'_, T>>> {
        self.arrays.iter().map(Factor::of).collect()
    }
}

/// Evaluates `$body` with `$views` as the views of `$objects`, and `$number` as their type.
macro_rules! with_views {
    ($py:expr, $objects:expr, |$views:ident: $number:ident| $body:expr) => {{
        let Some(operands) = $crate::call::Operands::new($objects)? else { return Ok(None) };
        $crate::arrays::with_type!(operands.character, Ok(Some($py.NotImplemented().into_bound($py))), $number => {
            let Some($views) = operands.views::<$number>() else { return Ok(None) };
            $body
        })
    }};
}
pub(crate) use with_views;

pub struct Call<'a, 'py, T> {
    pub py: Python<'py>,
    /// The function in whose name floating-point exceptions are reported, if NumPy reports them.
    pub name: Option<&'a str>,
    pub operands: &'a [Factor<'a, T>],
    pub out: Option<Bound<'py, PyAny>>,
    pub scales: Scales,
    pub shape: &'a [usize],
    /// The order in memory of a new result's axes, from the slowest. If empty, it is C order.
    pub axes: &'a [usize],
    /// About how many operations it takes.
    pub work: f64,
}

impl<'a, 'py, T: Number> Call<'a, 'py, T> {
    /// A call that gives a new result in C order, and reports no floating-point exception.
    pub fn new(
        py: Python<'py>,
        operands: &'a [Factor<'a, T>],
        shape: &'a [usize],
        work: f64,
    ) -> Self {
        Self { py, name: None, operands, out: None, scales: None, shape, axes: &[], work }
    }

    /// A new result with no axes is given as a scalar.
    pub fn run(
        self,
        kernel: impl FnOnce(&dyn Executor, [T; 2], ViewMut<'_, T>) -> Result<(), Error> + Send,
    ) -> Outcome<'py> {
        let Self { py, shape, .. } = self;
        let scales = match self.scales {
            None => Some((T::ONE, T::ZERO)),
            // β would read a new result before it is written.
            Some(_) if self.out.is_none() => None,
            Some((alpha, beta)) => T::from_complex(alpha).zip(T::from_complex(beta)),
        };
        let Some(scales) = scales.map(Into::into) else { return Ok(None) };
        let compute = |target: ViewMut<'_, T>| match self.work + target.layout().len() as f64 {
            ..BRIEF_WORK => {
                let (outcome, raised) = exceptions::raised_by(|| kernel(&Serial, scales, target));
                outcome.map(|()| raised).map_err(raise)
            }
            _ => threads::run(py, |executor| kernel(executor, scales, target)),
        };

        let (raised, result) = if self.out.is_none() && shape.is_empty() {
            let mut value = [T::ZERO];
            (compute(ViewMut::new(&mut value, &[]).map_err(raise)?)?, arrays::scalar(py, value[0])?)
        } else {
            let (result, operands) = match self.out.as_ref().map(arrays::exactly) {
                None => (arrays::empty::<T>(py, shape, self.axes)?, &[][..]),
                Some(None) => return Ok(None),
                Some(Some(out)) if out.shape() == shape => (out, self.operands),
                Some(Some(out)) => {
                    let given = out.shape();
                    let cause = format!("the result has shape {shape:?}, but out has {given:?}");
                    return Err(Mismatch::new_err(cause));
                }
            };
            let Some(target) = arrays::view_mut(&result, operands) else { return Ok(None) };
            (compute(target)?, result.into_any())
        };
        if let Some(name) = self.name.filter(|_| raised != 0) {
            py.import("unsnag._errstate")?.call_method1("report", (name, raised, &result))?;
        }
        Ok(Some(result))
    }
}
