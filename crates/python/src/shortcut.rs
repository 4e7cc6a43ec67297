//! The callable behind `einsum`, `matmul` and `dot`. A common call goes straight to a kernel or to
//! NumPy. Any other goes to the Python function in `_products.py`, which has the whole signature.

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

type FastPath = for<'py> fn(&[Object<'py>], Options<'py>) -> Outcome<'py>;

#[pyclass(frozen, dict, weakref, module = "unsnag._core")]
pub struct Shortcut {
    name: String,
    fast_path: FastPath,
    slow_path: Py<PyAny>,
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

    /// The factors and `out` of a product of two, where `out` may come third.
    fn with_factors(self, arguments: &[Object<'py>]) -> Option<([Object<'py>; 2], Self)> {
        let (out, [a, b]) = match (arguments, self.out) {
            ([a, b], out) => (out, [a, b]),
            ([a, b, out], None) if !out.is_none() => (Some(out.clone()), [a, b]),
            _ => return None,
        };
        self.optimize.is_none().then(|| ([a.clone(), b.clone()], Self { out, optimize: None }))
    }
}

#[pymethods]
impl Shortcut {
    #[new]
    fn new(name: String, slow_path: Py<PyAny>, numpys: Py<PyAny>) -> Self {
        let fast_path: FastPath = match &*name {
            "einsum" => try_einsum,
            "matmul" => try_matmul,
            "dot" => try_dot,
            _ => |_, _| Ok(None),
        };
        Self { name, fast_path, slow_path, numpys }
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
        let next = match options.map_or(Ok(None), |options| (self.fast_path)(&all, options)) {
            Ok(Some(result)) if result.is(py.NotImplemented()) => &self.numpys,
            Ok(Some(result)) => return Ok(result),
            Err(error) if !error.is_instance_of::<Mismatch>(py) => return Err(error),
            Ok(None) | Err(_) => &self.slow_path,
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
    let Some(([a, b], options)) = options.with_factors(arguments) else { return Ok(None) };
    crate::matmul(a, b, options.out, None, 'K')
}

fn try_dot<'py>(arguments: &[Object<'py>], options: Options<'py>) -> Outcome<'py> {
    let Some(([a, b], Options { out, .. })) = options.with_factors(arguments) else {
        return Ok(None);
    };
    // NumPy's `dot` refuses any other `out`, or does not return it.
    let suits = |out| arrays::exactly(out).is_some_and(|it| it.ndim() > 0 && it.is_c_contiguous());
    if out.iter().all(suits) { crate::dot(a, b, out, None) } else { Ok(None) }
}

fn try_einsum<'py>(arguments: &[Object<'py>], options: Options<'py>) -> Outcome<'py> {
    let Options { out, optimize } = options;
    let Some(py) = arguments.first().map(Bound::py) else { return Ok(None) };
    let (labels, operands, step) = match &arguments[0] {
        text if text.is_exact_instance_of::<PyString>() => {
            (Some(Labels::new(text)?), &arguments[1..], 1)
        }
        _ => (interleaved(arguments), &arguments[..arguments.len() - 1], 2),
    };
    let (Some(labels), operands) = (labels, operands.iter().step_by(step)) else { return Ok(None) };
    // NumPy cannot read other letters, so it gets such a call only from the slow path.
    let is_ascii = !matches!(&labels, Labels::Text(text) if !text.is_ascii());
    if !is_ascii && (operands.len() < 2 || optimize == Some(false)) {
        return Ok(None);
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
    let result = crate::run_einsum(py, request, operands.cloned(), out, None)?;
    Ok(result.filter(|result| is_ascii || !result.is(py.NotImplemented())))
}

/// Labels as lists or tuples of NumPy's integers, after each operand and perhaps at the end.
fn interleaved(arguments: &[Object<'_>]) -> Option<Labels> {
    let label = |it: Object<'_>| match it.is(it.py().Ellipsis()) {
        true => Some(None),
        false => it.extract().ok().filter(|&number| number < NUMPYS_LABELS).map(Some),
    };
    let term = |it: &Object<'_>| match it.cast::<PyList>() {
        Ok(list) => list.iter().map(label).collect::<Option<Term>>(),
        Err(_) => it.cast::<PyTuple>().ok()?.iter().map(label).collect(),
    };
    let (pairs, rest) = arguments.as_chunks();
    let inputs = pairs.iter().map(|[_, labels]| term(labels)).collect::<Option<_>>()?;
    let output = if let [labels] = rest { Some(term(labels)?) } else { None };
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
