//! A model's inputs and outputs.

use std::fmt;

use unsnag_backend::{ArrayView, Dtype};

use crate::Error;

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its axes, if the model gives them.
    pub shape: Option<Vec<Dim>>,
}

/// The extent of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Always this.
    Fixed(usize),
    /// Any, with a name such as `batch`.
    Named(String),
    /// Any.
    Unknown,
}

impl Port {
    pub(crate) fn check(&self, given: &ArrayView<'_>) -> Result<(), Error> {
        let fits = |(dim, &len): (&Dim, &usize)| !matches!(*dim, Dim::Fixed(fixed) if fixed != len);
        let has_shape = |dims: &Vec<Dim>| {
            dims.len() == given.shape().len() && dims.iter().zip(given.shape()).all(fits)
        };
        if self.dtype == given.dtype() && self.shape.as_ref().is_none_or(has_shape) {
            return Ok(());
        }
        let (name, dtype, shape) = (&self.name, given.dtype(), given.shape());
        Err(Error::Feed(format!(
            "input {name:?} must be {}, but was given {dtype} {shape:?}",
            self.form()
        )))
    }

    /// Its type and its axes, such as `f32 [batch, 384]`.
    pub fn form(&self) -> String {
        match &self.shape {
            Some(dims) => format!(
                "{} [{}]",
                self.dtype,
                Vec::from_iter(dims.iter().map(Dim::to_string)).join(", ")
            ),
            None => format!("{} of any shape", self.dtype),
        }
    }
}

/// Describes two inputs that give one named axis different extents. Some models mean that, so it only explains a failure.
pub fn disagreement(ports: &[Port], given: &[ArrayView<'_>]) -> Option<String> {
    let mut seen = std::collections::HashMap::new();
    for (port, given) in ports.iter().zip(given) {
        for (dim, &len) in port.shape.iter().flatten().zip(given.shape()) {
            let Dim::Named(axis) = dim else { continue };
            let (first, own) = (*seen.entry(axis).or_insert((&port.name, len)), &port.name);
            if first.1 != len {
                return Some(format!(
                    "axis {axis:?} is {} in input {:?}, but {len} in input {own:?}",
                    first.1, first.0
                ));
            }
        }
    }
    None
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.form())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Named(name) => name.escape_debug().fmt(f),
            Self::Unknown => f.write_str("?"),
        }
    }
}
