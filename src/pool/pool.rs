//! `Pool`: the handle that owns a pool, and its methods.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::calls::cancel::{self, CancelToken};
use crate::calls::{
    Member, Scope, Task, helpers, join, loops, reduce, scope, shutdown, task, team,
};
use crate::error::{LoopError, TeamError};
use crate::health::{PerProcess, Report};
use crate::sched::{CallKind, CallSite, Caller, Context, Registry};

/// A work-stealing thread pool whose waits cannot starve.
///
/// The thread that makes a call computes too. While it waits it runs unclaimed parts of that call
/// and nothing else, so a call ends at any nesting depth and a lock may be held across it. A panic
/// in any part reaches the caller once the other parts have ended, and the pool stays usable.
///
/// ```
/// let pool = unsnag_pool::Pool::builder().threads(4).build()?;
/// let mut squares = vec![0; 1000];
/// pool.for_each_chunk_mut(&mut squares, 100, |chunk, values| {
///     for (i, value) in (100 * chunk..).zip(values) {
///         *value = i * i;
///     }
/// });
/// assert_eq!(squares[999], 998_001);
/// # Ok::<(), unsnag_pool::BuildError>(())
/// ```
///
/// Dropping a pool waits for its workers and their thread-local destructors, and for its spawned tasks
/// unless their joiners are running them. From inside a task of any pool, or while panicking, it
/// returns at once and they finish on their own.
///
/// In a forked child, a pool starts threads of its own. Work that was under way stays with the parent.
/// Do not fork inside any call of a pool, `install` and `with_cancel` included.
pub struct Pool {
    pub(crate) registry: PerProcess,
}

// Panics are caught around all user code, and leave the pool's own state whole.
impl std::panic::UnwindSafe for Pool {}
impl std::panic::RefUnwindSafe for Pool {}

impl Pool {
    /// How many threads compute at once, a caller among them.
    pub fn threads(&self) -> usize {
        self.registry().settings.threads
    }

    /// How many threads a kernel should plan for: no more than the CPUs that were available when the
    /// pool was built. Threads that share a core would only evict each other's blocks from the cache.
    pub fn kernel_threads(&self) -> usize {
        self.registry().settings.kernel_threads
    }

    /// Calls `work` on the caller, and on up to `helpers` other threads that are free in time.
    /// Returns when every call has.
    #[track_caller]
    pub fn run_kernel(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        helpers::run_kernel(self.registry(), CallSite::here(CallKind::Kernel), helpers, work);
    }

    #[inline]
    pub(crate) fn registry(&self) -> &Arc<Registry> {
        self.registry.current()
    }

    #[inline]
    #[track_caller]
    fn enter<R>(&self, kind: CallKind, body: impl FnOnce(Caller<'_>) -> R) -> R {
        Context::enter(self.registry(), CallSite::here(kind), body)
    }

    /// Runs `body` on the caller, with this as the [current pool](crate::CurrentPool).
    ///
    /// ```
    /// use unsnag_pool::{CurrentPool, Pool};
    ///
    /// let alone = Pool::builder().threads(1).build()?;
    /// assert_eq!(alone.install(|| CurrentPool.kernel_threads()), 1);
    /// # Ok::<(), unsnag_pool::BuildError>(())
    /// ```
    #[track_caller]
    pub fn install<R>(&self, body: impl FnOnce() -> R) -> R {
        self.enter(CallKind::Install, |_| body())
    }

    /// Runs both closures, side by side if a thread is free, and returns both results.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// fn sum(values: &[u64]) -> u64 {
    ///     if values.len() < 100 {
    ///         return values.iter().sum();
    ///     }
    ///     let (left, right) = values.split_at(values.len() / 2);
    ///     let (left, right) = unsnag_pool::join(|| sum(left), || sum(right));
    ///     left + right
    /// }
    /// assert_eq!(sum(&[2; 1000]), 2000);
    /// ```
    ///
    /// The halves cannot share what is not thread-safe:
    ///
    /// ```compile_fail,E0277
    /// let count = std::cell::Cell::new(0);
    /// unsnag_pool::join(|| count.set(1), || count.set(2));
    /// ```
    #[inline]
    #[track_caller]
    pub fn join<A, B, RA, RB>(&self, a: A, b: B) -> (RA, RB)
    where
        A: FnOnce() -> RA + Send,
        B: FnOnce() -> RB + Send,
        RA: Send,
        RB: Send,
    {
        self.enter(CallKind::Join, |caller| join::join(caller, a, b))
    }

    /// Runs `body` on the caller, and returns when every task spawned in the scope has ended.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// let (mut left, mut right) = (0, 0);
    /// unsnag_pool::scope(|scope| {
    ///     scope.spawn(|_| left = 1);
    ///     scope.spawn(|_| right = 2);
    /// });
    /// assert_eq!(left + right, 3);
    /// ```
    #[track_caller]
    pub fn scope<'scope, R>(&self, body: impl FnOnce(&Scope<'scope>) -> R) -> R {
        self.enter(CallKind::Scope, |caller| scope::scope(caller, body))
    }

    /// Queues a task that runs on its own, whether or not it is joined. It is no part of the call
    /// that spawned it, and is not cancelled with it.
    ///
    /// ```
    /// assert_eq!(unsnag_pool::spawn(|| 6 * 7).join(), 42);
    /// ```
    #[track_caller]
    pub fn spawn<T: Send + 'static>(&self, body: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        task::spawn(self.registry(), CallSite::here(CallKind::Task), body)
    }

    /// Calls `body` once for each index, in parallel.
    ///
    /// At most [`threads`](Self::threads) items are in flight, besides those that wait in
    /// [`blocking`](crate::blocking), at a [`Barrier`](crate::Barrier) or [`Latch`](crate::Latch),
    /// or for a [`Task`]. Items must not wait for each other; use [`team`](Self::team) for that.
    /// After a panic, items that have not started may never run.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    ///
    /// let sum = AtomicUsize::new(0);
    /// unsnag_pool::for_each(0..10, |i| _ = sum.fetch_add(i, Relaxed));
    /// assert_eq!(sum.into_inner(), 45);
    /// ```
    ///
    /// Items cannot write to the same variable:
    ///
    /// ```compile_fail,E0594
    /// let mut sum = 0;
    /// unsnag_pool::for_each(0..10, |i| sum += i);
    /// ```
    #[track_caller]
    pub fn for_each(&self, range: Range<usize>, body: impl Fn(usize) + Sync) {
        self.enter(CallKind::Loop, |caller| loops::for_each(caller, range, body));
    }

    /// Like [`for_each`](Self::for_each), but stops early.
    ///
    /// # Errors
    /// The error of the lowest index that fails, or [`LoopError::Cancelled`].
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// let found = unsnag_pool::try_for_each(1..1000, |i| if i % 77 == 0 { Err(i) } else { Ok(()) });
    /// assert_eq!(found, Err(unsnag_pool::LoopError::Item(77)));
    /// ```
    #[track_caller]
    pub fn try_for_each<E: Send>(
        &self,
        range: Range<usize>,
        body: impl Fn(usize) -> Result<(), E> + Sync,
    ) -> Result<(), LoopError<E>> {
        self.enter(CallKind::Loop, |caller| loops::try_for_each(caller, range, body))
    }

    /// Calls `body` with the number and the contents of each chunk of `data`, in parallel. The last
    /// chunk may be shorter.
    ///
    /// # Panics
    /// If `chunk_len` is 0, as [`slice::chunks_mut`] does, and as [`for_each`](Self::for_each) does.
    #[track_caller]
    pub fn for_each_chunk_mut<T: Send>(
        &self,
        data: &mut [T],
        chunk_len: usize,
        body: impl Fn(usize, &mut [T]) + Sync,
    ) {
        self.enter(CallKind::Loop, |caller| {
            loops::for_each_chunk_mut(caller, data, chunk_len, body)
        });
    }

    /// Maps each index and combines neighbouring results, or gives `None` for an empty range.
    ///
    /// The grouping depends on the length alone, so a floating-point sum has the same bits at any
    /// thread count.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// assert_eq!(unsnag_pool::map_reduce(0..101, |i| i, |a, b| a + b), Some(5050));
    /// ```
    #[track_caller]
    pub fn map_reduce<T: Send>(
        &self,
        range: Range<usize>,
        map: impl Fn(usize) -> T + Sync,
        reduce: impl Fn(T, T) -> T + Sync,
    ) -> Option<T> {
        self.enter(CallKind::Loop, |caller| reduce::map_reduce(caller, range, map, reduce))
    }

    /// Runs `size` copies of `body` at the same time, each on its own thread, so that they can wait
    /// for each other. Returns their results in the order of [`Member::index`].
    ///
    /// # Errors
    /// If the threads cannot be had, or a call around this one has panicked or is cancelled. No
    /// body has then started.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// let pool = unsnag_pool::Pool::builder().threads(2).build()?;
    /// let met = pool.team(16, |member| member.wait())?;
    /// assert_eq!(met, [Ok(()); 16]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn team<R: Send>(
        &self,
        size: usize,
        body: impl Fn(&Member<'_>) -> R + Sync,
    ) -> Result<Vec<R>, TeamError> {
        self.enter(CallKind::Team, |caller| team::team(caller, size, body))
    }

    /// Runs `body` on the caller. Once `token` is cancelled, the kernels, `try_for_each` loops and
    /// barrier and latch waits inside it end early with an error, at any depth and on any executor.
    ///
    /// `join`, `scope` and `for_each` still run all their work; it can poll
    /// [`is_cancelled`](crate::is_cancelled).
    ///
    /// ```
    /// let token = unsnag_pool::CancelToken::new();
    /// let outcome = unsnag_pool::with_cancel(&token, || {
    ///     unsnag_pool::try_for_each(0..usize::MAX, |_| Ok::<(), ()>(token.cancel()))
    /// });
    /// assert_eq!(outcome, Err(unsnag_pool::LoopError::Cancelled));
    /// ```
    #[track_caller]
    pub fn with_cancel<R>(&self, token: &CancelToken, body: impl FnOnce() -> R) -> R {
        self.enter(CallKind::Cancellable, |_| cancel::with_cancel(token, body))
    }

    /// Who runs what, and who waits for what. It takes no lock, so it works on a stalled pool.
    ///
    /// ```
    /// let report = unsnag_pool::Pool::global().report();
    /// println!("{report}\n{} wake-ups were lost", report.recoveries().lost_wakes);
    /// ```
    pub fn report(&self) -> Report {
        Report::of(self.registry())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        shutdown::close_and_wait(self.registry());
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.registry().settings.name;
        f.debug_struct("Pool").field("name", name).field("threads", &self.threads()).finish()
    }
}
