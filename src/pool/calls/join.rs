//! `join`: publish one half, run the other, then take the first back or wait for its thief.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::handoff::Handoff;
use super::wait;
use crate::sched::{Caller, Context, Frame, Job, Runner};
use crate::sync::AtomicBool;

struct Half<'a, F, R> {
    frame: Frame<'a>,
    body: Handoff<F>,
    result: Handoff<R>,
    done: AtomicBool,
}

impl<F: FnOnce() -> R, R> Half<'_, F, R> {
    /// # Safety
    /// The caller must have taken the job out of its deque.
    #[inline]
    unsafe fn call(&self) -> R {
        // SAFETY: the caller promises that it took the job, which is the only way to the body.
        unsafe { self.body.replace(None) }.expect("a job is taken once")()
    }

    /// # Safety
    /// It must be run as the job that `join` made.
    unsafe fn run_stolen(this: *const (), runner: Runner<'_>) {
        // SAFETY: `join` made the job from its `Half`, and does not return until `done` is set.
        let half = unsafe { &*this.cast::<Self>() };
        Context::run_part(runner, &half.frame, half.frame.site, || {
            // SAFETY: we stole the job, and `join` reads the result only after `done` is set.
            unsafe { half.result.replace(Some(half.call())) };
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
    let half = Half {
        frame: caller.frame(),
        body: Handoff::new(Some(b)),
        result: Handoff::new(None),
        done: AtomicBool::new(false),
    };
    let deque = context.deque();
    // SAFETY: the body and its result are `Send`. Nothing below unwinds or returns until the job
    // is popped or done.
    deque.push(unsafe { Job::new(&raw const half, Half::<B, RB>::run_stolen) });
    context.runner.pool.announce(1, context.env.origin);

    let first = context.within(&half.frame, a);
    context.runner.record.status.finish();
    // Calls inside `a` have taken their jobs back, and thieves take the oldest first. So the deque
    // gives our half or nothing.
    let second = if deque.pop().is_some() {
        // SAFETY: `pop` gave a job, and it can only be ours.
        context.within(&half.frame, || unsafe { half.call() })
    } else {
        await_thief(context, &half.frame, &half.done);
        // SAFETY: `await_thief` has acquired `done`, which the thief set after its last access.
        unsafe { half.result.replace(None) }
    };
    match (first, second) {
        (Some(first), Some(second)) => (first, second),
        survivor => half.frame.fail_with(survivor),
    }
}

#[cold]
fn await_thief(context: &Context<'_>, frame: &Frame<'_>, done: &AtomicBool) {
    // Pairs with the store in `run_stolen`.
    wait::help_until(context, frame, None, || done.load(Acquire));
}
