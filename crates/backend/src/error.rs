//! What can go wrong in the backend.

use std::path::PathBuf;

use crate::Memory;

/// Why a call was refused or stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Shapes do not fit, memory was refused, or the work was cancelled.
    #[error(transparent)]
    Core(#[from] unsnag::Error),
    /// The device's pool could not be built.
    #[error(transparent)]
    Pool(#[from] unsnag::BuildError),
    /// A value, an input or a parameter was used where it does not belong.
    #[error("{0}")]
    Misuse(String),
    /// A plan or a file would take the device past its memory limit.
    #[error(fmt = crate::memory::describe_refusal)]
    #[non_exhaustive]
    MemoryLimit {
        /// For this plan, the device's other plans, and all its parameters.
        needed: usize,
        /// The device's limit.
        limit: usize,
        /// What this plan needs.
        memory: Memory,
        /// The names and shapes of the largest tensors that are live at its peak.
        largest: Vec<(String, Vec<usize>)>,
        /// The type of each of those.
        dtypes: Box<[crate::Dtype]>,
    },
    /// A file cannot be read or written, or does not fit the device's parameters.
    #[error("{path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The system's error, or `InvalidData` for what the file holds.
        kind: std::io::ErrorKind,
        /// What is wrong.
        cause: String,
    },
    /// A panic, a fork or a failing disk caught this parameter in the middle of a change.
    #[error("parameter {name:?} may be half updated, as a change was interrupted; set it again")]
    #[non_exhaustive]
    Torn {
        /// The parameter's name.
        name: String,
    },
}

macro_rules! misuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Misuse(format!($($message)*)))
    };
}

macro_rules! bad_shape {
    ($($message:tt)*) => {
        return Err(unsnag::Error::Shape(format!($($message)*)).into())
    };
}

pub(crate) use {bad_shape, misuse};
