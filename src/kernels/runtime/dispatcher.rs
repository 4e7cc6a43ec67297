//! Shares a kernel's work among an executor's threads, so that no executor can make it wrong.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use scopeguard::ScopeGuard;

use super::claims::Claims;
use super::float_modes;
use crate::Executor;
use crate::kernels::pieces::pieces;
use crate::kernels::tuning::MIN_WORK_PER_THREAD;
use crate::tensor::Error;

/// Calls `body` once for each index below `len`, on up to `threads` of the executor's threads.
///
/// It runs your code as a kernel's: in the default floating-point modes, under the caller's
/// [cancel tokens](crate::with_cancel), and so that no executor can repeat or skip an index.
///
/// # Errors
/// The first error that `body` returns, or [`Error::Cancelled`]. Later indices are then left out.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// let sum = AtomicUsize::new(0);
/// unsnag::for_each_on(&unsnag::CurrentPool, 2, 5, |index| Ok(_ = sum.fetch_add(index, Relaxed)))?;
/// assert_eq!(sum.into_inner(), 10);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[inline]
pub fn for_each_on(
    executor: &(impl Executor + ?Sized),
    threads: usize,
    len: usize,
    body: impl Fn(usize) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let threads = if threads > 1 { threads.min(executor.parallelism()) } else { 1 };
    let body = |indices: Range<usize>| body(indices.start);
    float_modes::with_default(|| Dispatcher::new(&executor).in_order(threads, len, 1, &body))
}

/// How many threads to ask for, for `work` vector multiply-adds.
#[inline]
pub fn useful_threads(work: usize, available: impl FnOnce() -> usize) -> usize {
    match work / MIN_WORK_PER_THREAD {
        0 | 1 => 1,
        useful => useful.min(available()).max(1),
    }
}

#[inline]
pub(super) fn is_cancelled(executor: &dyn Executor) -> bool {
    executor.is_cancelled() || crate::is_cancelled()
}

/// Gives each thread the caller's cancel tokens and the default floating-point modes.
pub(super) fn run(executor: &dyn Executor, helpers: usize, work: &(dyn Fn() + Sync)) {
    unsnag_pool::carry_cancel(&|| float_modes::with_default(work), |it| executor.run(helpers, it));
}

type Work<'a> = dyn Fn(Range<usize>) -> Result<(), Error> + Sync + 'a;

/// An executor, for the length of one call. Its atomics guard no data that the executor's own
/// synchronisation does not, so none needs an ordering.
pub struct Dispatcher<'a> {
    pub executor: &'a dyn Executor,
    /// Once one thread has found a reason to stop, that stands for all.
    is_stopped: AtomicBool,
}

impl<'a> Dispatcher<'a> {
    #[inline]
    pub fn new(executor: &'a dyn Executor) -> Self {
        Self { executor, is_stopped: false.into() }
    }

    #[inline]
    pub fn threads_for(&self, work: usize) -> usize {
        useful_threads(work, || self.executor.parallelism())
    }

    #[inline]
    pub fn check_cancel(&self) -> Result<(), Error> {
        if is_cancelled(self.executor) {
            self.is_stopped.store(true, Relaxed);
        }
        if self.is_stopped.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs `work` on up to `threads`. It must claim its own share, and fail only before the first
    /// claim or because it was cancelled.
    pub fn share(
        &self,
        threads: usize,
        is_all_claimed: impl Fn() -> bool,
        work: &(dyn Fn() -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        if threads > 1 {
            run(self.executor, threads - 1, &|| {
                // A thread that unwinds has left a claim undone, and its executor might hide the panic.
                let unwinding = scopeguard::guard((), |()| self.is_stopped.store(true, Relaxed));
                // A thread that gets no scratch leaves its share to the others.
                drop(work());
                ScopeGuard::into_inner(unwinding);
            });
        }
        // An executor that skipped `work` has left some too.
        if !is_all_claimed() && !self.is_stopped.load(Relaxed) {
            work()?;
        }
        if self.is_stopped.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Gives `work` each index below `len` once, up to `most` at a time, through [`Claims`].
    pub fn inwards(
        &self,
        threads: usize,
        len: usize,
        most: usize,
        work: &(dyn Fn(Range<usize>) + Sync),
    ) -> Result<(), Error> {
        let claims = Claims::new(len);
        let size = |_, left: usize| {
            if threads == 1 { left } else { left / threads * 2 / 3 }.clamp(1, most)
        };
        self.share(threads.min(len), || claims.is_exhausted(), &|| {
            claims.join(size).try_for_each(|indices| self.check_cancel().map(|()| work(indices)))
        })
    }

    /// The same, from the first index to the last. It stops at the first error.
    #[inline]
    pub fn in_order(
        &self,
        threads: usize,
        len: usize,
        most: usize,
        work: &Work<'_>,
    ) -> Result<(), Error> {
        if threads > 1 {
            return self.in_order_after(&|| Ok(()), threads, len, most, work);
        }
        pieces(0..len, most).try_for_each(|it| self.check_cancel().and_then(|()| work(it)))
    }

    /// Gives `work` each index alone, with an executor. Threads that run out of indices help with the last ones.
    pub fn with_helpers(
        &self,
        threads: usize,
        len: usize,
        work: &(dyn Fn(usize, &dyn Executor) -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        self.in_order(threads, len, 1, &|Range { start, .. }| {
            work(start, &Limited(self.executor, if start + threads < len { 1 } else { threads }))
        })
    }

    /// As `in_order`, on the threads where `prepare` succeeds. If that is none, no work is done.
    pub fn in_order_after(
        &self,
        prepare: &(dyn Fn() -> Result<(), Error> + Sync),
        threads: usize,
        len: usize,
        most: usize,
        work: &Work<'_>,
    ) -> Result<(), Error> {
        let (next, first_error) = (AtomicUsize::new(0), OnceLock::new());
        let end =
            |start: usize| (start < len).then(|| start + (len - start).div_ceil(threads).min(most));
        let outcome = self.share(threads.min(len), || next.load(Relaxed) >= len, &|| {
            prepare()?;
            while self.check_cancel().is_ok()
                && let Ok(start) = next.fetch_update(Relaxed, Relaxed, end)
            {
                // One thread alone sets the error, so that none waits on its lock.
                if let Err(error) = work(start..end(start).unwrap_or(len))
                    && !self.is_stopped.swap(true, Relaxed)
                {
                    _ = first_error.set(error);
                }
            }
            Ok(())
        });
        first_error.into_inner().map_or(outcome, Err)
    }
}

/// Uses no more than so many of another executor's threads.
pub struct Limited<'a>(pub &'a dyn Executor, pub usize);

impl Executor for Limited<'_> {
    fn parallelism(&self) -> usize {
        if self.1 == 1 { 1 } else { self.0.parallelism().min(self.1) }
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.0.run(helpers.min(self.1 - 1), work);
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}
