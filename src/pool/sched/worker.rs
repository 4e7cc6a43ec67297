//! A worker's life: search, run, sleep, exit.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::deque::Cursor;
use super::list::Node;
use super::places::PlaceState;
use super::record::ThreadRecord;
use super::registry::{HeldPlace, Job, Registry, Runner};
use super::settings::Hook;
use super::wakers::{self, Backoff};
use super::{panic, stack};
use crate::sync::{self, Instant, OsThread, Parked, Thread};

/// After this many jobs a worker moves on to the next deque, so that a busy one starves no other.
const JOBS_PER_TURN: usize = 32;

/// A worker that slept this long was right to, and next time spins only briefly.
const SPARSE_CALLS: Duration = Duration::from_micros(300);
const BRIEF_SPIN: Duration = Duration::from_micros(5);

/// Starts as a searcher, in the place that its starter reserved.
pub fn main(pool: &Arc<Registry>, record: &Node<ThreadRecord>, thread: Thread) {
    pool.settings.set_affinity();
    stack::set_size(pool.settings.stack_size);
    record.status.set_thread(OsThread::current());
    let place = HeldPlace { pool, record, outer: None };
    let runner = Runner { pool, record, held: Some(&place), cursor: None };

    run_hook(runner, &pool.settings.on_start, record.index);
    let is_spare = record.index >= pool.settings.threads;
    let (mut cursor, mut spin) = (None, sync::SPIN);
    loop {
        while search(pool, spin) {
            pool.places.change(PlaceState::Searching, PlaceState::Running);
            // Wake the next worker before we take a job, so that we hold none if we freeze there.
            pool.offer(1);
            // Spares spread out, or a deque of jobs that block would take them all.
            if is_spare {
                cursor = pool.deques.next_in_turn();
            }
            run_jobs(runner, &mut cursor);
            pool.places.change(PlaceState::Running, PlaceState::Searching);
        }
        let slept = Instant::now();
        if !sleep(pool, record) {
            break;
        }
        spin = if slept.elapsed() < SPARSE_CALLS { sync::SPIN } else { BRIEF_SPIN };
    }
    pool.set_exiting(true);
    run_hook(runner, &pool.settings.on_exit, record.index);
    // Before the removal, so that a drop which sees us gone also finds a thread to join.
    let earlier = pool.workers.last_exited.exchange(Some(thread));
    pool.workers.remove(record);
    // With the flag, the offer would start no worker for a job that waits for our share of the cap.
    pool.set_exiting(false);
    // A publisher may have found the pool at its cap, and us not idle.
    pool.offer(0);
    pool.set_exiting(true);
    if let Some(earlier) = earlier {
        earlier.join_at_exit();
    }
}

fn run_hook(runner: Runner<'_>, hook: &Option<Hook>, index: usize) {
    if let Some(hook) = hook {
        Context::detached(Runner { held: None, ..runner }, || panic::contain(|| hook(index)));
    }
}

/// Says whether there is a job that this worker should go for.
fn search(pool: &Registry, spin: Duration) -> bool {
    let may_work = || !pool.places.counts().is_oversubscribed();
    let has_work = || pool.deques.has_work();
    may_work()
        && (has_work()
            || !pool.workers.is_closed() && sync::spin_until(spin, has_work) && may_work())
}

fn run_jobs<'a>(runner: Runner<'a>, cursor: &mut Cursor<'a, Job>) {
    for turn in (1..=JOBS_PER_TURN).cycle() {
        let Some((job, deque)) = runner.pool.deques.steal_any(*cursor) else { return };
        job.run(Runner { cursor: deque, ..runner });
        *cursor = if turn == JOBS_PER_TURN { deque.and_then(Node::next) } else { deque };
        if runner.pool.places.counts().is_oversubscribed() {
            *cursor = deque.and_then(Node::next);
            return;
        }
    }
}

/// Gives up the place and sleeps. Returns true with a new place, or false to exit.
fn sleep(pool: &Arc<Registry>, record: &ThreadRecord) -> bool {
    record.go_idle();
    pool.places.change(PlaceState::Searching, PlaceState::None);
    // The recheck. If work has come, this wakes an idle worker, which may be us.
    pool.offer(0);

    let limit = Some(pool.settings.idle_time);
    let ready = || !record.is_idle() || pool.workers.is_closed();
    loop {
        let parked = wakers::sleep(&[&record.waker], Backoff::IDLE, limit, ready);
        pool.counters.note(parked);
        record.status.advance();
        if !record.is_idle() {
            return true;
        }
        if parked == Parked::TimedOut || pool.workers.is_closed() {
            return !record.leave_idle();
        }
    }
}
