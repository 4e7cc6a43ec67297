//! `join`: publish one half, run the other, then take the first back or wait for its thief.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::context::{Context, Post};
use super::errand::Site;
use super::frame::Frame;
use super::lane::Job;
use super::wait;
use crate::sync::{AtomicBool, UnsafeCell};

struct Half<'a, F, R> {
    frame: Frame<'a>,
    body: UnsafeCell<Option<F>>,
    result: UnsafeCell<Option<R>>,
    done: AtomicBool,
}

impl<F: FnOnce() -> R, R> Half<'_, F, R> {
    /// # Safety
    /// The caller must have taken the job out of its lane.
    #[inline]
    unsafe fn call(&self) -> R {
        // SAFETY: the job was the only other way to the body.
        let body = self.body.with_mut(|body| unsafe { (*body).take() });
        body.expect("a job is taken once")()
    }

    /// # Safety
    /// It must be run as the job that `join` made.
    unsafe fn run_stolen(this: *const (), post: Post<'_>) {
        // SAFETY: the owner stays in `join` until `done` is set.
        let half = unsafe { &*this.cast::<Self>() };
        Context::adopt(post, &half.frame, half.frame.site, |_| {
            // SAFETY: we stole the job, and the owner reads the result only after `done`.
            unsafe {
                let value = half.call();
                half.result.with_mut(|result| *result = Some(value));
            }
        });
        // The seat belongs to the pool; the half may be gone as soon as `done` is set.
        let owner = half.frame.seat();
        // Pairs with the load in `await_thief`.
        half.done.store(true, Release);
        owner.bell.ring();
    }
}

#[inline]
pub fn join<A, B, RA, RB>(context: &Context<'_>, site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let half = Half {
        frame: context.frame(site),
        body: UnsafeCell::new(Some(b)),
        result: UnsafeCell::new(None),
        done: AtomicBool::new(false),
    };
    let lease = context.lease();
    // SAFETY: the body and its result are `Send`. Nothing below unwinds or returns until the job
    // is popped or done.
    lease.push(unsafe { Job::new(&raw const half, Half::<B, RB>::run_stolen) });
    context.post.pool.announce(1, context.heritage.origin);

    let first = context.within(&half.frame, a);
    context.post.seat.status.finish();
    // Calls inside `a` have taken their jobs back, and thieves take the oldest first. So the lane
    // gives our half or nothing.
    let second = if lease.pop().is_some() {
        // SAFETY: we popped the job.
        context.within(&half.frame, || unsafe { half.call() })
    } else {
        await_thief(context, &half.frame, &half.done);
        // SAFETY: the thief is done with it.
        half.result.with_mut(|result| unsafe { (*result).take() })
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
