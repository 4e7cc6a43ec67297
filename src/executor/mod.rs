//! All that a kernel knows about threads and cancellation.
//!
//! It is not in `unsnag-pool`, since the impls for rayon's pools must be beside the trait. Our own
//! `rayon-core` depends on that crate, and Cargo would see a cycle.

#[cfg(feature = "rayon")]
pub mod rayon;

use unsnag_pool::{CurrentPool, Pool};

/// Lends threads to a kernel.
///
/// [`Pool`] is one, and so is [`Serial`]. Implement it to run kernels on threads that
/// your program already has. A kernel claims and counts its own tiles inside `work`, so an
/// executor cannot make one run twice or go missing. A kernel needs up to 512 KiB of each thread's stack.
///
/// ```
/// struct Scoped(usize);
///
/// impl unsnag::Executor for Scoped {
///     fn parallelism(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| {
///             for _ in 0..helpers {
///                 scope.spawn(work);
///             }
///             work();
///         });
///     }
/// }
/// ```
pub trait Executor: Sync {
    /// How many threads can compute at once, the caller among them.
    fn parallelism(&self) -> usize;

    /// Calls `work` on the caller and on up to `helpers` other threads, and returns when every
    /// call has.
    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync));

    /// Whether work should stop early, for a reason of the executor's own. Kernels ask between
    /// passes over a block of tiles, from inside `work`. They obey their caller's
    /// [`with_cancel`](crate::with_cancel) whatever this says.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Runs everything on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Executor for Serial {
    fn parallelism(&self) -> usize {
        1
    }

    fn run(&self, _helpers: usize, work: &(dyn Fn() + Sync)) {
        work();
    }
}

macro_rules! pool_executor {
    ($($pool:ty),*) => {$(
        impl Executor for $pool {
            fn parallelism(&self) -> usize {
                self.kernel_threads()
            }

            #[track_caller]
            fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
                self.run_kernel(helpers, work);
            }

            fn is_cancelled(&self) -> bool {
                crate::is_cancelled()
            }
        }
    )*};
}

pool_executor!(Pool, CurrentPool);

macro_rules! forward_executor {
    ($($pointer:ty $(: $bound:path)?),*) => {$(
        impl<E: Executor + ?Sized $(+ $bound)?> Executor for $pointer {
            fn parallelism(&self) -> usize {
                (**self).parallelism()
            }

            #[track_caller]
            fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
                (**self).run(helpers, work);
            }

            fn is_cancelled(&self) -> bool {
                (**self).is_cancelled()
            }
        }
    )*};
}

forward_executor!(&E, Box<E>, std::sync::Arc<E>: Send);
