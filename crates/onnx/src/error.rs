//! What can go wrong with a model.

use std::fmt;
use std::path::PathBuf;

/// Why a model was refused, or a run failed. The session stays usable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("{path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The system's error.
        kind: std::io::ErrorKind,
        /// What is wrong.
        cause: String,
    },
    /// The model is damaged, makes no sense, or is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// All the ops, attributes and types of the model that are not implemented.
    #[error(fmt = describe_unsupported)]
    Unsupported(Vec<Unsupported>),
    /// An input or the name of an output is not what the model has.
    #[error("{0}")]
    Feed(String),
    /// An op does not take the shapes or the values that it was given.
    #[error("{op} node {name:?}: {cause}")]
    #[non_exhaustive]
    Node {
        /// The node's name, or if it has none, that of its first output.
        name: String,
        /// Its op.
        op: &'static str,
        /// What is wrong.
        cause: String,
    },
    /// An index was out of range, memory was refused, or the run was cancelled.
    #[error(transparent)]
    Backend(#[from] unsnag_backend::Error),
}

impl Error {
    /// Whether the run was [cancelled](unsnag::with_cancel).
    pub fn is_cancelled(&self) -> bool {
        *self == unsnag::Error::Cancelled.into()
    }

    /// Whether the system or the device's limit refused memory.
    pub fn is_out_of_memory(&self) -> bool {
        use unsnag_backend::Error::{Core, MemoryLimit};
        matches!(self, Self::Backend(MemoryLimit { .. } | Core(unsnag::Error::OutOfMemory { .. })))
    }

    pub(crate) fn file(path: impl Into<PathBuf>, error: &std::io::Error) -> Self {
        Self::File { path: path.into(), kind: error.kind(), cause: error.to_string() }
    }
}

impl From<unsnag::Error> for Error {
    fn from(error: unsnag::Error) -> Self {
        Self::Backend(error.into())
    }
}

/// Something that a model uses, and that is not implemented.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsupported {
    /// Such as `op "GridSample"`.
    pub what: String,
    /// The names of the nodes or the tensors that have it.
    pub places: Vec<String>,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 8;
        let names = Vec::from_iter(self.places.iter().take(NAMED).map(|name| format!("{name:?}")));
        write!(f, "{}, in {}", self.what, names.join(", "))?;
        match self.places.len().saturating_sub(NAMED) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

fn describe_unsupported(all: &[Unsupported], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str("the model has what unsnag does not support:")?;
    all.iter().try_for_each(|one| write!(f, "\n  {one}"))
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::Error::Invalid(format!($($message)*)))
    };
}
pub(crate) use invalid;
