//! The API of `rayon-core` 1.13, on unsnag's pool. This is not the rayon project's code.
//!
//! Two lines in the `Cargo.toml` at the root of a program move all its rayon calls here, and those of
//! its dependencies:
//!
//! ```toml
//! [patch.crates-io]
//! rayon-core = { git = "URL of unsnag's repository" }
//! ```
//!
//! A thread that waits for a parallel call then runs only parts of that call, so it may hold a lock:
//!
//! ```
//! let total = std::sync::Mutex::new(0);
//! rayon_core::scope(|scope| {
//!     for _ in 0..100 {
//!         scope.spawn(|_| {
//!             let mut total = total.lock().unwrap();
//!             let (left, right) = rayon_core::join(|| 1, || 2);
//!             *total += left + right;
//!         });
//!     }
//! });
//! assert_eq!(total.into_inner().unwrap(), 300);
//! ```
//!
//! The free functions use the pool that their thread is a worker of, or else the global one.
//! `docs/rayon.md` in the repository gives the promises and their limits.

mod broadcast;
mod builder;
mod configuration;
mod error;
mod pool;
mod scope;
mod threads;

use std::marker::PhantomData;

pub use broadcast::{BroadcastContext, broadcast, spawn_broadcast};
pub use builder::ThreadPoolBuilder;
#[allow(deprecated)]
pub use configuration::{Configuration, initialize};
pub use error::ThreadPoolBuildError;
pub use pool::ThreadPool;
pub use scope::{Scope, ScopeFifo, in_place_scope, in_place_scope_fifo, scope, scope_fifo};
pub use threads::ThreadBuilder;
use unsnag_pool::fixed::{self, On, Order};

/// Runs both closures, side by side if a worker is free, and returns both results.
///
/// # Panics
/// If a closure does, once both have ended. If both do, with the payload of the first.
#[inline]
#[track_caller]
pub fn join<A, B, RA, RB>(oper_a: A, oper_b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    fixed::join(move |_| oper_a(), move |_| oper_b())
}

/// [`join`], for closures that want to know whether they were moved to another thread.
#[inline]
#[track_caller]
pub fn join_context<A, B, RA, RB>(oper_a: A, oper_b: B) -> (RA, RB)
where
    A: FnOnce(FnContext) -> RA + Send,
    B: FnOnce(FnContext) -> RB + Send,
    RA: Send,
    RB: Send,
{
    let context = |migrated| FnContext { migrated, unsendable: PhantomData };
    fixed::join(move |it| oper_a(context(it)), move |it| oper_b(context(it)))
}

/// Tells a closure of [`join_context`] where it runs.
#[derive(Debug)]
pub struct FnContext {
    migrated: bool,
    unsendable: PhantomData<*mut ()>,
}

impl FnContext {
    /// Whether this is another thread than the one that made the call.
    #[inline]
    pub fn migrated(&self) -> bool {
        self.migrated
    }
}

/// Queues a task that nothing waits for. A worker runs its own such tasks from the newest to the oldest.
///
/// A panic goes to the pool's [panic handler](ThreadPoolBuilder::panic_handler).
#[track_caller]
pub fn spawn<F>(func: F)
where
    F: FnOnce() + Send + 'static,
{
    On::Current.spawn(Order::Lifo, func);
}

/// [`spawn`], but a worker runs its own such tasks from the oldest to the newest.
#[track_caller]
pub fn spawn_fifo<F>(func: F)
where
    F: FnOnce() + Send + 'static,
{
    On::Current.spawn(Order::Fifo, func);
}

/// The most threads that a pool can have.
pub fn max_num_threads() -> usize {
    fixed::MAX_THREADS
}

/// How many workers the current pool has. Outside any pool, this builds the global one.
#[inline]
pub fn current_num_threads() -> usize {
    On::Current.threads()
}

/// The index of this thread in its pool, if it is a worker. No other thread of that pool has it.
#[inline]
pub fn current_thread_index() -> Option<usize> {
    On::Current.index()
}

/// Whether jobs that this thread has published are still queued, if it is a worker.
pub fn current_thread_has_pending_tasks() -> Option<bool> {
    On::Current.has_own_jobs()
}

/// What came of [`yield_now`] or [`yield_local`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yield {
    /// A job has run.
    Executed,
    /// There was none to run.
    Idle,
}

impl Yield {
    #[track_caller]
    fn to(pool: On<'_>, steal: bool) -> Option<Self> {
        pool.run_one(steal).map(|has_run| if has_run { Self::Executed } else { Self::Idle })
    }
}

/// Runs any one queued job, if this thread is a worker. Hold no lock that a job might want.
#[track_caller]
pub fn yield_now() -> Option<Yield> {
    Yield::to(On::Current, true)
}

/// [`yield_now`], but only to a job that this thread has published, or a broadcast.
#[track_caller]
pub fn yield_local() -> Option<Yield> {
    Yield::to(On::Current, false)
}
