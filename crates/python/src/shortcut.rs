//! A public function: the usual call goes to a kernel or to NumPy with no Python in its way, and any
//! other to the function in `_products.py` that has the whole signature.

use numpy::PyUntypedArrayMethods;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyString, PyTuple};

use crate::call::Outcome;
use crate::order::Order;
use crate::plans::{Labels, Request, Term};
use crate::{Mismatch, Object, arrays};

/// NumPy has a letter for each integer label below this.
const NUMPYS_LABELS: usize = 52;

type Try = for<'py> fn(&[Object<'py>], Options<'py>) -> Outcome<'py>;

#[pyclass(frozen, dict, weakref, module = "unsnag._core")]
pub struct Shortcut {
    name: String,
    try_usual: Try,
    in_full: Py<PyAny>,
    numpys: Py<PyAny>,
}

#[derive(Default)]
struct Options<'py> {
    out: Option<Object<'py>>,
    optimize: Option<bool>,
}

impl<'py> Options<'py> {
    /// There are none if a keyword is unusual.
    fn new(keywords: &Bound<'py, PyDict>) -> PyResult<Option<Self>> {
        let py = keywords.py();
        let out = keywords.get_item(intern!(py, "out"))?;
        let optimize = keywords.get_item(intern!(py, "optimize"))?;
        let optimize = optimize.and_then(|it| Some(it.cast::<PyBool>().ok()?.is_true()));
        let is_usual =
            keywords.len() == usize::from(out.is_some()) + usize::from(optimize.is_some());
        Ok(is_usual.then(|| Self { out: out.filter(|out| !out.is_none()), optimize }))
    }

    /// For a product of two, whose `out` may come third.
    fn with_factors(
        self,
        arguments: &[Object<'py>],
    ) -> Option<(Object<'py>, Object<'py>, Option<Object<'py>>)> {
        match (arguments, self) {
            ([a, b], Self { out, optimize: None }) => Some((a.clone(), b.clone(), out)),
            ([a, b, out], Self { out: None, optimize: None }) if !out.is_none() => {
                Some((a.clone(), b.clone(), Some(out.clone())))
            }
            _ => None,
        }
    }
}

#[pymethods]
impl Shortcut {
    #[new]
    fn new(name: String, in_full: Py<PyAny>, numpys: Py<PyAny>) -> Self {
        let try_usual: Try = match &*name {
            "einsum" => try_einsum,
            "matmul" => try_matmul,
            "dot" => try_dot,
            _ => |_, _| Ok(None),
        };
        Self { name, try_usual, in_full, numpys }
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let py = arguments.py();
        let options = keywords.map_or(Ok(Some(Options::default())), Options::new)?;
        let all: smallvec::SmallVec<[_; 6]> = arguments.iter().collect();
        let next = match options.map_or(Ok(None), |options| (self.try_usual)(&all, options)) {
            Ok(Some(result)) if result.is(py.NotImplemented()) => &self.numpys,
            Ok(Some(result)) => return Ok(result),
            Err(error) if !error.is_instance_of::<Mismatch>(py) => return Err(error),
            Ok(None) | Err(_) => &self.in_full,
        };
        next.bind(py).call(arguments, keywords)
    }

    /// It is pickled by name, as a function is.
    fn __reduce__(&self) -> &str {
        &self.name
    }

    fn __repr__(&self) -> String {
        format!("<function unsnag.{}>", self.name)
    }
}

fn try_matmul<'py>(arguments: &[Object<'py>], options: Options<'py>) -> Outcome<'py> {
    let Some((a, b, out)) = options.with_factors(arguments) else { return Ok(None) };
    crate::matmul(a, b, out, None, 'K')
}

fn try_dot<'py>(arguments: &[Object<'py>], options: Options<'py>) -> Outcome<'py> {
    let is_dots_own =
        |out| arrays::exactly(out).is_some_and(|out| out.ndim() > 0 && out.is_c_contiguous());
    match options.with_factors(arguments) {
        Some((a, b, out)) if out.iter().all(is_dots_own) => crate::dot(a, b, out, None),
        _ => Ok(None),
    }
}

fn try_einsum<'py>(
    arguments: &[Object<'py>],
    Options { out, optimize }: Options<'py>,
) -> Outcome<'py> {
    let Some(py) = arguments.first().map(Bound::py) else { return Ok(None) };
    let (labels, operands, step) = match &arguments[0] {
        text if text.is_exact_instance_of::<PyString>() => {
            (Some(Labels::new(text)?), &arguments[1..], 1)
        }
        _ => (interleaved(arguments), &arguments[..arguments.len() - 1], 2),
    };
    let (Some(labels), operands) = (labels, operands.iter().step_by(step)) else { return Ok(None) };
    if matches!(&labels, Labels::Text(text) if !text.is_ascii()) {
        // NumPy cannot read it, so it is a shortcut only to our kernels.
        let request = Request { labels: &labels, order: None, limit: None, layout: Order::Keep };
        let is_ours = operands.len() > 1 && optimize != Some(false);
        let result = is_ours.then(|| crate::run_einsum(py, request, operands.cloned(), out, None));
        return Ok(result.transpose()?.flatten().filter(|it| !it.is(py.NotImplemented())));
    }
    if operands.len() == 1 && out.is_none() && sums_nothing(&labels) {
        return Ok(Some(py.NotImplemented().into_bound(py)));
    }
    // Each product goes to the end of the list, and the next operand is at its start.
    let left_to_right =
        |count: usize| [(0, 1)].into_iter().chain((1..count - 1).rev().map(|last| (0, last)));
    let order = (optimize == Some(false) && operands.len() > 2)
        .then(|| left_to_right(operands.len()).collect());
    let request = Request { labels: &labels, order, limit: None, layout: Order::Keep };
    crate::run_einsum(py, request, operands.cloned(), out, None)
}

/// Labels as lists or tuples of NumPy's integers, after each operand and perhaps at the end.
fn interleaved(arguments: &[Object<'_>]) -> Option<Labels> {
    let label = |it: Object<'_>| match it.is(it.py().Ellipsis()) {
        true => Some(None),
        false => it.extract().ok().filter(|&number| number < NUMPYS_LABELS).map(Some),
    };
    let term = |it: &Object<'_>| -> Option<Term> {
        match it.cast::<PyList>() {
            Ok(list) => list.iter().map(label).collect(),
            Err(_) => it.cast::<PyTuple>().ok()?.iter().map(label).collect(),
        }
    };
    let (pairs, rest) = arguments.as_chunks();
    let inputs = pairs.iter().map(|[_, labels]| term(labels)).collect::<Option<_>>()?;
    let output = match rest.first() {
        Some(labels) => Some(term(labels)?),
        None => None,
    };
    Some(Labels::Numbers(inputs, output))
}

/// Whether one operand is only permuted or has diagonals taken, for which NumPy gives a view. Its
/// labels must be ASCII, or NumPy's integers.
fn sums_nothing(labels: &Labels) -> bool {
    fn set(labels: impl Iterator<Item = usize>) -> (u128, u32) {
        labels.fold((0, 0), |(set, count), label| (set | 1 << label, count + 1))
    }
    let letters = |text: &str| set(text.bytes().filter(u8::is_ascii_alphabetic).map(usize::from));
    let numbers = |term: &Term| set(term.iter().flatten().copied());
    let ((input, count), output) = match labels {
        Labels::Text(text) => match text.split_once('>') {
            Some((input, output)) => (letters(input), Some(letters(output))),
            None => (letters(text), None),
        },
        Labels::Numbers(inputs, output) => (numbers(&inputs[0]), output.as_ref().map(numbers)),
    };
    output.map_or(input.count_ones() == count, |(output, _)| input & !output == 0)
}
