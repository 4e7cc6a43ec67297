//! ONNX models. `python/unsnag/_session.py` has ONNX Runtime's signatures.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numpy::PyUntypedArrayMethods;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use unsnag_onnx::{Array, Device, Dim, Dtype, Error, Port, RunOptions};

use crate::{Object, arrays, threads};

#[pyclass(frozen)]
pub struct Session(unsnag_onnx::Session);

/// The elements of an output, which NumPy takes without a copy.
#[pyclass]
pub struct Output(Array);

fn raise(error: Error) -> PyErr {
    let cause = error.to_string();
    match error {
        Error::File { kind, .. } => std::io::Error::new(kind, cause).into(),
        Error::Unsupported(_) => PyNotImplementedError::new_err(cause),
        _ if error.is_out_of_memory() => PyMemoryError::new_err(cause),
        _ => PyValueError::new_err(cause),
    }
}

/// A name, a type, and extents that are numbers, names or `None`.
type Description<'py> = (String, String, Vec<Object<'py>>);

fn describe<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Vec<Description<'py>>> {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(len) => len.into_bound_py_any(py),
        Dim::Named(name) => name.into_bound_py_any(py),
        Dim::Unknown => Ok(py.None().into_bound(py)),
    };
    let one = |port: &Port| {
        Ok((
            port.name.clone(),
            port.dtype.to_string(),
            port.shape.iter().flatten().map(dim).collect::<PyResult<_>>()?,
        ))
    };
    ports.iter().map(one).collect()
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, model: Object<'_>, threads: usize) -> PyResult<Self> {
        let executor = threads::AtMost(threads::get_num_threads(py).min(threads).max(1));
        let device = Device::builder().executor(executor).build().map_err(|it| raise(it.into()))?;
        let builder = unsnag_onnx::Session::builder().device(&device);
        let loaded = match model.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            Ok(bytes) => py.detach(|| builder.load_bytes(bytes)),
            Err(_) => model.extract().map(|path: PathBuf| py.detach(|| builder.load(path)))?,
        };
        loaded.map(Self).map_err(raise)
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Description<'py>>> {
        describe(py, self.0.inputs())
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Description<'py>>> {
        describe(py, self.0.outputs())
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        self.0.metadata().clone()
    }

    /// Uses at most so many of the module's threads.
    fn run(
        &self,
        py: Python<'_>,
        names: Vec<String>,
        feeds: Vec<(String, arrays::Array<'_>)>,
        threads: usize,
    ) -> PyResult<Vec<Output>> {
        let mut inputs = Vec::new();
        for (name, array) in &feeds {
            let Some(view) = arrays::any_view(array) else {
                let port = self.0.inputs().iter().find(|port| port.name == *name);
                let (wanted, given) =
                    (port.map_or("none of the model's".into(), Port::form), array.dtype());
                return Err(PyValueError::new_err(format!(
                    "input {name:?} must be {wanted}, but was given {given} {:?}",
                    array.shape()
                )));
            };
            inputs.push((name.as_str(), view));
        }
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let run = |executor: &dyn unsnag::Executor| {
            self.0.run_with(&inputs, &RunOptions::new().outputs(&names).executor(executor))
        };
        let (outputs, _) = threads::run_on_at_most(py, threads.max(1), run)?;
        Ok(outputs.map_err(raise)?.into_iter().map(Output).collect())
    }
}

#[pymethods]
impl Output {
    /// A bf16 is given as its bits.
    #[getter]
    fn __array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let kind = match self.0.dtype() {
            Dtype::F32 | Dtype::F16 => 'f',
            Dtype::U8 | Dtype::Bf16 => 'u',
            Dtype::Bool => 'b',
            _ => 'i',
        };
        let interface = PyDict::new(py);
        interface.set_item("typestr", format!("={kind}{}", self.0.dtype().bytes()))?;
        interface.set_item("shape", PyTuple::new(py, self.0.shape())?)?;
        interface.set_item("data", (self.0.as_mut_ptr().expose_provenance(), false))?;
        interface.set_item("version", 3)?;
        Ok(interface)
    }
}
