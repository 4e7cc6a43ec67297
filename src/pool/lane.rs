//! The deques that hold all claimable work, each labelled with the calls that its jobs are part of.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::context::Post;
use super::list::{List, Node};
use crate::sync::{AtomicUsize, Steal, Stealer, UnsafeCell, Worker, abort_on_panic, untracked};

/// How many enclosing calls a label names. A waiter further up does not help, which is only slower.
pub const GENERATIONS: usize = 16;

/// The ids of the calls that cannot end without the jobs in a lane, innermost first.
pub type Label = [usize; GENERATIONS];

/// A piece of work. Whoever takes it out of a lane must run it or know how to dispose of it.
pub struct Job {
    data: *const (),
    run: unsafe fn(*const (), Post<'_>),
}

// SAFETY: `Job::new` requires it.
unsafe impl Send for Job {}

impl Job {
    /// # Safety
    /// It must be sound to call `run(data, ..)` once, on any thread, while the job is in a lane or
    /// held by a thief. It must not unwind.
    #[inline]
    pub unsafe fn new<T>(data: *const T, run: unsafe fn(*const (), Post<'_>)) -> Self {
        Self { data: data.cast(), run }
    }

    pub fn data(&self) -> *const () {
        self.data
    }

    pub fn run(self, post: Post<'_>) {
        // SAFETY: the contract of `new`; taking `self` makes this the only call.
        unsafe { (self.run)(self.data, post) }
    }
}

const LEASED: usize = 1;
/// Added by each waiter that reads the label. A pinned lane cannot be leased anew.
const PIN: usize = 2;

pub struct Lane {
    state: CachePadded<AtomicUsize>,
    label: UnsafeCell<Label>,
    own_end: Worker<Job>,
    far_end: Stealer<Job>,
}

// SAFETY: only the holder of the lease touches `own_end`; `Lane::pinned` explains the label.
unsafe impl Sync for Lane {}

impl Lane {
    fn new_leased() -> Self {
        let own_end = Worker::new_lifo();
        let state = AtomicUsize::new(LEASED).into();
        Self {
            state,
            label: UnsafeCell::new([0; GENERATIONS]),
            far_end: own_end.stealer(),
            own_end,
        }
    }

    fn try_lease(&self) -> bool {
        // Pairs with the subtractions in `Lease::drop` and `pinned`.
        self.state.load(Relaxed) == 0
            && self.state.compare_exchange(0, LEASED, Acquire, Relaxed).is_ok()
    }

    pub fn len(&self) -> usize {
        // Most lanes are free, and this test is cheaper than asking the deque.
        if self.state.load(Relaxed) & LEASED == 0 { 0 } else { self.far_end.len() }
    }

    pub fn steal(&self) -> Option<Job> {
        loop {
            match abort_on_panic(|| self.far_end.steal()) {
                Steal::Success(job) => return Some(job),
                Steal::Empty => return None,
                // Another thread won a job, which says nothing of the rest.
                Steal::Retry => {}
            }
        }
    }

    /// Runs `take` if the lane holds parts of `call`, and keeps it from being relabelled meanwhile.
    fn pinned<R>(&self, call: usize, take: impl FnOnce() -> Option<R>) -> Option<R> {
        if self.len() == 0 {
            return None;
        }
        // Pairs with the subtraction in `Lease::drop`: the jobs of past leases are seen to be gone.
        self.state.fetch_add(PIN, Acquire);
        // SAFETY: a lease writes its label before its first push, so with a job in sight the write
        // is over. The pin holds off the next lease.
        let ours = self.len() > 0 && self.label.with(|label| unsafe { (*label).contains(&call) });
        let taken = if ours { take() } else { None };
        // Pairs with the exchange in `try_lease`.
        self.state.fetch_sub(PIN, Release);
        taken
    }
}

/// The right to push to a lane and pop from it. The lane must be empty when this is dropped.
pub struct Lease(NonNull<Node<Lane>>);

// SAFETY: a `Worker` may move between threads, and a lease is the only way to it.
unsafe impl Send for Lease {}

impl Lease {
    #[inline]
    pub fn lane(&self) -> &Node<Lane> {
        // SAFETY: the contract of `Lanes::lease`.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn push(&self, job: Job) {
        abort_on_panic(|| self.lane().own_end.push(job));
    }

    #[inline]
    pub fn pop(&self) -> Option<Job> {
        abort_on_panic(|| self.lane().own_end.pop())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Pairs with the exchange in `try_lease` and the addition in `pinned`.
        self.lane().state.fetch_sub(LEASED, Release);
    }
}

pub struct Lanes {
    all: List<Lane>,
    /// The index that `next_in_turn` gave last. It is only a hint, so it needs no ordering.
    turn: untracked::AtomicUsize,
}

/// Where a search through the lanes begins. Nested calls lease the lanes that follow their
/// parent's, so starting from there keeps deep nesting from costing a full search at each level.
pub type Near<'a> = Option<&'a Node<Lane>>;

impl Lanes {
    pub fn new() -> Self {
        Self { all: List::new(), turn: 0.into() }
    }

    /// # Safety
    /// `near` must be one of these lanes. The lease must be dropped before `self` is, and be empty then.
    pub unsafe fn lease(&self, label: Label, near: Near<'_>) -> Lease {
        let lane = match near {
            Some(near) => near.claim_after(Lane::try_lease, Lane::new_leased),
            None => (self.all.iter().find(|lane| lane.try_lease()))
                .unwrap_or_else(|| self.all.push(Lane::new_leased())),
        };
        // SAFETY: the lane is ours and empty, so nobody reads the label; see `Lane::pinned`.
        lane.label.with_mut(|old| unsafe { *old = label });
        Lease(lane.into())
    }

    /// How many jobs can be claimed, counting no further than `enough`.
    pub fn jobs(&self, enough: usize) -> usize {
        let mut jobs = 0;
        for lane in self.all.iter() {
            jobs += lane.len();
            if jobs >= enough {
                break;
            }
        }
        jobs
    }

    pub fn has_work(&self) -> bool {
        self.jobs(1) > 0
    }

    /// Each lane with jobs in turn. It goes backwards, since a job that blocks leaves its own
    /// jobs in later lanes, and those could follow each other for ever.
    pub fn next_in_turn(&self) -> Near<'_> {
        let last = self.turn.load(Relaxed);
        let busy = self.all.iter().filter(|lane| lane.len() > 0);
        let lane = busy.min_by_key(|lane| last.wrapping_sub(lane.index + 1))?;
        self.turn.store(lane.index, Relaxed);
        Some(lane)
    }

    pub fn steal_any<'a>(&'a self, near: Near<'a>) -> Option<(Job, Near<'a>)> {
        steal_from(self.all.cycle(near))
    }

    pub fn has_part_of(&self, call: usize, near: Near<'_>) -> bool {
        self.all.cycle(near).any(|lane| lane.pinned(call, || Some(())).is_some())
    }

    pub fn steal_part_of<'a>(&'a self, call: usize, near: Near<'a>) -> Option<(Job, Near<'a>)> {
        self.all
            .cycle(near)
            .find_map(|lane| Some((lane.pinned(call, || lane.steal())?, Some(lane))))
    }
}

/// The oldest job of the first lane that has one.
pub fn steal_from<'a>(lanes: impl Iterator<Item = &'a Node<Lane>>) -> Option<(Job, Near<'a>)> {
    lanes.filter(|lane| lane.len() > 0).find_map(|lane| Some((lane.steal()?, Some(lane))))
}
