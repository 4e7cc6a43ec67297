//! One record for each thread in the pool: how to wake it, and what it is doing.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::call::AtomicCall;
use super::list::{List, Node};
use super::registry::Registry;
use super::seat::SharedSeat;
use super::wakers::AtomicWaker;
use crate::sync::{AtomicUsize, OsThread, untracked};

const FREE: usize = 0;
const TAKEN: usize = 1;
/// A worker that has given up its place. These records are the idle set.
const IDLE: usize = 2;

// Aligned so that threads do not write to each other's cache lines.
#[repr(align(128))]
pub struct ThreadRecord {
    state: AtomicUsize,
    pub waker: AtomicWaker,
    /// The call that the thread sleeps on and would help with, or 0. The store comes before a
    /// `Places::change`, and the load after a `Places::counts`, which order the two.
    pub awaits: AtomicUsize,
    /// The address of the fixed pool in which the thread has a seat.
    /// The thread writes it before it publishes a call.
    pub home: untracked::AtomicUsize,
    /// Each worker of a fixed pool has one.
    pub seat: Option<Box<SharedSeat>>,
    pub status: Status,
}

/// The outermost call or the detached task that a job belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Root(usize);

impl Root {
    /// The call that the caller with this record is making.
    pub fn of_caller(record: &ThreadRecord) -> Self {
        Self(ptr::from_ref(record).addr())
    }

    /// A task that the worker with this record is about to start. It differs from the one before.
    pub fn of_task(record: &ThreadRecord) -> Self {
        Self(ptr::from_ref(record).addr() ^ record.status.counts().0 << 1 | 1)
    }

    pub fn is_task(self) -> bool {
        self.0 & 1 == 1
    }

    /// Detached tasks share one queue, and so count as one call.
    pub fn group(self) -> Self {
        if self.is_task() { Self(1) } else { self }
    }
}

/// What the report and the monitor see. The thread or its starter writes all but `stuck`.
#[derive(Default)]
#[repr(align(128))]
pub struct Status {
    thread: untracked::AtomicU32,
    advanced: untracked::AtomicUsize,
    finished: untracked::AtomicUsize,
    /// That of the latest job, also once it has ended.
    root: untracked::AtomicUsize,
    pub runs: AtomicCall,
    pub waits: AtomicCall,
    /// Whether what it waits for lies outside this pool.
    pub away: untracked::AtomicBool,
    /// Whether it is a worker on its way out, in a hook or a destructor that calls the pool.
    pub exiting: untracked::AtomicBool,
    /// The monitor's verdict that the thread is blocked in something undeclared.
    pub stuck: untracked::AtomicBool,
}

impl Status {
    pub fn thread(&self) -> OsThread {
        OsThread(self.thread.load(Relaxed))
    }

    pub fn set_thread(&self, thread: OsThread) {
        self.thread.store(thread.0, Relaxed);
    }

    pub fn root(&self) -> Root {
        Root(self.root.load(Relaxed))
    }

    pub fn set_root(&self, root: Root) {
        self.root.store(root.0, Relaxed);
    }

    /// How often `advance` and `finish` have been called.
    pub fn counts(&self) -> (usize, usize) {
        (self.advanced.load(Relaxed), self.finished.load(Relaxed))
    }

    /// The thread starts a job or ends a wait.
    pub fn advance(&self) {
        self.advanced.store(self.advanced.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// The thread has finished a job, half a join, an item of a loop, or its call.
    #[inline]
    pub fn finish(&self) {
        self.finished.store(self.finished.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

impl ThreadRecord {
    fn new(state: usize, seat: Option<Box<SharedSeat>>) -> Self {
        let (waker, awaits, home, status) = Default::default();
        Self { state: AtomicUsize::new(state), waker, awaits, home, seat, status }
    }

    /// Takes the first free record of `records`, or adds one.
    pub fn take(records: &List<Self>) -> &Node<Self> {
        records.claim_or_push(None, Self::try_take, || Self::new(TAKEN, None))
    }

    /// Adds the free records of a fixed pool's workers.
    pub fn add_seats(records: &List<Self>, count: usize) {
        (0..count).fold(None, |last, _| {
            Some(records.claim_or_push(last, |_| false, || Self::new(FREE, Some(Box::default()))))
        });
    }

    pub fn try_take(&self) -> bool {
        self.transition(FREE, TAKEN)
    }

    /// Whether the thread runs jobs of `pool` while it waits.
    pub fn helps_in(&self, pool: &Registry) -> bool {
        !pool.settings.is_fixed || self.home.load(Relaxed) == ptr::from_ref(pool).addr()
    }

    fn transition(&self, from: usize, to: usize) -> bool {
        // Pairs with the stores in `free` and `go_idle`.
        self.state.load(Relaxed) == from
            && self.state.compare_exchange(from, to, Acquire, Relaxed).is_ok()
    }

    pub fn free(&self) {
        self.status.set_thread(OsThread::default());
        self.status.stuck.store(false, Relaxed);
        // Pairs with the exchange in `transition`.
        self.state.store(FREE, Release);
    }

    pub fn go_idle(&self) {
        // Pairs with the exchange in `transition`.
        self.state.store(IDLE, Release);
    }

    /// Takes the record out of the idle set. Another thread does this to give the worker a place,
    /// and the worker itself does it to exit.
    pub fn leave_idle(&self) -> bool {
        self.transition(IDLE, TAKEN)
    }

    pub fn is_idle(&self) -> bool {
        self.state.load(Relaxed) == IDLE
    }

    pub fn is_taken(&self) -> bool {
        self.state.load(Relaxed) == TAKEN
    }
}
