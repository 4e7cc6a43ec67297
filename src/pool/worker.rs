//! A worker's life: search, run, sleep, exit.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use super::bell::{self, Patience};
use super::builder::Hook;
use super::context::{Context, Post, Visit};
use super::lane::Near;
use super::list::Node;
use super::panic;
use super::places::Use;
use super::seat::Seat;
use super::shared::Shared;
use crate::sync::{self, OsThread, Parked};

/// After this many jobs a worker moves on to the next lane, so that a busy one starves no other.
const JOBS_PER_TURN: usize = 32;

sync::thread_local! {
    static EXITING: Cell<*const Shared> = const { Cell::new(ptr::null()) };
}

/// Whether this thread is in the pool's exit hook. A worker that the hook started would run the
/// hook in its turn, and so on for ever. The offer after the hook makes up for any that is not.
pub fn is_exiting(pool: &Shared) -> bool {
    EXITING.with(|exiting| ptr::eq(exiting.get(), pool))
}

/// Starts as a searcher, in the place that its starter reserved.
pub fn main(pool: &Arc<Shared>, seat: &Node<Seat>) {
    pool.settings.pin_this_thread();
    seat.status.set_thread(OsThread::current());
    let visit = Visit { pool, seat, outer: None };
    let post = Post { pool, seat, visits: Some(&visit), near: None };

    run_hook(post, &pool.settings.on_start, seat.index);
    let is_spare = seat.index >= pool.settings.threads;
    let mut near = None;
    loop {
        while search(pool) {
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
        if !rest(pool, seat) {
            break;
        }
    }
    EXITING.with(|exiting| exiting.set(Arc::as_ptr(pool)));
    run_hook(post, &pool.settings.on_exit, seat.index);
    EXITING.with(|exiting| exiting.set(ptr::null()));
    pool.crew.dismiss(seat);
    // A publisher may have found the pool at its cap, and us not idle.
    pool.offer(0);
}

fn run_hook(post: Post<'_>, hook: &Option<Hook>, index: usize) {
    if let Some(hook) = hook {
        Context::detached(Post { visits: None, ..post }, || panic::contain(|| hook(index)));
    }
}

/// Says whether there is a job that this worker should go for.
fn search(pool: &Shared) -> bool {
    let may_work = || !pool.places.census().is_crowded();
    let has_work = || pool.lanes.has_work();
    may_work() && (has_work() || !pool.crew.is_closed() && sync::spin_until(has_work) && may_work())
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
