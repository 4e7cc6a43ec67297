//! `unsnag._core`: the kernels on plain NumPy arrays. `python/unsnag` has NumPy's signatures.

mod arrays;
mod call;
mod exceptions;
mod order;
mod packed;
mod plans;
mod session;
mod shortcut;
mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

use arrays::{Factor, Number};
use call::{Call, Outcome, Scales, with_views};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use order::Order;
use plans::{Labels, Request};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use unsnag::{Contract, Error, Matmul};

type Pairs = Vec<(usize, usize)>;
type Object<'py> = Bound<'py, PyAny>;

pyo3::create_exception!(_core, Mismatch, PyValueError, "Arguments that NumPy may yet accept.");

fn raise(error: Error) -> PyErr {
    let cause = error.to_string();
    match error {
        Error::Shape(_) | Error::Spec(_) | Error::MemoryLimit { .. } => Mismatch::new_err(cause),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(cause),
        _ => PyValueError::new_err(cause),
    }
}

/// The holder must stay attached, and call no Python. With or without a GIL, the interpreter then stops
/// no thread that holds the lock, so neither a fork nor a collection can find it held.
fn lock<'a, T>(_attached: Python<'_>, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyfunction]
#[pyo3(signature = (spec, operands, out, scales=None, layout='K', order=None, limit=None))]
fn einsum<'py>(
    spec: Object<'py>,
    operands: Bound<'py, PyTuple>,
    out: Option<Object<'py>>,
    scales: Scales,
    layout: char,
    order: Option<Pairs>,
    limit: Option<usize>,
) -> Outcome<'py> {
    let (labels, layout) = (&Labels::new(&spec)?, Order::new(layout)?);
    let request = Request { labels, order, limit, layout };
    run_einsum(spec.py(), request, operands.iter(), out, scales)
}

fn run_einsum<'py>(
    py: Python<'py>,
    mut request: Request<'_>,
    operands: impl Iterator<Item = Object<'py>>,
    out: Option<Object<'py>>,
    scales: Scales,
) -> Outcome<'py> {
    if out.is_some() {
        request.layout = Order::C;
    }
    with_views!(py, operands, |operands: T| {
        let plan = request.plan(py, &operands)?;
        let (shape, axes, work) = (&plan.shape[..], &plan.axes[..], plan.einsum.flops() as f64);
        let call = Call { py, name: None, operands: &operands, out, scales, shape, axes, work };
        call.run(|executor, scales, out| {
            let out = if axes.is_sorted() { out } else { out.permute(axes)? };
            plan.einsum.run_mixed(executor, &operands, scales, out)
        })
    })
}

/// The order, its description, and the numbers of the operands' and the output's axes.
#[pyfunction]
fn einsum_path<'py>(
    spec: Object<'py>,
    operands: Bound<'py, PyTuple>,
    order: Option<Pairs>,
    limit: Option<usize>,
) -> Outcome<'py> {
    let (py, labels) = (spec.py(), &Labels::new(&spec)?);
    with_views!(py, operands.iter(), |operands: T| {
        let plan = &Request { labels, order, limit, layout: Order::C }.plan(py, &operands)?.einsum;
        let path = (plan.order(), plan.to_string(), plan.operand_labels(), plan.output_labels());
        path.into_bound_py_any(py).map(Some)
    })
}

#[pyfunction]
#[pyo3(signature = (a, b, out, scales=None, layout='K'))]
fn matmul<'py>(
    a: Object<'py>,
    b: Object<'py>,
    out: Option<Object<'py>>,
    scales: Scales,
    layout: char,
) -> Outcome<'py> {
    let (py, layout) = (a.py(), Order::new(layout)?);
    with_views!(py, [a, b], |factors: T| multiply(py, "matmul", &factors, out, scales, layout))
}

fn multiply<'py, T: Number>(
    py: Python<'py>,
    name: &str,
    factors: &[Factor<'_, T>],
    out: Option<Object<'py>>,
    scales: Scales,
    layout: Order,
) -> Outcome<'py> {
    let product = Matmul::new(factors[0].operand(), factors[1].operand());
    let shape = &product.output_shape().map_err(raise)?;
    let axes = &layout.of_matmul(factors, shape.len());
    let terms = factors[0].shape().last().map_or(1.0, |&terms| terms as f64);
    let work = shape.iter().fold(terms, |work, &len| work * len as f64);
    let call = Call { py, name: Some(name), operands: factors, out, scales, shape, axes, work };
    call.run(|executor, [alpha, beta], out| product.alpha(alpha).beta(beta).run(executor, out))
}

fn contract<'py, T: Number>(
    py: Python<'py>,
    factors: &[Factor<'_, T>],
    pairs: &[(usize, usize)],
    out: Option<Object<'py>>,
    scales: Scales,
) -> Outcome<'py> {
    let product =
        Contract::over(factors[0].operand(), factors[1].operand(), pairs).map_err(raise)?;
    let shape = &product.output_shape();
    // Without a batch, the sizes of the three tensors multiply to (m · n · k)².
    let lens = factors.iter().map(|factor| factor.layout().len()).chain(shape.iter().copied());
    let work = lens.map(|len| len as f64).product::<f64>().sqrt();
    let call = Call { name: Some("dot"), out, scales, ..Call::new(py, factors, shape, work) };
    call.run(|executor, [alpha, beta], out| product.alpha(alpha).beta(beta).run(executor, out))
}

#[pyfunction]
#[pyo3(signature = (a, b, out, scales=None))]
fn dot<'py>(
    a: Object<'py>,
    b: Object<'py>,
    out: Option<Object<'py>>,
    scales: Scales,
) -> Outcome<'py> {
    let py = a.py();
    with_views!(py, [a, b], |factors: T| match [0, 1].map(|side| factors[side].shape().len()) {
        [0, _] | [_, 0] => Ok(Some(py.NotImplemented().into_bound(py))),
        // The same as a matmul, which is quicker to set up.
        [_, 1 | 2] => multiply(py, "dot", &factors, out, scales, Order::C),
        [a, b] => contract(py, &factors, &[(a - 1, b - 2)], out, scales),
    })
}

/// Negative axes count from the last.
#[pyfunction]
fn tensordot<'py>(
    a: Object<'py>,
    b: Object<'py>,
    in_a: Vec<isize>,
    in_b: Vec<isize>,
) -> Outcome<'py> {
    let py = a.py();
    if in_a.len() != in_b.len() {
        let cause =
            format!("the axes {in_a:?} and {in_b:?} cannot be paired: their numbers differ");
        return Err(Mismatch::new_err(cause));
    }
    with_views!(py, [a, b], |factors: T| {
        let axis = |side: usize, axis: isize| {
            usize::try_from(axis).unwrap_or(factors[side].shape().len().wrapping_add_signed(axis))
        };
        let pairs = in_a.iter().zip(&in_b).map(|(&a, &b)| (axis(0, a), axis(1, b)));
        contract(py, &factors, &pairs.collect::<SmallVec<[_; 4]>>(), None, None)
    })
}

/// Into C order.
#[pyfunction]
fn copy(a: Object<'_>) -> Outcome<'_> {
    let py = a.py();
    let Some(array) = arrays::exactly(&a) else { return Ok(None) };
    arrays::with_type!(array.dtype().char(), Ok(None), T => {
        let Some(view) = arrays::view::<T>(&array) else { return Ok(None) };
        Call::new(py, &[], view.shape(), 0.0).run(|executor, _: [T; 2], out| unsnag::copy_into(executor, &view, out))
    })
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::threads::{get_num_threads, set_num_threads};
    #[pymodule_export]
    use super::{Mismatch, copy, dot, einsum, einsum_path, matmul, tensordot};
    #[pymodule_export]
    use super::{packed::Packed, plans::searches, session::Session, shortcut::Shortcut};
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
