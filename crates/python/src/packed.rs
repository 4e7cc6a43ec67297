//! A constant matrix, packed once for many products.

use std::any::Any;

use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use unsnag::{Matmul, PackedMatrix};

use crate::arrays::{self, Number, with_type};
use crate::call::{Call, Outcome, with_views};
use crate::raise;

#[pyclass(frozen)]
pub struct Packed(Box<dyn Any + Send + Sync>);

impl Packed {
    fn of<T: Number>(matrix: PackedMatrix<T>) -> Self {
        Self(Box::new(matrix))
    }
}

#[pymethods]
impl Packed {
    #[new]
    fn new(matrix: Bound<'_, PyAny>) -> PyResult<Self> {
        let refusal =
            || PyTypeError::new_err("only an aligned array of a kernel's type can be packed");
        let array = &arrays::exactly(&matrix).ok_or_else(refusal)?;
        let packed = match arrays::narrow_views(array) {
            (Some(view), _) => PackedMatrix::from_halves(view).map(Self::of),
            (_, Some(view)) => PackedMatrix::from_halves(view).map(Self::of),
            _ => with_type!(array.dtype().char(), return Err(refusal()), T => {
                PackedMatrix::new(arrays::view::<T>(array).ok_or_else(refusal)?).map(Self::of)
            }),
        };
        packed.map_err(raise)
    }

    /// `rows` times this matrix, in C order.
    fn multiply<'py>(&self, py: Python<'py>, rows: Bound<'py, PyAny>) -> Outcome<'py> {
        with_views!(py, [rows], |operands: T| {
            let Some(matrix) = self.0.downcast_ref::<PackedMatrix<T>>() else { return Ok(None) };
            let product = Matmul::with_packed(operands[0].operand(), matrix);
            let shape = &product.output_shape().map_err(raise)?;
            let work = operands[0].layout().len() as f64 * matrix.shape()[1] as f64;
            Call::new(py, &operands, shape, work).run(|executor, _, out| product.run(executor, out))
        })
    }
}
