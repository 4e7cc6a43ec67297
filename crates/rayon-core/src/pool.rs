//! A pool that the program has built for itself.

use unsnag_pool::fixed::{FixedPool, On, Order};

use crate::{BroadcastContext, Scope, ScopeFifo, Yield, broadcast};

/// A pool from [`ThreadPoolBuilder::build`](crate::ThreadPoolBuilder::build).
///
/// Dropping it waits for nothing. Its workers end once the tasks that were spawned on it have.
#[derive(Debug)]
pub struct ThreadPool(pub(crate) FixedPool);

impl ThreadPool {
    fn on(&self) -> On<'_> {
        On::Pool(&self.0)
    }

    /// Runs `op` on a worker, so that the calls inside it use this pool. A worker of another pool that
    /// waits here runs only what `op` hands back to that pool.
    ///
    /// # Panics
    /// If `op` does.
    #[track_caller]
    pub fn install<OP, R>(&self, op: OP) -> R
    where
        OP: FnOnce() -> R + Send,
        R: Send,
    {
        self.on().install(op)
    }

    /// [`join`](crate::join()) on this pool.
    #[track_caller]
    pub fn join<A, B, RA, RB>(&self, oper_a: A, oper_b: B) -> (RA, RB)
    where
        A: FnOnce() -> RA + Send,
        B: FnOnce() -> RB + Send,
        RA: Send,
        RB: Send,
    {
        self.on().join(oper_a, oper_b)
    }

    /// [`scope`](crate::scope()) on this pool.
    #[track_caller]
    pub fn scope<'scope, OP, R>(&self, op: OP) -> R
    where
        OP: FnOnce(&Scope<'scope>) -> R + Send,
        R: Send,
    {
        self.on().scope(|scope| op(Scope::wrap(scope)))
    }

    /// [`in_place_scope`](crate::in_place_scope()) on this pool.
    #[track_caller]
    pub fn in_place_scope<'scope, OP, R>(&self, op: OP) -> R
    where
        OP: FnOnce(&Scope<'scope>) -> R,
    {
        self.on().scope_in_place(|scope| op(Scope::wrap(scope)))
    }

    /// [`scope_fifo`](crate::scope_fifo()) on this pool.
    #[track_caller]
    pub fn scope_fifo<'scope, OP, R>(&self, op: OP) -> R
    where
        OP: FnOnce(&ScopeFifo<'scope>) -> R + Send,
        R: Send,
    {
        self.on().scope(|scope| op(ScopeFifo::wrap(scope)))
    }

    /// [`in_place_scope_fifo`](crate::in_place_scope_fifo()) on this pool.
    #[track_caller]
    pub fn in_place_scope_fifo<'scope, OP, R>(&self, op: OP) -> R
    where
        OP: FnOnce(&ScopeFifo<'scope>) -> R,
    {
        self.on().scope_in_place(|scope| op(ScopeFifo::wrap(scope)))
    }

    /// [`spawn`](crate::spawn()) on this pool.
    #[track_caller]
    pub fn spawn<OP>(&self, op: OP)
    where
        OP: FnOnce() + Send + 'static,
    {
        self.on().spawn(Order::Lifo, op);
    }

    /// [`spawn_fifo`](crate::spawn_fifo()) on this pool.
    #[track_caller]
    pub fn spawn_fifo<OP>(&self, op: OP)
    where
        OP: FnOnce() + Send + 'static,
    {
        self.on().spawn(Order::Fifo, op);
    }

    /// [`broadcast`](crate::broadcast()) on this pool.
    #[track_caller]
    pub fn broadcast<OP, R>(&self, op: OP) -> Vec<R>
    where
        OP: Fn(BroadcastContext<'_>) -> R + Sync,
        R: Send,
    {
        broadcast::run_on(self.on(), op)
    }

    /// [`spawn_broadcast`](crate::spawn_broadcast()) on this pool.
    #[track_caller]
    pub fn spawn_broadcast<OP>(&self, op: OP)
    where
        OP: Fn(BroadcastContext<'_>) + Send + Sync + 'static,
    {
        broadcast::spawn_on(self.on(), op);
    }

    /// How many workers the pool has.
    pub fn current_num_threads(&self) -> usize {
        self.on().threads()
    }

    /// [`current_thread_index`](crate::current_thread_index()), if this thread is a worker of this pool.
    pub fn current_thread_index(&self) -> Option<usize> {
        self.on().index()
    }

    /// [`current_thread_has_pending_tasks`](crate::current_thread_has_pending_tasks()), if this thread is a worker of this pool.
    pub fn current_thread_has_pending_tasks(&self) -> Option<bool> {
        self.on().has_own_jobs()
    }

    /// [`yield_now`](crate::yield_now()), if this thread is a worker of this pool.
    #[track_caller]
    pub fn yield_now(&self) -> Option<Yield> {
        Yield::to(self.on(), true)
    }

    /// [`yield_local`](crate::yield_local()), if this thread is a worker of this pool.
    #[track_caller]
    pub fn yield_local(&self) -> Option<Yield> {
        Yield::to(self.on(), false)
    }
}
