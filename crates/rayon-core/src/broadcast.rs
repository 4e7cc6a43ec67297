//! Runs a closure once on every worker.

use std::marker::PhantomData;

use unsnag_pool::fixed::On;

/// Tells a broadcast closure which worker it runs on.
#[derive(Debug)]
pub struct BroadcastContext<'a> {
    index: usize,
    num_threads: usize,
    unsendable: PhantomData<&'a *mut ()>,
}

impl BroadcastContext<'_> {
    pub(crate) fn new(index: usize, num_threads: usize) -> Self {
        Self { index, num_threads, unsendable: PhantomData }
    }

    /// The worker's index, which is below [`num_threads`](Self::num_threads).
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many workers run the closure.
    #[inline]
    pub fn num_threads(&self) -> usize {
        self.num_threads
    }
}

/// Runs `op` on every worker, and returns the results in the order of their indices. Each worker first
/// runs the detached tasks that it has spawned, and earlier broadcasts.
///
/// # Panics
/// If `op` does on any worker, once it has ended on all.
#[track_caller]
pub fn broadcast<OP, R>(op: OP) -> Vec<R>
where
    OP: Fn(BroadcastContext<'_>) -> R + Sync,
    R: Send,
{
    run_on(On::Current, op)
}

/// [`broadcast`], without waiting. A panic goes to the pool's panic handler.
#[track_caller]
pub fn spawn_broadcast<OP>(op: OP)
where
    OP: Fn(BroadcastContext<'_>) + Send + Sync + 'static,
{
    spawn_on(On::Current, op);
}

#[track_caller]
pub(crate) fn run_on<R: Send>(
    pool: On<'_>,
    op: impl Fn(BroadcastContext<'_>) -> R + Sync,
) -> Vec<R> {
    let threads = pool.threads();
    pool.broadcast(|index| op(BroadcastContext::new(index, threads)))
}

#[track_caller]
pub(crate) fn spawn_on(pool: On<'_>, op: impl Fn(BroadcastContext<'_>) + Send + Sync + 'static) {
    let threads = pool.threads();
    pool.spawn_broadcast(move |index| op(BroadcastContext::new(index, threads)));
}
