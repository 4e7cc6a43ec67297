//! `unsnag._core`: the kernels on NumPy arrays of one type. `python/unsnag` has NumPy's signatures.

mod arrays;
mod plans;
mod threads;

use arrays::{Array, Number, compute, view, with_type};
use plans::{Labels, Request};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use smallvec::SmallVec;
use unsnag::{Contract, Error, Matmul, View};

type Pairs = Vec<(usize, usize)>;

fn raise(error: Error) -> PyErr {
    match error {
        Error::OutOfMemory { .. } | Error::MemoryLimit { .. } => {
            PyMemoryError::new_err(error.to_string())
        }
        _ => PyValueError::new_err(error.to_string()),
    }
}

fn run_einsum<'py, T: Number>(
    py: Python<'py>,
    request: &Request<'_>,
    operands: &[View<'_, T>],
    out: Option<&Array<'py>>,
) -> PyResult<Array<'py>> {
    let plan = request.plan(py, operands)?;
    let work = plan.flops() as f64;
    compute(py, operands, out, plan.output_shape(), work, |executor, out| {
        plan.run(executor, operands, out)
    })
}

fn views<'a, T: Number>(arrays: &'a [Array<'_>]) -> PyResult<SmallVec<[View<'a, T>; 3]>> {
    arrays.iter().map(view).collect()
}

/// The usual call, with no Python in its way. Returns `None` for any other.
#[pyfunction]
fn plain_einsum<'py>(arguments: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let (py, mut arguments) = (arguments.py(), arguments.iter());
    let spec = arguments.next().and_then(|spec| spec.cast_into::<PyString>().ok());
    let arrays: Option<SmallVec<[Array<'py>; 3]>> =
        arguments.map(|it| it.cast_into().ok()).collect();
    let (Some(spec), Some(arrays)) = (spec, arrays) else { return Ok(None) };
    let request = Request { labels: &Labels::Text(spec.extract()?), order: None, limit: None };
    let result = with_type!(arrays.first(), return Ok(None), T => {
        let Ok(operands) = views::<T>(&arrays) else { return Ok(None) };
        run_einsum(py, &request, &operands, None)?
    });
    arrays::scalar_or_array(result).map(Some)
}

#[pyfunction]
fn einsum<'py>(
    py: Python<'py>,
    spec: Labels,
    arrays: Vec<Array<'py>>,
    order: Option<Pairs>,
    limit: Option<usize>,
    out: Option<Array<'py>>,
) -> PyResult<Array<'py>> {
    let request = Request { labels: &spec, order, limit };
    with_type!(arrays.first(), T => run_einsum(py, &request, &views::<T>(&arrays)?, out.as_ref()))
}

#[pyfunction]
fn einsum_path(
    py: Python<'_>,
    spec: Labels,
    arrays: Vec<Array<'_>>,
    order: Option<Pairs>,
    limit: Option<usize>,
) -> PyResult<(Pairs, String)> {
    with_type!(arrays.first(), T => {
        let plan = Request { labels: &spec, order, limit }.plan(py, &views::<T>(&arrays)?)?;
        Ok((plan.order().to_vec(), plan.to_string()))
    })
}

/// No product of two tensors takes more multiplications.
fn most_work<T: Number>([a, b]: &[View<'_, T>; 2]) -> f64 {
    a.layout().len() as f64 * b.layout().len() as f64
}

#[pyfunction]
fn matmul<'py>(a: Array<'py>, b: Array<'py>, out: Option<Array<'py>>) -> PyResult<Array<'py>> {
    with_type!(Some(&a), T => {
        let factors = [view::<T>(&a)?, view(&b)?];
        let product = Matmul::new(&factors[0], &factors[1]);
        let shape = product.output_shape().map_err(raise)?;
        compute(a.py(), &factors, out.as_ref(), &shape, most_work(&factors), |executor, out| product.run(executor, out))
    })
}

#[pyfunction]
fn contract<'py>(a: Array<'py>, b: Array<'py>, pairs: Pairs) -> PyResult<Array<'py>> {
    with_type!(Some(&a), T => {
        let factors = [view::<T>(&a)?, view(&b)?];
        let product = Contract::over(&factors[0], &factors[1], &pairs).map_err(raise)?;
        compute(a.py(), &factors, None, &product.output_shape(), most_work(&factors), |executor, out| product.run(executor, out))
    })
}

#[pyfunction]
fn copy(a: Array<'_>) -> PyResult<Array<'_>> {
    with_type!(Some(&a), T => {
        let from = view::<T>(&a)?;
        compute::<T>(a.py(), &[], None, from.shape(), 0.0, |executor, out| unsnag::copy_into(executor, &from, out))
    })
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::threads::{get_num_threads, set_num_threads};
    #[pymodule_export]
    use super::{contract, copy, einsum, einsum_path, matmul, plain_einsum};
}
