//! `scope`: tasks that borrow, in a queue of their own that the caller drains.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::wait;
use crate::sched::{CallSite, Caller, Context, Cursor, Frame, Injector, Job, Registry, Runner};
use crate::sync::AtomicUsize;

/// Spawns tasks that may borrow whatever outlives `'scope`. See [`Pool::scope`](crate::Pool::scope).
///
/// A task cannot borrow from the scope's body, which ends before the task must:
///
/// ```compile_fail,E0373
/// unsnag_pool::scope(|scope| {
///     let local = 1;
///     scope.spawn(|_| println!("{local}"));
/// });
/// ```
///
/// Nor can two tasks borrow the same data mutably:
///
/// ```compile_fail,E0499
/// let mut count = 0;
/// unsnag_pool::scope(|scope| {
///     scope.spawn(|_| count += 1);
///     scope.spawn(|_| count += 1);
/// });
/// ```
///
/// What a task captures must be `Send`:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// unsnag_pool::scope(|scope| scope.spawn(|_| println!("{shared}")));
/// ```
///
/// And the scope cannot escape:
///
/// ```compile_fail,E0521
/// let mut kept = None;
/// unsnag_pool::scope(|scope| kept = Some(scope));
/// ```
pub struct Scope<'scope> {
    /// A `State` on the stack of `scope`, with its lifetime erased.
    state: NonNull<()>,
    /// Invariant, or a task could shorten `'scope` and borrow its own locals.
    borrows: PhantomData<fn(&'scope ()) -> &'scope ()>,
}

// SAFETY: a `Scope` is a shared reference to a `State`, all of whose fields are `Sync`.
unsafe impl Sync for Scope<'_> {}

struct State<'a> {
    frame: Frame<'a>,
    pool: &'a Arc<Registry>,
    cursor: Cursor<'a, Job>,
    tasks: Injector<Job>,
    /// Every task writes it, and reads the rest.
    unfinished: CachePadded<AtomicUsize>,
}

struct Spawned<F> {
    state: NonNull<()>,
    site: CallSite,
    body: F,
}

impl<'scope> Scope<'scope> {
    /// Queues `body`, which gets the scope so that it can spawn more.
    #[track_caller]
    pub fn spawn(&self, body: impl FnOnce(&Scope<'scope>) + Send + 'scope) {
        self.spawn_at(CallSite::here(self.state().frame.site.kind), body);
    }

    fn state(&self) -> &State<'_> {
        // SAFETY: a `Scope` is only lent to the body and to tasks, and `scope` outlasts them all.
        unsafe { self.state.cast().as_ref() }
    }

    pub(crate) fn frame(&self) -> &Frame<'_> {
        &self.state().frame
    }

    pub(crate) fn pool(&self) -> &Arc<Registry> {
        self.state().pool
    }

    pub(super) fn spawn_at(&self, site: CallSite, body: impl FnOnce(&Self) + Send + 'scope) {
        self.inject(self.job(site, body));
    }

    /// Makes a task that the scope will wait for, so it must be queued in the scope's pool.
    pub(crate) fn job<F: FnOnce(&Self) + Send + 'scope>(&self, site: CallSite, body: F) -> Job {
        // The spawner is the body or an unfinished task, so the scope cannot be seen to end yet.
        self.state().unfinished.fetch_add(1, Relaxed);
        let task = Box::into_raw(Box::new(Spawned { state: self.state, site, body }));
        // SAFETY: the body is `Send`, `scope` waits for it, and `run_part` catches its panics.
        unsafe { Job::new(task, Self::run_task::<F>) }
    }

    /// Queues one of this scope's jobs, from any thread.
    pub(crate) fn inject(&self, job: Job) {
        let State { frame, pool, cursor, tasks, .. } = self.state();
        // SAFETY: the `State` drops the deque once all tasks have run, and borrows the pool and its cursor.
        tasks.push(job, || unsafe { pool.deques.allocate(Frame::label(Some(frame)), *cursor) });
        pool.announce(1, Some(frame));
    }

    /// # Safety
    /// It must be run as the job that `job` made.
    unsafe fn run_task<F: FnOnce(&Self)>(task: *const (), runner: Runner<'_>) {
        // SAFETY: it came from `Box::into_raw` in `job`, and a job runs once.
        let task = *unsafe { Box::from_raw(task.cast::<Spawned<F>>().cast_mut()) };
        let scope = Self { state: task.state, borrows: PhantomData };
        let State { frame, unfinished, .. } = scope.state();
        Context::run_part(runner, frame, task.site, || (task.body)(&scope));
        // The record belongs to the pool; the scope may be gone as soon as the count is zero.
        let owner = frame.owner();
        // Pairs with the load in `scope`.
        if unfinished.fetch_sub(1, Release) == 1 {
            owner.waker.wake();
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unfinished = self.state().unfinished.load(Relaxed);
        f.debug_struct("Scope").field("unfinished", &unfinished).finish()
    }
}

pub fn scope<'scope, R>(caller: Caller<'_>, body: impl FnOnce(&Scope<'scope>) -> R) -> R {
    let context = caller.context;
    let state = State {
        frame: caller.frame(),
        pool: context.runner.pool,
        cursor: context.cursor(),
        tasks: Injector::new(),
        unfinished: AtomicUsize::new(0).into(),
    };
    let scope = Scope { state: NonNull::from(&state).cast(), borrows: PhantomData };
    let result = context.within(&state.frame, || body(&scope));
    // Pairs with the subtraction in `run_task`.
    let done = || state.unfinished.load(Acquire) == 0;
    wait::help_until(context, &state.frame, Some(&state.tasks), &done);
    match result {
        Some(result) if !state.frame.panic.is_set() => result,
        survivor => state.frame.fail_with(survivor),
    }
}
