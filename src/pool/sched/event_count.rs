//! The rule that matches queued jobs with workers, so that no wake-up is missed.
//!
//! Publishers and threads that give up a place mirror each other: write, fence, read what the
//! other side writes. So either the publisher sees the free place, or the other sees the job.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};

use super::frame::Frame;
use super::places::PlaceState;
use super::registry::Registry;
use super::settings::Settings;
use crate::sync::{fence, light_fence};

/// Each thread wakes at most this many others, so a large pool wakes as a tree.
const FAN_OUT: usize = 2;

impl Registry {
    /// How many more threads could compute without sharing a CPU. Where the pool fits the machine,
    /// its places already see to that.
    #[inline]
    pub fn free_cpus(&self) -> usize {
        let Settings { threads, kernel_threads, .. } = self.settings;
        if kernel_threads == threads {
            return usize::MAX;
        }
        let counts = self.places.counts();
        kernel_threads.saturating_sub(counts.running.saturating_sub(counts.searching))
    }

    /// Finds threads for `jobs` that were just pushed, as parts of the call `within`.
    #[inline]
    pub fn announce(self: &Arc<Self>, jobs: usize, within: Option<&Frame<'_>>) {
        // Pairs with the fence in `offer`.
        fence(SeqCst);
        let counts = self.places.counts();
        if counts.wants_worker(jobs) || counts.waiting > 0 || self.lacks_monitor() {
            self.wake_for(jobs, within.filter(|_| counts.waiting > 0));
        }
    }

    /// [`announce`](Self::announce) for one job of a fixed pool's worker, where the fence would be much of the cost.
    /// While all workers run, none needs waking, and each settles before it sleeps.
    #[inline]
    pub fn announce_seated(self: &Arc<Self>, within: Option<&Frame<'_>>) {
        // Pairs with `settle` in a worker or a waiter that goes to sleep.
        light_fence();
        let is_full = || self.places.counts_discounting(0).running >= self.settings.threads;
        if !is_full() || self.lacks_monitor() {
            self.announce(1, within);
        }
    }

    #[cold]
    fn wake_for(self: &Arc<Self>, jobs: usize, within: Option<&Frame<'_>>) {
        // First, so that the monitor can cover for us if we freeze while waking.
        self.start_monitor();
        // Waiters are not in the idle set: they would swallow wake-ups for work that is not theirs.
        let waiters = Frame::ancestors(within).filter(|frame| {
            let owner = frame.owner();
            owner.awaits.load(Relaxed) == frame.id() && owner.helps_in(self) && owner.waker.wake()
        });
        waiters.take(jobs).for_each(drop);
        self.wake(jobs);
    }

    /// Looks for work that nobody has been woken for, after a place or a worker has come free or a
    /// searcher has stopped. The caller is about to claim `own` of the jobs.
    pub fn offer(self: &Arc<Self>, own: usize) {
        // Pairs with the fence in `announce`.
        fence(SeqCst);
        let counts = self.places.counts();
        // A searcher makes its own offer when it stops, so only the tree needs to look past one.
        if counts.wants_worker(if own == 0 { 1 } else { usize::MAX }) {
            let jobs = self.deques.jobs(own + counts.searching + FAN_OUT);
            self.wake(jobs.saturating_sub(own));
        }
    }

    /// Wakes or starts workers while `jobs` outnumber the searchers. Returns how many.
    pub fn wake(self: &Arc<Self>, jobs: usize) -> usize {
        let mut woken = 0;
        while woken < FAN_OUT
            && self.places.counts().wants_worker(jobs)
            && self.can_add_worker()
            && self.places.reserve(jobs)
        {
            if !self.fill_place() {
                break;
            }
            woken += 1;
        }
        woken
    }

    /// Finds a worker for a place that has been reserved, or else gives the place back.
    pub fn fill_place(self: &Arc<Self>) -> bool {
        let is_filled = self.add_worker();
        if !is_filled {
            self.places.change(PlaceState::Searching, PlaceState::None);
            // Others may have left their work to the searcher that never came.
            self.offer(0);
        }
        is_filled
    }

    /// Gives up one of a fixed pool's holds, and closes it after the last.
    pub fn release(self: &Arc<Self>) {
        // Pairs with itself, so that the exit hooks come after every task.
        if self.workers.holds.fetch_sub(1, AcqRel) == 1 {
            self.close();
        }
    }

    /// Tells the workers and the monitor to exit as soon as they are idle.
    pub fn close(self: &Arc<Self>) {
        // Pairs with the load in `is_closed`.
        self.workers.closed.store(true, Release);
        // A worker makes an offer before it sleeps. With that fence and this one, either we find
        // its record or it finds the pool closed.
        self.offer(0);
        for record in self.workers.records.iter() {
            record.waker.wake();
        }
        self.monitor.waker.wake();
    }
}
