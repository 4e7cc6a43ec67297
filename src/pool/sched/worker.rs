//! A worker's life: search, run, sleep, exit.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::deque::Cursor;
use super::list::Node;
use super::places::{Counts, PlaceState};
use super::record::ThreadRecord;
use super::registry::{HeldPlace, Job, Registry, Runner};
use super::seat::Seat;
use super::settings::Hook;
use super::wakers::{self, Backoff};
use super::{panic, stack};
use crate::sync::{self, Instant, OsThread, Parked, Thread};

/// After this many jobs a worker moves on to the next deque, so that a busy one starves no other.
const JOBS_PER_TURN: usize = 32;

/// A worker that slept this long was right to, and next time spins only briefly.
const SPARSE_CALLS: Duration = Duration::from_micros(300);
const BRIEF_SPIN: Duration = Duration::from_micros(5);

/// Jobs that end this soon cost their owner more by being stolen than by being run. After such jobs a
/// fixed pool's worker stands back, for twice as long each time.
const TOO_SHORT: Duration = Duration::from_micros(2);
const LONGEST_PAUSE: Duration = Duration::from_micros(8);

/// Starts as a searcher, in the place that its starter reserved.
pub fn main(pool: &Arc<Registry>, record: &Node<ThreadRecord>, thread: Thread) {
    pool.settings.set_affinity();
    stack::set_size(pool.settings.stack_size);
    record.status.set_thread(OsThread::current());
    let place = HeldPlace { pool, record, outer: None };
    let runner = Runner { pool, record, held: Some(&place), cursor: None };

    run_hook(runner, &pool.settings.on_start, record.index);
    serve(runner, None, record.index >= pool.settings.threads);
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

/// Runs jobs until it is time to exit. It starts as a searcher, and ends with no place.
pub fn serve(runner: Runner<'_>, seat: Option<&Seat>, is_spare: bool) {
    let Runner { pool, record, .. } = runner;
    let (mut cursor, mut spin, mut pause) = (None, sync::SPIN, Duration::ZERO);
    loop {
        while search(pool, seat, spin) {
            pool.places.change(PlaceState::Searching, PlaceState::Running);
            let own = seat.and_then(Seat::take_any);
            // Wake the next worker before we steal a job, so that we hold none if we freeze there.
            pool.offer(usize::from(own.is_none()));
            // Spares spread out, or a deque of jobs that block would take them all.
            if is_spare {
                cursor = pool.deques.next_in_turn();
            }
            let began = seat.map(|seat| (seat, Instant::now()));
            run_jobs(runner, seat, own, &mut cursor);
            pool.places.change(PlaceState::Running, PlaceState::Searching);
            match began.filter(|(_, began)| began.elapsed() < TOO_SHORT) {
                Some((seat, _)) => {
                    pause = (pause * 2).clamp(TOO_SHORT / 2, LONGEST_PAUSE);
                    stand_back(pool, seat, pause);
                }
                None => pause = Duration::ZERO,
            }
        }
        let slept = Instant::now();
        if !sleep(pool, record, seat) {
            return;
        }
        spin = if slept.elapsed() < SPARSE_CALLS { sync::SPIN } else { BRIEF_SPIN };
    }
}

/// It ends early once no other worker is there to do the work.
fn stand_back(pool: &Registry, seat: &Seat, pause: Duration) {
    let all_search = |counts: Counts| counts.running == counts.searching;
    sync::spin_until(pause, || all_search(pool.places.counts()) || seat.shared().has_mail());
}

/// Says whether there is a job that this worker should go for.
fn search(pool: &Registry, seat: Option<&Seat>, spin: Duration) -> bool {
    let may_work = || !pool.is_oversubscribed();
    let has_work = || pool.deques.has_work() || seat.is_some_and(Seat::collect_mail);
    may_work()
        && (has_work()
            || !pool.workers.is_closed() && sync::spin_until(spin, has_work) && may_work())
}

fn run_jobs<'a>(
    runner: Runner<'a>,
    seat: Option<&Seat>,
    mut own: Option<Job>,
    cursor: &mut Cursor<'a, Job>,
) {
    for turn in (1..=JOBS_PER_TURN).cycle() {
        let found = own.map(|job| (job, *cursor)).or_else(|| runner.pool.steal_any(*cursor));
        let Some((job, deque)) = found else { return };
        job.run(Runner { cursor: deque, ..runner });
        *cursor = if turn == JOBS_PER_TURN { deque.and_then(Node::next) } else { deque };
        if runner.pool.is_oversubscribed() {
            *cursor = deque.and_then(Node::next);
            return;
        }
        own = seat.and_then(Seat::take_any);
    }
}

/// Gives up the place and sleeps. Returns true with a new place, or false to exit.
fn sleep(pool: &Arc<Registry>, record: &ThreadRecord, seat: Option<&Seat>) -> bool {
    record.go_idle();
    pool.places.change(PlaceState::Searching, PlaceState::None);
    if seat.is_some() {
        sync::settle();
    }
    // The recheck. If work has come, this wakes an idle worker, which may be us.
    pool.offer(0);

    let limit = seat.is_none().then_some(pool.settings.idle_time);
    let has_mail = || seat.is_some_and(Seat::collect_mail);
    let ready = || !record.is_idle() || pool.workers.is_closed() || has_mail();
    loop {
        let parked = wakers::sleep(&[&record.waker], Backoff::IDLE, limit, ready);
        pool.counters.note(parked);
        record.status.advance();
        if !record.is_idle() {
            return true;
        }
        if has_mail() {
            // No other thread can run it, so we take a place ourselves, unless we are given one first.
            if record.leave_idle() {
                pool.places.change(PlaceState::None, PlaceState::Searching);
            }
            return true;
        }
        if parked == Parked::TimedOut || pool.workers.is_closed() {
            return !record.leave_idle();
        }
    }
}
