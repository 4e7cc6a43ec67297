//! `join`: publish one half, run the other, then take the first back or wait for its thief.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::handoff::Handoff;
use super::wait;
use crate::sched::{Caller, Context, Frame, Job, Reach, Runner, Seat, panic};
use crate::sync::AtomicBool;

struct Half<'a, F, R> {
    frame: Frame<'a>,
    body: Handoff<F>,
    result: Handoff<R>,
    done: AtomicBool,
}

impl<'a, F: FnOnce(bool) -> R, R> Half<'a, F, R> {
    #[inline]
    fn new(caller: Caller<'a>, body: F) -> Self {
        let (body, result) = (Handoff::new(Some(body)), Handoff::new(None));
        Self { frame: caller.frame(), body, result, done: AtomicBool::new(false) }
    }

    /// # Safety
    /// The body and its result must be `Send`, and `self` must stay until the job is taken back or done.
    #[inline]
    unsafe fn job(&self) -> Job {
        // SAFETY: the caller promises the rest, and `run_part` lets nothing unwind.
        unsafe { Job::new(self, Self::run_stolen) }
    }

    /// Waits for the thief. It gives `None` if the body panicked.
    #[inline]
    fn await_result(&self, context: &Context<'_>) -> Option<R> {
        await_thief(context, &self.frame, &self.done);
        // SAFETY: `await_thief` has acquired `done`, which the thief set after its last access.
        unsafe { self.result.replace(None) }
    }

    /// # Safety
    /// The caller must have taken the job out of its deque.
    #[inline]
    unsafe fn call(&self, is_stolen: bool) -> R {
        // SAFETY: the caller promises that it took the job, which is the only way to the body.
        unsafe { self.body.replace(None) }.expect("a job is taken once")(is_stolen)
    }

    /// # Safety
    /// It must be run as the job that `job` made.
    unsafe fn run_stolen(this: *const (), runner: Runner<'_>) {
        // SAFETY: the owner made the job from its `Half`, and does not return until `done` is set.
        let half = unsafe { &*this.cast::<Self>() };
        Context::run_part(runner, &half.frame, half.frame.site, || {
            // SAFETY: we stole the job, and its owner reads the result only after `done` is set.
            unsafe { half.result.replace(Some(half.call(true))) };
        });
        // The record belongs to the pool; the half may be gone as soon as `done` is set.
        let owner = half.frame.owner();
        // Pairs with the load in `await_thief`.
        half.done.store(true, Release);
        owner.waker.wake();
    }
}

#[inline]
pub fn join<A, B, RA, RB>(caller: Caller<'_>, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let context = caller.context;
    let half = Half::new(caller, |_| b());
    let deque = context.deque();
    // SAFETY: the body and its result are `Send`. Nothing below unwinds or returns until the job
    // is popped or done.
    deque.push(unsafe { half.job() });
    context.runner.pool.announce(1, context.env.origin);

    let first = context.within(&half.frame, a);
    context.runner.record.status.finish();
    // Calls inside `a` have taken their jobs back, and thieves take the oldest first. So the deque
    // gives our half or nothing.
    let second = if deque.pop().is_some() {
        // SAFETY: `pop` gave a job, and it can only be ours.
        context.within(&half.frame, || unsafe { half.call(false) })
    } else {
        half.await_result(context)
    };
    match (first, second) {
        (Some(first), Some(second)) => (first, second),
        survivor => half.frame.fail_with(survivor),
    }
}

/// [`join`] on a fixed pool's worker, by rayon's rules: a panic in one half does not interrupt the other,
/// and what `a` has spawned runs before `b`. That is told whether it was stolen.
#[inline]
pub fn join_seated<A, B, RA, RB>(caller: Caller<'_>, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce(bool) -> RB + Send,
    RB: Send,
{
    let context = caller.context;
    let b = |is_stolen| if is_stolen { panic::catch(|| b(true)) } else { Ok(b(false)) };
    let deque = context.deque();
    let half = Half::new(caller, b);
    // SAFETY: the body and its result are `Send`. Nothing below unwinds or returns until the job
    // is popped or done.
    deque.push(unsafe { half.job() });
    context.runner.pool.announce_seated(context.env.origin);

    let spawns = Seat::spawns();
    let first = context.catch_within(&half.frame, a);
    if Seat::spawns() != spawns {
        run_spawned(context, &half.frame, &half.done);
    }
    context.runner.record.status.finish();
    // A yield or a widened wait inside `a` may have popped our half, and then has run it on this thread. If not, the deque
    // gives our half or nothing, as in `join`.
    let popped = if half.done.load(Relaxed) { None } else { deque.pop() };
    let second = match (popped, &first) {
        // SAFETY: `pop` gave our job.
        (Some(_), Ok(_)) => unsafe { half.call(false) },
        // SAFETY: `pop` gave our job.
        (Some(_), Err(_)) => panic::catch(|| unsafe { half.call(false) }).flatten(),
        (None, _) => half.await_result(context).expect("a stolen half catches its panic"),
    };
    match (first, second) {
        (Ok(first), Ok(second)) => (first, second),
        (Err(payload), other) => panic::resume_without(other, payload),
        (other, Err(payload)) => panic::resume_without(other, payload),
    }
}

/// Runs what the first half of a `join` has spawned, while the second can still be stolen.
#[cold]
fn run_spawned(context: &Context<'_>, join: &Frame<'_>, done: &AtomicBool) {
    let runner = Runner { cursor: context.cursor(), ..context.runner };
    Seat::with_current(|seat| {
        let run = |seat: &Seat| seat.run_spawned(join, Reach::Own, runner);
        while !done.load(Relaxed) && context.deque().len() > 0 && seat.is_some_and(run) {}
    });
}

/// Has a worker run `body`, and waits for it.
pub fn hand_over(caller: Caller<'_>, body: &mut (dyn FnMut() + Send)) {
    let (pool, half) = (caller.context.runner.pool, Half::new(caller, |_| body()));
    // SAFETY: we borrow the pool, and drop the deque only after its one job has run.
    let allocate = || unsafe { pool.deques.allocate(Frame::label(Some(&half.frame)), None) };
    let labelled = half.frame.is_awaited_in(pool).then(allocate);
    // SAFETY: the body is `Send`, and nothing below unwinds or returns until it is done.
    let job = unsafe { half.job() };
    match &labelled {
        Some(deque) => deque.push(job),
        None => pool.admit(job),
    }
    pool.announce(1, Some(&half.frame));
    if half.await_result(caller.context).is_none() {
        half.frame.fail_with(());
    }
}

#[cold]
fn await_thief(context: &Context<'_>, frame: &Frame<'_>, done: &AtomicBool) {
    // Pairs with the store in `run_stolen`.
    wait::help_until(context, frame, None, &|| done.load(Acquire));
}
