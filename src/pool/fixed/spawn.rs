//! Spawning in a fixed pool: where the tasks of scopes, and detached ones, are queued.

use std::iter::repeat_n;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use scopeguard::guard;

use super::calls::On;
use crate::calls;
use crate::sched::{
    Call, CallKind, CallSite, Context, Frame, Job, Order, Registry, Root, Runner, Seat, Stamp,
    Task, panic, show_running,
};
use crate::sync::abort_on_panic;

/// Spawns tasks that may borrow whatever outlives `'scope`. See [`On::scope`].
#[derive(Debug)]
#[repr(transparent)]
pub struct Scope<'scope>(calls::Scope<'scope>);

impl<'scope> Scope<'scope> {
    pub(super) fn wrap<'a>(scope: &'a calls::Scope<'scope>) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper of that type.
        unsafe { &*ptr::from_ref(scope).cast() }
    }

    /// How many workers the scope's pool has.
    pub fn threads(&self) -> usize {
        self.0.pool().settings.threads
    }

    /// Queues `body`, which gets the scope so that it can spawn more.
    #[track_caller]
    pub fn spawn(&self, order: Order, body: impl FnOnce(&Self) + Send + 'scope) {
        let job = self.job(CallSite::here(CallKind::Scope), body);
        queue(self.0.pool(), Some(&self.0), order, job);
    }

    /// Queues `body` once for each worker, with its index.
    #[track_caller]
    pub fn spawn_broadcast(&self, body: impl Fn(&Self, usize) + Send + Sync + 'scope) {
        let mut bodies = repeat_n(Arc::new(body), self.threads());
        self.post(CallSite::here(CallKind::Scope), |index| {
            let body = bodies.next().expect("each worker has one");
            move |scope| body(scope, index)
        });
    }

    pub(super) fn post<F>(&self, site: CallSite, mut body_for: impl FnMut(usize) -> F)
    where
        F: FnOnce(&Self) + Send + 'scope,
    {
        post(self.0.pool(), Some(self.0.frame()), &mut |index| self.job(site, body_for(index)));
    }

    fn job(&self, site: CallSite, body: impl FnOnce(&Self) + Send + 'scope) -> Job {
        self.0.job(site, |scope| body(Self::wrap(scope)))
    }
}

impl On<'_> {
    /// Queues a detached task. The pool stays open until it has ended.
    #[track_caller]
    pub fn spawn(self, order: Order, body: impl FnOnce() + Send + 'static) {
        let site = CallSite::here(CallKind::Task);
        self.with_pool(|pool| queue(pool, None, order, detached(pool, site, body)));
    }

    /// Queues a detached task for each worker, which gets its index.
    #[track_caller]
    pub fn spawn_broadcast(self, body: impl Fn(usize) + Send + Sync + 'static) {
        let (site, body) = (CallSite::here(CallKind::Task), Arc::new(body));
        self.with_pool(|pool| {
            let mut bodies = repeat_n(body, pool.settings.threads);
            post(pool, None, &mut |index| {
                let body = bodies.next().expect("each worker has one");
                detached(pool, site, move || body(index))
            });
        });
    }
}

/// The job holds `pool` open, so it must be queued there.
fn detached<F: FnOnce() + Send + 'static>(pool: &Registry, site: CallSite, body: F) -> Job {
    // The spawner has a hold of its own, so the count cannot be seen to reach zero.
    pool.workers.holds.fetch_add(1, Relaxed);
    // SAFETY: the body is `Send` and `'static`, and `report_panic` lets nothing unwind.
    unsafe { Job::new(Box::into_raw(Box::new((site, body))), run_detached::<F>) }
}

/// # Safety
/// It must be run as the job that `detached` made.
unsafe fn run_detached<F: FnOnce()>(task: *const (), runner: Runner<'_>) {
    // SAFETY: it came from `Box::into_raw` in `detached`, and a job runs once.
    let (site, body) = *unsafe { Box::from_raw(task.cast::<(CallSite, F)>().cast_mut()) };
    runner.record.status.set_root(Root::of_task(runner.record));
    let _shown = show_running(runner.record, Call { site, id: task.addr() });
    Seat::with_current(|seat| {
        let outer = seat.map(|seat| (seat, seat.task_began.replace(Stamp::next())));
        let _restore = outer.map(|outer| guard(outer, |(seat, began)| seat.task_began.set(began)));
        Context::detached(runner, || report_panic(runner.pool, body));
    });
    runner.pool.release();
}

/// Runs user code that has no caller. The panic hook has printed the message of a panic.
pub(super) fn report_panic(pool: &Registry, body: impl FnOnce()) {
    match (panic::catch(body), &pool.settings.on_panic) {
        (Ok(()), _) => {}
        (Err(payload), Some(on_panic)) => abort_on_panic(|| on_panic(payload)),
        (Err(_payload), None) => std::process::abort(),
    }
}

fn post(pool: &Arc<Registry>, scope: Option<&Frame<'_>>, job_for: &mut dyn FnMut(usize) -> Job) {
    let label = Context::with_current(|context| {
        // A worker's own calls are not among the ancestors of its job.
        let own = context.and_then(Context::top).filter(|_| scope.is_none());
        let within = Seat::with_current_in(pool, |seat| spawned_within(pool, context, seat, scope));
        Frame::label_within(scope, own.or(within))
    });
    pool.post(label, job_for);
    pool.start_monitor();
}

fn queue(pool: &Arc<Registry>, scope: Option<&calls::Scope<'_>>, order: Order, job: Job) {
    let frame = scope.map(calls::Scope::frame);
    let order = if pool.settings.is_breadth_first { Order::Fifo } else { order };
    Context::with_current(|context| {
        Seat::with_current_in(pool, |seat| {
            match (seat, scope, spawned_within(pool, context, seat, frame)) {
                (Some(seat), _, within) => {
                    let halves = context.and_then(|context| context.halves(seat).next());
                    let newest_half = halves.map(|deque| deque.node().rank.stamp());
                    seat.push(Task { job, order, scope: frame, within, newest_half });
                    return pool.announce_seated(frame);
                }
                (None, Some(scope), _) if scope.frame().is_awaited_in(pool) => {
                    return scope.inject(job);
                }
                (None, None, Some(within)) => call_back(pool, job, within),
                (None, ..) => pool.admit(job),
            }
            pool.announce(1, frame);
        })
    });
}

/// The innermost call around the spawner that another worker of the pool may wait for, and that can end
/// without the task. For the spawner's own calls, stamps tell the same.
fn spawned_within<'a>(
    pool: &Registry,
    context: Option<&Context<'a>>,
    seat: Option<&Seat>,
    scope: Option<&Frame<'_>>,
) -> Option<&'a Frame<'a>> {
    let needing = [scope, scope.and_then(|scope| scope.env.origin)].map(|it| it.map(Frame::id));
    let is_own = |frame: &Frame<'_>| seat.is_some_and(|it| ptr::eq(frame.owner(), &**it.record()));
    Frame::ancestors(context?.env.origin)
        .take_while(|frame| !needing.contains(&Some(frame.id())))
        .find(|frame| frame.owner().helps_in(pool) && !is_own(frame))
}

/// Queues a detached task from another pool's thread, where the worker that waits for `within` finds it.
fn call_back(pool: &Registry, job: Job, within: &Frame<'_>) {
    let label = Frame::label_within(None, Some(within));
    // SAFETY: `Registry` keeps the injector until it is dropped, and drops it before `deques`.
    let allocate = || unsafe { pool.deques.allocate(label, None) };
    pool.called_back.push_labelled(job, label, allocate).unwrap_or_else(|job| pool.admit(job));
}
