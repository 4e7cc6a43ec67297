//! What can go wrong in a call to the pool.

use thiserror::Error;

/// Why a pool could not be built.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuildError {
    /// A count of threads is out of range.
    #[error("{setting} is {value}, but must be from {min} to {max}")]
    #[non_exhaustive]
    OutOfRange {
        /// The builder's method, or the environment variable.
        setting: &'static str,
        /// What it was set to.
        value: usize,
        /// The least that it may be.
        min: usize,
        /// The most that it may be.
        max: usize,
    },
    /// An environment variable that sets the thread count holds something else.
    #[error("{variable} is {value:?}, which is not a number of threads")]
    #[non_exhaustive]
    Variable {
        /// Its name.
        variable: &'static str,
        /// What it holds.
        value: String,
    },
    /// The name cannot be given to a thread.
    #[error("a thread's name cannot hold a NUL character")]
    Name,
    /// Threads cannot be kept on the CPUs that were given.
    #[error("cannot pin the pool's threads: {cause}")]
    #[non_exhaustive]
    Pinning {
        /// What is wrong.
        cause: String,
    },
    /// The global pool was used or configured earlier.
    #[error("the global pool already exists; configure it once, before its first use")]
    GlobalExists,
}

/// Why a wait at a [`Barrier`](super::Barrier) or [`Latch`](super::Latch) gave up.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// A part of a parallel call around the wait panicked. The panic reaches that call's caller.
    #[error("the wait was given up, because another part of the call panicked")]
    Panicked,
    /// A token of a `with_cancel` around the wait was cancelled.
    #[error("the wait was cancelled")]
    Cancelled,
    /// Another member of the team has returned, so it will never arrive.
    #[error("the wait was given up, because another member of the team has returned")]
    Deserted,
}

/// Why no member of a team was started.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum TeamError {
    /// The pool can never have so many threads.
    #[error("a team of {size} exceeds the pool's {limit} threads and spares; raise max_spares")]
    #[non_exhaustive]
    TooLarge {
        /// The size asked for.
        size: usize,
        /// The pool's threads plus its spares.
        limit: usize,
    },
    /// The other threads are in use, and the cap or the system allows no more.
    #[error("a team of {size} found only {found} threads, and the pool can start no more")]
    #[non_exhaustive]
    Understaffed {
        /// The size asked for.
        size: usize,
        /// How many members had a thread.
        found: usize,
    },
    /// A call around the team panicked or was cancelled.
    #[error(transparent)]
    Interrupted(#[from] WaitError),
}

/// Why [`try_for_each`](super::Pool::try_for_each) stopped early.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopError<E> {
    /// The error of the first item that failed.
    #[error(transparent)]
    Item(E),
    /// A token of a `with_cancel` around the loop was cancelled.
    #[error("the loop was cancelled")]
    Cancelled,
}
