//! `scope`: tasks that borrow, in a queue of their own that the caller drains.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::context::{Context, Post};
use super::errand::Site;
use super::frame::Frame;
use super::lane::{Job, Near};
use super::outbox::Outbox;
use super::shared::Shared;
use super::wait;
use crate::sync::AtomicUsize;

/// Spawns tasks that may borrow whatever outlives `'scope`. See [`Pool::scope`](super::Pool::scope).
///
/// A task cannot borrow from the scope's body, which ends before the task must:
///
/// ```compile_fail,E0373
/// unsnag::scope(|scope| {
///     let local = 1;
///     scope.spawn(|_| println!("{local}"));
/// });
/// ```
///
/// Nor can two tasks borrow the same data mutably:
///
/// ```compile_fail,E0499
/// let mut count = 0;
/// unsnag::scope(|scope| {
///     scope.spawn(|_| count += 1);
///     scope.spawn(|_| count += 1);
/// });
/// ```
///
/// What a task captures must be `Send`:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// unsnag::scope(|scope| scope.spawn(|_| println!("{shared}")));
/// ```
///
/// And the scope cannot escape:
///
/// ```compile_fail,E0521
/// let mut kept = None;
/// unsnag::scope(|scope| kept = Some(scope));
/// ```
pub struct Scope<'scope> {
    /// An `Open` on the stack of `scope`, with its lifetime erased.
    open: NonNull<()>,
    /// Invariant, or a task could shorten `'scope` and borrow its own locals.
    borrows: PhantomData<fn(&'scope ()) -> &'scope ()>,
}

// SAFETY: a `Scope` is a shared reference to an `Open`, all of whose fields are `Sync`.
unsafe impl Sync for Scope<'_> {}

struct Open<'a> {
    frame: Frame<'a>,
    pool: &'a Arc<Shared>,
    near: Near<'a>,
    tasks: Outbox,
    unfinished: AtomicUsize,
}

struct Spawned<F> {
    open: NonNull<()>,
    site: Site,
    body: F,
}

impl<'scope> Scope<'scope> {
    /// Queues `body`, which gets the scope so that it can spawn more.
    #[track_caller]
    pub fn spawn(&self, body: impl FnOnce(&Scope<'scope>) + Send + 'scope) {
        self.spawn_at(Site::here(self.open().frame.site.call), body);
    }

    fn open(&self) -> &Open<'_> {
        // SAFETY: a `Scope` is only lent to the body and to tasks, and `scope` outlasts them all.
        unsafe { self.open.cast().as_ref() }
    }

    pub(super) fn spawn_at<F: FnOnce(&Self) + Send + 'scope>(&self, site: Site, body: F) {
        let Open { frame, pool, near, tasks, unfinished } = self.open();
        // The spawner is the body or an unfinished task, so the scope cannot be seen to end yet.
        unfinished.fetch_add(1, Relaxed);
        let task = Box::into_raw(Box::new(Spawned { open: self.open, site, body }));
        // SAFETY: the body is `Send`, `scope` waits for it, and `adopt` catches its panics. The
        // lease ends with the `Open`, which borrows the pool.
        unsafe {
            let lease = || pool.lanes.lease(Frame::label(Some(frame)), *near);
            tasks.push(Job::new(task, Self::run_task::<F>), lease);
        }
        pool.announce(1, Some(frame));
    }

    /// # Safety
    /// It must be run as the job that `spawn_at` made.
    unsafe fn run_task<F: FnOnce(&Self)>(task: *const (), post: Post<'_>) {
        // SAFETY: it came from `Box::into_raw` in `spawn_at`, and a job runs once.
        let task = *unsafe { Box::from_raw(task.cast::<Spawned<F>>().cast_mut()) };
        let scope = Self { open: task.open, borrows: PhantomData };
        let Open { frame, unfinished, .. } = scope.open();
        Context::adopt(post, frame, task.site, |_| (task.body)(&scope));
        // The seat belongs to the pool; the scope may be gone as soon as the count is zero.
        let owner = frame.seat();
        // Pairs with the load in `scope`.
        if unfinished.fetch_sub(1, Release) == 1 {
            owner.bell.ring();
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unfinished = self.open().unfinished.load(Relaxed);
        f.debug_struct("Scope").field("unfinished", &unfinished).finish()
    }
}

pub fn scope<'scope, R>(
    context: &Context<'_>,
    site: Site,
    body: impl FnOnce(&Scope<'scope>) -> R,
) -> R {
    let open = Open {
        frame: context.frame(site),
        pool: context.post.pool,
        near: context.near(),
        tasks: Outbox::new(),
        unfinished: AtomicUsize::new(0),
    };
    let scope = Scope { open: NonNull::from(&open).cast(), borrows: PhantomData };
    let result = context.within(&open.frame, || body(&scope));
    // Pairs with the subtraction in `run_task`.
    let done = || open.unfinished.load(Acquire) == 0;
    wait::help_until(context, &open.frame, Some(&open.tasks), done);
    match result {
        Some(result) if !open.frame.panic.is_set() => result,
        survivor => open.frame.fail_with(survivor),
    }
}
