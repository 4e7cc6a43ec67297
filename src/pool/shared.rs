//! The state that a pool's threads share, and the rule that matches work with workers.
//!
//! Publishers and threads that give up a place mirror each other: write, fence, read what the
//! other side writes. So either the publisher sees the free place, or the other sees the job.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::builder::Settings;
use super::crew::Crew;
use super::frame::Frame;
use super::lane::Lanes;
use super::monitor::Watch;
use super::outbox::Outbox;
use super::places::{Places, Use};
use super::report::Counters;
use super::seat::Seats;
use crate::sync::{fence, forks};

/// Each thread wakes at most this many others, so a large pool wakes as a tree.
const FAN_OUT: usize = 2;

pub struct Shared {
    pub places: Places,
    /// Before `lanes`, because it holds leases on them and must be dropped first.
    pub detached: Outbox,
    pub lanes: Lanes,
    pub crew: Crew,
    pub callers: Seats,
    pub watch: Watch,
    pub counters: Counters,
    pub settings: Settings,
    /// The count of forks in the process that made it.
    forks: usize,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        Self {
            places: Places::new(settings.threads),
            detached: Outbox::new(),
            lanes: Lanes::new(),
            crew: Crew::new(),
            callers: Seats::new(),
            watch: Watch::new(),
            counters: Counters::default(),
            settings,
            forks: forks(),
        }
    }

    /// Whether this is a forked child's copy, whose threads stayed with the parent.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != forks()
    }

    /// How many more threads could compute without sharing a CPU. Where the pool fits the machine,
    /// its places already see to that.
    #[inline]
    pub fn free_cpus(&self) -> usize {
        let Settings { threads, kernel_threads, .. } = self.settings;
        if kernel_threads == threads {
            return usize::MAX;
        }
        let census = self.places.census();
        kernel_threads.saturating_sub(census.running.saturating_sub(census.searching))
    }

    /// Finds threads for `jobs` that were just pushed, as parts of the call `within`.
    #[inline]
    pub fn announce(self: &Arc<Self>, jobs: usize, within: Option<&Frame<'_>>) {
        // Pairs with the fence in `offer`.
        fence(SeqCst);
        let census = self.places.census();
        if census.wants_worker(jobs) || census.waiting > 0 || !self.watch.is_on() {
            self.rally(jobs, within.filter(|_| census.waiting > 0));
        }
    }

    #[cold]
    fn rally(self: &Arc<Self>, jobs: usize, within: Option<&Frame<'_>>) {
        // First, so that the monitor can cover for us if we freeze while waking.
        self.start_watch();
        // Waiters are not in the idle set: they would swallow wake-ups for work that is not theirs.
        let waiters = Frame::lineage(within).filter(|frame| {
            frame.seat().awaits.load(Relaxed) == frame.id() && frame.seat().bell.ring()
        });
        waiters.take(jobs).for_each(drop);
        self.wake(jobs);
    }

    /// Looks for work that nobody has been woken for, after a place or a worker has come free or a
    /// searcher has stopped. The caller is about to claim `own` of the jobs.
    pub fn offer(self: &Arc<Self>, own: usize) {
        // Pairs with the fence in `announce`.
        fence(SeqCst);
        let census = self.places.census();
        // A searcher makes its own offer when it stops, so only the tree needs to look past one.
        if census.wants_worker(if own == 0 { 1 } else { usize::MAX }) {
            let jobs = self.lanes.jobs(own + census.searching + FAN_OUT);
            self.wake(jobs.saturating_sub(own));
        }
    }

    /// Wakes or starts workers while `jobs` outnumber the searchers. Returns how many.
    pub fn wake(self: &Arc<Self>, jobs: usize) -> usize {
        let mut woken = 0;
        while woken < FAN_OUT
            && self.places.census().wants_worker(jobs)
            && self.can_staff()
            && self.places.reserve(jobs)
        {
            if !self.staff() {
                self.places.change(Use::Searching, Use::None);
                // Others may have left their work to the searcher that never came.
                self.offer(0);
                break;
            }
            woken += 1;
        }
        woken
    }
}
