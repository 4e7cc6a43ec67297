//! What can go wrong with a tensor or a kernel.

/// Why an operation on tensors was refused or stopped.
///
/// Arguments are checked before anything is written, so only `Cancelled` and `OutOfMemory` can
/// leave an output partly computed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Shapes, axes or indices do not fit each other or the operation.
    #[error("{0}")]
    Shape(String),
    /// Strides reach outside the data, make an output overlap itself, or rule out a view.
    #[error("{0}")]
    Strides(String),
    /// An einsum's spec or order, or a contraction's labels, make no sense.
    #[error("{0}")]
    Spec(String),
    /// A size, a rank or a cost is past a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The operation is not defined for this element type.
    #[error("{0}")]
    Unsupported(String),
    /// The system refused memory for a tensor or for scratch.
    #[error("cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },
    /// No plan was found that keeps to a memory limit.
    #[error("the plan needs {needed} bytes, but the memory limit is {limit}")]
    #[non_exhaustive]
    MemoryLimit {
        /// The least that any plan that was tried needs.
        needed: usize,
        /// The limit.
        limit: usize,
    },
    /// The executor asked for the work to stop.
    #[error("the operation was cancelled")]
    Cancelled,
}

/// Returns an [`Error`] of the given kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::tensor::Error::$kind(format!($($message)*)))
    };
}
pub(crate) use refuse;
