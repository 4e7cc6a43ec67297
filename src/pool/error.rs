//! What can go wrong in a call to the pool.

use std::error::Error;
use std::fmt::{self, Display, Formatter};

/// Implements `Display` and `Error`. A derive macro would take longer to build than this crate.
macro_rules! messages {
    ($error:ty { $($case:pat => $text:literal,)* }) => {
        impl Display for $error {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                match self { $($case => write!(f, $text),)* }
            }
        }
        impl Error for $error {}
    };
}

/// Why a pool could not be built.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuildError {
    /// A count of threads is out of range.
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
    #[non_exhaustive]
    Variable {
        /// Its name.
        variable: &'static str,
        /// What it holds.
        value: String,
    },
    /// The name cannot be given to a thread.
    Name,
    /// Threads cannot be kept on the CPUs that were given.
    #[non_exhaustive]
    Pinning {
        /// What is wrong.
        cause: String,
    },
    /// The global pool was used or configured earlier.
    GlobalExists,
}

messages!(BuildError {
    Self::OutOfRange { setting, value, min, max } =>
        "{setting} is {value}, but must be from {min} to {max}",
    Self::Variable { variable, value } =>
        "{variable} is {value:?}, which is not a number of threads",
    Self::Name => "a thread's name cannot hold a NUL character",
    Self::Pinning { cause } => "cannot pin the pool's threads: {cause}",
    Self::GlobalExists => "the global pool already exists; configure it once, before its first use",
});

/// Why a wait at a [`Barrier`](crate::Barrier) or [`Latch`](crate::Latch) gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// A part of a parallel call around the wait panicked. The panic reaches that call's caller.
    Panicked,
    /// A token of a `with_cancel` around the wait was cancelled.
    Cancelled,
    /// Another member of the team has returned, so it will never arrive.
    Deserted,
}

messages!(WaitError {
    Self::Panicked => "the wait was given up, because another part of the call panicked",
    Self::Cancelled => "the wait was cancelled",
    Self::Deserted => "the wait was given up, because another member of the team has returned",
});

/// Why no member of a team was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TeamError {
    /// The pool can never have so many threads.
    #[non_exhaustive]
    TooLarge {
        /// The size asked for.
        size: usize,
        /// The pool's threads plus its spares.
        limit: usize,
    },
    /// The other threads are in use, and the cap or the system allows no more.
    #[non_exhaustive]
    Understaffed {
        /// The size asked for.
        size: usize,
        /// How many members had a thread.
        found: usize,
    },
    /// A call around the team panicked or was cancelled.
    Interrupted(WaitError),
}

messages!(TeamError {
    Self::TooLarge { size, limit } =>
        "a team of {size} exceeds the pool's {limit} threads and spares; raise max_spares",
    Self::Understaffed { size, found } =>
        "a team of {size} found only {found} threads, and the pool can start no more",
    Self::Interrupted(error) => "{error}",
});

impl From<WaitError> for TeamError {
    fn from(error: WaitError) -> Self {
        Self::Interrupted(error)
    }
}

/// Why [`try_for_each`](crate::Pool::try_for_each) stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopError<E> {
    /// The error of the first item that failed.
    Item(E),
    /// A token of a `with_cancel` around the loop was cancelled.
    Cancelled,
}

impl<E: Display> Display for LoopError<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Item(error) => error.fmt(f),
            Self::Cancelled => f.write_str("the loop was cancelled"),
        }
    }
}

impl<E: Error> Error for LoopError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let Self::Item(error) = self { error.source() } else { None }
    }
}
