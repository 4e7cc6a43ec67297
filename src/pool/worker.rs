//! A worker's life: search, run, sleep, exit.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::bell::{self, Patience};
use super::builder::Hook;
use super::context::{Context, Post, Visit};
use super::lane::Near;
use super::list::Node;
use super::places::Use;
use super::seat::Seat;
use super::shared::Shared;
use super::{panic, stack};
use crate::sync::{self, Instant, OsThread, Parked, Thread};

/// After this many jobs a worker moves on to the next lane, so that a busy one starves no other.
const JOBS_PER_TURN: usize = 32;

/// A worker that slept this long was right to, and next time spins only briefly.
const SPARSE_CALLS: Duration = Duration::from_micros(300);
const BRIEF_SPIN: Duration = Duration::from_micros(5);

sync::thread_local! {
    static EXITING: Cell<*const Shared> = const { Cell::new(ptr::null()) };
}

/// Whether this thread is one of the pool's workers, in its exit hook or its thread-local destructors.
/// A worker that those started would run them in its turn, and so on for ever.
pub fn is_exiting(pool: &Shared) -> bool {
    EXITING.with(|exiting| ptr::eq(exiting.get(), pool))
}

/// Starts as a searcher, in the place that its starter reserved.
pub fn main(pool: &Arc<Shared>, seat: &Node<Seat>, thread: Thread) {
    pool.settings.place_this_thread();
    stack::set_size(pool.settings.stack_size);
    seat.status.set_thread(OsThread::current());
    let visit = Visit { pool, seat, outer: None };
    let post = Post { pool, seat, visits: Some(&visit), near: None };

    run_hook(post, &pool.settings.on_start, seat.index);
    let is_spare = seat.index >= pool.settings.threads;
    let (mut near, mut spin) = (None, sync::SPIN);
    loop {
        while search(pool, spin) {
            pool.places.change(Use::Searching, Use::Running);
            // Pass the token on before claiming, so that we hold no job if we freeze while waking.
            pool.offer(1);
            // Or one lane of jobs that block would take every spare from the job that frees them.
            if is_spare {
                near = pool.lanes.next_in_turn();
            }
            run_jobs(post, &mut near);
            pool.places.change(Use::Running, Use::Searching);
        }
        let rested = Instant::now();
        if !rest(pool, seat) {
            break;
        }
        spin = if rested.elapsed() < SPARSE_CALLS { sync::SPIN } else { BRIEF_SPIN };
    }
    EXITING.with(|exiting| exiting.set(Arc::as_ptr(pool)));
    run_hook(post, &pool.settings.on_exit, seat.index);
    // Before the dismissal, so that a drop which sees us gone also finds us in the line.
    let earlier = pool.crew.line_up(thread);
    pool.crew.dismiss(seat);
    // With the flag, the offer would start no worker for a job that waits for our share of the cap.
    EXITING.with(|exiting| exiting.set(ptr::null()));
    // A publisher may have found the pool at its cap, and us not idle.
    pool.offer(0);
    EXITING.with(|exiting| exiting.set(Arc::as_ptr(pool)));
    if let Some(earlier) = earlier {
        earlier.join_at_exit();
    }
}

fn run_hook(post: Post<'_>, hook: &Option<Hook>, index: usize) {
    if let Some(hook) = hook {
        Context::detached(Post { visits: None, ..post }, || panic::contain(|| hook(index)));
    }
}

/// Says whether there is a job that this worker should go for.
fn search(pool: &Shared, spin: Duration) -> bool {
    let may_work = || !pool.places.census().is_crowded();
    let has_work = || pool.lanes.has_work();
    may_work()
        && (has_work() || !pool.crew.is_closed() && sync::spin_until(spin, has_work) && may_work())
}

fn run_jobs<'a>(post: Post<'a>, near: &mut Near<'a>) {
    for turn in (1..=JOBS_PER_TURN).cycle() {
        let Some((job, lane)) = post.pool.lanes.steal_any(*near) else { return };
        job.run(Post { near: lane, ..post });
        *near = if turn == JOBS_PER_TURN { lane.and_then(Node::next) } else { lane };
        if post.pool.places.census().is_crowded() {
            *near = lane.and_then(Node::next);
            return;
        }
    }
}

/// Gives up the place and sleeps. Returns true with a new place, or false to exit.
fn rest(pool: &Arc<Shared>, seat: &Seat) -> bool {
    seat.go_idle();
    pool.places.change(Use::Searching, Use::None);
    // The recheck. If work has come, this wakes an idle worker, which may be us.
    pool.offer(0);

    let limit = Some(pool.settings.idle_time);
    let ready = || !seat.is_idle() || pool.crew.is_closed();
    loop {
        let parked = bell::sleep(&[&seat.bell], Patience::IDLE, limit, ready);
        pool.counters.note(parked);
        seat.status.advance();
        if !seat.is_idle() {
            return true;
        }
        if parked == Parked::TimedOut || pool.crew.is_closed() {
            return !seat.leave_idle();
        }
    }
}
