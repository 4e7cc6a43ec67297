//! The thread pool. `docs/pool.md` gives its promises and its protocol.
//!
//! This module reaches outside only through `crate::sync` and `crate::executor`, so that the tests
//! can mount it over loom's types.

mod barrier;
mod bell;
mod budget;
mod builder;
mod cancel;
mod claims;
mod context;
mod crew;
mod errand;
mod error;
mod frame;
mod gang;
mod global;
mod join;
mod lane;
mod latch;
mod lineage;
mod list;
mod loops;
mod monitor;
mod outbox;
mod panic;
mod places;
mod pulse;
mod reduce;
mod report;
mod retry;
mod scope;
mod seat;
mod shared;
mod slot;
mod spares;
mod stack;
mod stalls;
mod task;
mod team;
mod wait;
mod worker;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use barrier::Barrier;
pub use budget::ThreadBudget;
pub use builder::PoolBuilder;
pub use cancel::{CancelToken, is_cancelled, with_cancel, without_cancel};
pub(crate) use cancel::{watch, with_watched};
pub use error::{BuildError, LoopError, TeamError, WaitError};
pub use global::{
    CurrentPool, for_each, for_each_chunk_mut, join, map_reduce, scope, spawn, team, try_for_each,
};
pub use latch::Latch;
pub use report::{Recoveries, Report};
pub use scope::Scope;
pub use task::Task;
pub use team::Member;
pub use wait::blocking;

use crate::executor::Executor;
use context::Context;
use errand::{Call, Errand, Site};
use gang::Helpers;
use lineage::Lineage;
use shared::Shared;

/// A work-stealing thread pool whose waits cannot starve.
///
/// The thread that makes a call computes too. While it waits it runs unclaimed parts of that call
/// and nothing else, so a call ends at any nesting depth and a lock may be held across it. A panic
/// in any part reaches the caller once the other parts have ended, and the pool stays usable.
///
/// ```
/// let pool = unsnag::Pool::builder().threads(4).build()?;
/// let mut squares = vec![0; 1000];
/// pool.for_each_chunk_mut(&mut squares, 100, |chunk, values| {
///     for (i, value) in (100 * chunk..).zip(values) {
///         *value = i * i;
///     }
/// });
/// assert_eq!(squares[999], 998_001);
/// # Ok::<(), unsnag::BuildError>(())
/// ```
///
/// Dropping a pool waits for its workers and their thread-local destructors, and for its spawned tasks
/// unless their joiners are running them. From inside a task of any pool, or while panicking, it
/// returns at once and they finish on their own.
///
/// In a forked child, a pool starts threads of its own. Work that was under way stays with the parent.
/// Do not fork inside any call of a pool, `install` and `with_cancel` included.
pub struct Pool {
    lineage: Lineage,
}

// Panics are caught around all user code, and leave the pool's own state whole.
impl std::panic::UnwindSafe for Pool {}
impl std::panic::RefUnwindSafe for Pool {}

impl Pool {
    /// Starts configuring a pool.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::new()
    }

    /// The pool that the free functions use outside any other. It is built on first use, unless
    /// [`PoolBuilder::build_global`] came first.
    pub fn global() -> &'static Self {
        global::get()
    }

    /// How many threads compute at once, a caller among them. A kernel takes no more of them than
    /// there are CPUs, which is the pool's [`parallelism`](Executor::parallelism).
    pub fn threads(&self) -> usize {
        self.shared().settings.threads
    }

    #[inline]
    fn shared(&self) -> &Arc<Shared> {
        self.lineage.current()
    }

    #[inline]
    #[track_caller]
    fn enter<R>(&self, call: Call, body: impl FnOnce(&Context<'_>, Site) -> R) -> R {
        let site = Site::here(call);
        Context::enter(self.shared(), site, |context| body(context, site))
    }

    /// Runs `body` on the caller, with this as the [current pool](CurrentPool).
    ///
    /// ```
    /// use unsnag::{CurrentPool, Executor, Pool};
    ///
    /// let alone = Pool::builder().threads(1).build()?;
    /// assert_eq!(alone.install(|| CurrentPool.parallelism()), 1);
    /// # Ok::<(), unsnag::BuildError>(())
    /// ```
    #[track_caller]
    pub fn install<R>(&self, body: impl FnOnce() -> R) -> R {
        self.enter(Call::Install, |_, _| body())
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
    ///     let (left, right) = unsnag::join(|| sum(left), || sum(right));
    ///     left + right
    /// }
    /// assert_eq!(sum(&[2; 1000]), 2000);
    /// ```
    ///
    /// The halves cannot share what is not thread-safe:
    ///
    /// ```compile_fail,E0277
    /// let count = std::cell::Cell::new(0);
    /// unsnag::join(|| count.set(1), || count.set(2));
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
        self.enter(Call::Join, |context, site| join::join(context, site, a, b))
    }

    /// Runs `body` on the caller, and returns when every task spawned in the scope has ended.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// let (mut left, mut right) = (0, 0);
    /// unsnag::scope(|scope| {
    ///     scope.spawn(|_| left = 1);
    ///     scope.spawn(|_| right = 2);
    /// });
    /// assert_eq!(left + right, 3);
    /// ```
    #[track_caller]
    pub fn scope<'scope, R>(&self, body: impl FnOnce(&Scope<'scope>) -> R) -> R {
        self.enter(Call::Scope, |context, site| scope::scope(context, site, body))
    }

    /// Queues a task that runs on its own, whether or not it is joined. It is no part of the call
    /// that spawned it, and is not cancelled with it.
    ///
    /// ```
    /// assert_eq!(unsnag::spawn(|| 6 * 7).join(), 42);
    /// ```
    #[track_caller]
    pub fn spawn<T: Send + 'static>(&self, body: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        task::spawn(self.shared(), Site::here(Call::Task), body)
    }

    /// Calls `body` once for each index, in parallel.
    ///
    /// At most [`threads`](Self::threads) items are in flight, besides those that wait in
    /// [`blocking`], at a [`Barrier`] or [`Latch`], or for a [`Task`]. Items must not wait for each
    /// other; use [`team`](Self::team) for that. After a panic, items that have not started may never run.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    ///
    /// let sum = AtomicUsize::new(0);
    /// unsnag::for_each(0..10, |i| _ = sum.fetch_add(i, Relaxed));
    /// assert_eq!(sum.into_inner(), 45);
    /// ```
    ///
    /// Items cannot write to the same variable:
    ///
    /// ```compile_fail,E0594
    /// let mut sum = 0;
    /// unsnag::for_each(0..10, |i| sum += i);
    /// ```
    #[track_caller]
    pub fn for_each(&self, range: Range<usize>, body: impl Fn(usize) + Sync) {
        self.enter(Call::Loop, |context, site| loops::for_each(context, site, range, body));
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
    /// let found = unsnag::try_for_each(1..1000, |i| if i % 77 == 0 { Err(i) } else { Ok(()) });
    /// assert_eq!(found, Err(unsnag::LoopError::Item(77)));
    /// ```
    #[track_caller]
    pub fn try_for_each<E: Send>(
        &self,
        range: Range<usize>,
        body: impl Fn(usize) -> Result<(), E> + Sync,
    ) -> Result<(), LoopError<E>> {
        self.enter(Call::Loop, |context, site| loops::try_for_each(context, site, range, body))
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
        self.enter(Call::Loop, |cx, site| {
            loops::for_each_chunk_mut(cx, site, data, chunk_len, body)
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
    /// assert_eq!(unsnag::map_reduce(0..101, |i| i, |a, b| a + b), Some(5050));
    /// ```
    #[track_caller]
    pub fn map_reduce<T: Send>(
        &self,
        range: Range<usize>,
        map: impl Fn(usize) -> T + Sync,
        reduce: impl Fn(T, T) -> T + Sync,
    ) -> Option<T> {
        self.enter(Call::Loop, |context, site| {
            reduce::map_reduce(context, site, range, map, reduce)
        })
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
    /// let pool = unsnag::Pool::builder().threads(2).build()?;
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
        self.enter(Call::Team, |context, site| team::team(context, site, size, body))
    }

    /// Runs `body` on the caller. Once `token` is cancelled, the kernels, `try_for_each` loops and
    /// barrier and latch waits inside it end early with an error, at any depth and on any executor.
    ///
    /// `join`, `scope` and `for_each` still run all their work; it can poll [`is_cancelled`].
    ///
    /// ```
    /// let token = unsnag::CancelToken::new();
    /// let outcome = unsnag::with_cancel(&token, || {
    ///     unsnag::try_for_each(0..usize::MAX, |_| Ok::<(), ()>(token.cancel()))
    /// });
    /// assert_eq!(outcome, Err(unsnag::LoopError::Cancelled));
    /// ```
    #[track_caller]
    pub fn with_cancel<R>(&self, token: &CancelToken, body: impl FnOnce() -> R) -> R {
        self.enter(Call::Cancellable, |_, _| with_cancel(token, body))
    }

    /// Who runs what, and who waits for what. It takes no lock, so it works on a stalled pool.
    ///
    /// ```
    /// let report = unsnag::Pool::global().report();
    /// println!("{report}\n{} wake-ups were lost", report.recoveries().lost_wakes);
    /// ```
    pub fn report(&self) -> Report {
        Report::of(self.shared())
    }
}

fn run_kernel(pool: &Arc<Shared>, site: Site, helpers: usize, work: &(dyn Fn() + Sync)) {
    let helpers = helpers.min(pool.settings.threads - 1);
    Context::enter(pool, site, |context| match helpers {
        0 => work(),
        _ => gang::run(context, site, Helpers::OnFreeCpus(helpers), &|_| work()),
    });
}

impl Executor for Pool {
    /// No more than the CPUs that were available when the pool was built. Cutting a kernel up for
    /// threads that must share a core would only shrink its blocks and evict them from the cache.
    fn parallelism(&self) -> usize {
        self.shared().settings.kernel_threads
    }

    #[track_caller]
    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        run_kernel(self.shared(), Site::here(Call::Kernel), helpers, work);
    }

    fn is_cancelled(&self) -> bool {
        is_cancelled()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let pool = self.shared();
        pool.close();
        // The pool's tasks may be waiting for this one, or for the unwinding to release something.
        let is_inside = Context::with_current(|context| context.is_some());
        if is_inside || worker::is_exiting(pool) || std::thread::panicking() {
            return;
        }
        let site = Site::here(Call::Drop);
        loop {
            let gone = || pool.crew.is_gone();
            wait::block_until(Errand { site, id: 0 }, None, &[&pool.crew.gone], None, gone);
            let has_joined = pool.crew.join_leavers();
            // Tasks are left only if the system refused a thread, a worker is about to start, or a
            // worker spawned them as it exited.
            match pool.detached.steal() {
                Some((job, _)) => Context::enter(pool, site, |context| job.run(context.post)),
                None if !has_joined && gone() => return,
                None => {}
            }
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.shared().settings.name;
        f.debug_struct("Pool").field("name", name).field("threads", &self.threads()).finish()
    }
}
