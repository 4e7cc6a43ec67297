//! The global pool, and the free functions that run on the current one.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBox;

use crate::budget::ThreadBudget;
use crate::builder::PoolBuilder;
use crate::calls::{Member, Scope, Task, helpers, join, loops, reduce, scope, task, team};
use crate::error::{BuildError, LoopError, TeamError};
use crate::pool::Pool;
use crate::sched::{CallKind, CallSite, Caller, Context, Registry, Seat};

// Not a `OnceLock`: losers of the race would sleep on it with no time-out.
static GLOBAL: OnceBox<Pool> = OnceBox::new();
/// Whether the program built the global pool itself. It guards no data.
static IS_CHOSEN: AtomicBool = AtomicBool::new(false);

impl Pool {
    /// The pool that the free functions use outside any other. It is built on first use, unless
    /// [`PoolBuilder::build_global`] came first.
    #[inline]
    pub fn global() -> &'static Self {
        GLOBAL.get().unwrap_or_else(build_default)
    }
}

impl PoolBuilder {
    /// Builds the pool that the free functions use outside any other.
    ///
    /// # Errors
    /// As for [`build`](Self::build), and if the global pool has been used or built before.
    ///
    /// ```
    /// unsnag_pool::Pool::builder().threads(3).build_global()?;
    /// assert_eq!(unsnag_pool::Pool::global().threads(), 3);
    /// # Ok::<(), unsnag_pool::BuildError>(())
    /// ```
    pub fn build_global(self) -> Result<(), BuildError> {
        GLOBAL.set(Box::new(self.build()?)).map_err(|_| BuildError::GlobalExists)?;
        IS_CHOSEN.store(true, Relaxed);
        Ok(())
    }
}

#[cold]
fn build_default() -> &'static Pool {
    let budget = ThreadBudget::from_variables();
    let given = budget.clone().unwrap_or(None).map(|budget| budget.threads);
    let pool = Pool::builder().build_with(given).expect("a budget is in range");
    let threads = pool.threads();
    if let (Ok(()), Err(error)) = (GLOBAL.set(Box::new(pool)), budget) {
        // A free function has no error to return, and with stderr closed there is nobody to tell.
        let _ = writeln!(std::io::stderr(), "unsnag: {error}; using {threads} threads");
    }
    GLOBAL.get().expect("one was just installed")
}

/// A program that has our `rayon-core` should have no second pool, unless it asks for one.
#[inline]
fn default_pool<'a>() -> &'a Arc<Registry> {
    #[cfg(feature = "share-fixed-pool")]
    if !IS_CHOSEN.load(Relaxed) {
        return crate::fixed::FixedPool::global().registry();
    }
    Pool::global().registry()
}

#[inline]
fn with_kernel_pool<R>(body: impl FnOnce(&Arc<Registry>) -> R) -> R {
    Context::with_current(|context| {
        Seat::with_current(|seat| {
            let current = context.map(|it| it.runner.pool).or(seat.map(|it| &it.pool));
            body(current.unwrap_or_else(default_pool))
        })
    })
}

/// The program's own closures may wait for each other, which a fixed pool has no spares for.
#[inline]
fn with_pool<R>(body: impl FnOnce(&Arc<Registry>) -> R) -> R {
    Context::with_current(|context| {
        let current = context.map(|context| context.runner.pool).filter(|it| !it.settings.is_fixed);
        body(current.unwrap_or_else(|| Pool::global().registry()))
    })
}

#[inline]
#[track_caller]
fn enter<R>(kind: CallKind, body: impl FnOnce(Caller<'_>) -> R) -> R {
    let site = CallSite::here(kind);
    with_pool(|pool| Context::enter(pool, site, body))
}

/// The pool that the calling code runs in, or else the global one. Kernels can run on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CurrentPool;

impl CurrentPool {
    /// [`Pool::kernel_threads`] of the current pool.
    pub fn kernel_threads(&self) -> usize {
        with_kernel_pool(|pool| pool.settings.kernel_threads)
    }

    /// [`Pool::run_kernel`] on the current pool.
    #[track_caller]
    pub fn run_kernel(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let site = CallSite::here(CallKind::Kernel);
        with_kernel_pool(|pool| helpers::run_kernel(pool, site, helpers, work));
    }
}

/// [`Pool::join`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[inline]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    enter(CallKind::Join, |caller| join::join(caller, a, b))
}

/// [`Pool::scope`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[track_caller]
pub fn scope<'scope, R>(body: impl FnOnce(&Scope<'scope>) -> R) -> R {
    enter(CallKind::Scope, |caller| scope::scope(caller, body))
}

/// [`Pool::spawn`] on the [current pool](CurrentPool).
#[track_caller]
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let site = CallSite::here(CallKind::Task);
    with_pool(|pool| task::spawn(pool, site, body))
}

/// [`Pool::for_each`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[track_caller]
pub fn for_each(range: Range<usize>, body: impl Fn(usize) + Sync) {
    enter(CallKind::Loop, |caller| loops::for_each(caller, range, body));
}

/// [`Pool::try_for_each`] on the [current pool](CurrentPool).
///
/// # Errors
/// As for that method, and it panics as that does.
#[track_caller]
pub fn try_for_each<E: Send>(
    range: Range<usize>,
    body: impl Fn(usize) -> Result<(), E> + Sync,
) -> Result<(), LoopError<E>> {
    enter(CallKind::Loop, |caller| loops::try_for_each(caller, range, body))
}

/// [`Pool::for_each_chunk_mut`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[track_caller]
pub fn for_each_chunk_mut<T: Send>(
    data: &mut [T],
    chunk_len: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    enter(CallKind::Loop, |caller| loops::for_each_chunk_mut(caller, data, chunk_len, body));
}

/// [`Pool::map_reduce`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[track_caller]
pub fn map_reduce<T: Send>(
    range: Range<usize>,
    map: impl Fn(usize) -> T + Sync,
    reduce: impl Fn(T, T) -> T + Sync,
) -> Option<T> {
    enter(CallKind::Loop, |caller| reduce::map_reduce(caller, range, map, reduce))
}

/// [`Pool::team`] on the [current pool](CurrentPool).
///
/// # Errors
/// As for that method, and it panics as that does.
#[track_caller]
pub fn team<R: Send>(
    size: usize,
    body: impl Fn(&Member<'_>) -> R + Sync,
) -> Result<Vec<R>, TeamError> {
    enter(CallKind::Team, |caller| team::team(caller, size, body))
}
