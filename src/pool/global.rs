//! The global pool, and the free functions that run on the current one.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::budget::ThreadBudget;
use super::context::Context;
use super::errand::{Call, Site};
use super::error::{LoopError, TeamError};
use super::shared::Shared;
use super::{Member, Pool, Scope, Task, loops};
use crate::executor::Executor;

// Not a `OnceLock`: losers of the race would sleep on it with no time-out.
static GLOBAL: OnceBox<Pool> = OnceBox::new();

/// Makes `pool` the global one, unless there is one, and says whether it did.
pub fn install(pool: Pool) -> bool {
    GLOBAL.set(Box::new(pool)).is_ok()
}

#[inline]
pub fn get() -> &'static Pool {
    GLOBAL.get().unwrap_or_else(build_default)
}

#[cold]
fn build_default() -> &'static Pool {
    let budget = ThreadBudget::from_variables();
    let given = budget.clone().unwrap_or(None).map(|budget| budget.threads);
    let pool = Pool::builder().build_with(given).expect("a budget is in range");
    let threads = pool.threads();
    if let (true, Err(error)) = (install(pool), budget) {
        // A free function has no error to return, and with stderr closed there is nobody to tell.
        let _ = writeln!(std::io::stderr(), "unsnag: {error}; using {threads} threads");
    }
    GLOBAL.get().expect("one was just installed")
}

#[inline]
fn with_pool<R>(body: impl FnOnce(&Arc<Shared>) -> R) -> R {
    Context::with_current(|context| body(context.map_or_else(|| get().shared(), |c| c.post.pool)))
}

#[inline]
#[track_caller]
fn enter<R>(call: Call, body: impl FnOnce(&Context<'_>, Site) -> R) -> R {
    let site = Site::here(call);
    with_pool(|pool| Context::enter(pool, site, |context| body(context, site)))
}

/// The pool that the calling code runs in, or else the global one, as an [`Executor`].
#[derive(Clone, Copy, Debug, Default)]
pub struct CurrentPool;

impl Executor for CurrentPool {
    fn parallelism(&self) -> usize {
        with_pool(|pool| pool.settings.kernel_threads)
    }

    #[track_caller]
    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let site = Site::here(Call::Kernel);
        with_pool(|pool| super::run_kernel(pool, site, helpers, work));
    }

    fn is_cancelled(&self) -> bool {
        super::is_cancelled()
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
    enter(Call::Join, |context, site| super::join::join(context, site, a, b))
}

/// [`Pool::scope`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[track_caller]
pub fn scope<'scope, R>(body: impl FnOnce(&Scope<'scope>) -> R) -> R {
    enter(Call::Scope, |context, site| super::scope::scope(context, site, body))
}

/// [`Pool::spawn`] on the [current pool](CurrentPool).
#[track_caller]
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let site = Site::here(Call::Task);
    with_pool(|pool| super::task::spawn(pool, site, body))
}

/// [`Pool::for_each`] on the [current pool](CurrentPool).
///
/// # Panics
/// As that method does.
#[track_caller]
pub fn for_each(range: Range<usize>, body: impl Fn(usize) + Sync) {
    enter(Call::Loop, |context, site| loops::for_each(context, site, range, body));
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
    enter(Call::Loop, |context, site| loops::try_for_each(context, site, range, body))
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
    enter(Call::Loop, |cx, site| loops::for_each_chunk_mut(cx, site, data, chunk_len, body));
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
    enter(Call::Loop, |context, site| super::reduce::map_reduce(context, site, range, map, reduce))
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
    enter(Call::Team, |context, site| super::team::team(context, site, size, body))
}
