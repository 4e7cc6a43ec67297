//! One record for each thread in the pool: how to wake it, and what it is doing.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::bell::Bell;
use super::errand::Notice;
use super::list::{List, Node};
use crate::sync::{AtomicUsize, OsThread, untracked};

const FREE: usize = 0;
const TAKEN: usize = 1;
/// A worker that has given up its place. These seats are the idle set.
const IDLE: usize = 2;

// Aligned so that threads do not write to each other's cache lines.
#[repr(align(128))]
pub struct Seat {
    state: AtomicUsize,
    pub bell: Bell,
    /// The call that the thread sleeps on and would help with, or 0. `Places` orders it.
    pub awaits: AtomicUsize,
    pub status: Status,
}

/// The outermost call or the detached task that a job belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Root(usize);

impl Root {
    /// Whichever call is made from this caller's seat.
    pub fn of_caller(seat: &Seat) -> Self {
        Self(ptr::from_ref(seat).addr())
    }

    /// A task that the worker at this seat is about to start. It differs from the one before.
    pub fn of_task(seat: &Seat) -> Self {
        Self(ptr::from_ref(seat).addr() ^ seat.status.counts().0 << 1 | 1)
    }

    pub fn is_task(self) -> bool {
        self.0 & 1 == 1
    }

    /// Detached tasks share one queue, and so count as one call.
    pub fn family(self) -> Self {
        if self.is_task() { Self(1) } else { self }
    }
}

/// What the report and the monitor see. The seat's thread or its starter writes it, but for `stuck`.
#[derive(Default)]
#[repr(align(128))]
pub struct Status {
    thread: untracked::AtomicU32,
    advanced: untracked::AtomicUsize,
    finished: untracked::AtomicUsize,
    /// That of the latest job, also once it has ended.
    root: untracked::AtomicUsize,
    pub runs: Notice,
    pub waits: Notice,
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

impl Seat {
    fn shift(&self, from: usize, to: usize) -> bool {
        // Pairs with the stores in `free` and `go_idle`.
        self.state.load(Relaxed) == from
            && self.state.compare_exchange(from, to, Acquire, Relaxed).is_ok()
    }

    pub fn free(&self) {
        self.status.set_thread(OsThread::default());
        self.status.stuck.store(false, Relaxed);
        // Pairs with the exchange in `shift`.
        self.state.store(FREE, Release);
    }

    pub fn go_idle(&self) {
        // Pairs with the exchange in `shift`.
        self.state.store(IDLE, Release);
    }

    /// Takes the seat out of the idle set. A waker that succeeds has given the worker a place; the
    /// worker itself does this to exit.
    pub fn leave_idle(&self) -> bool {
        self.shift(IDLE, TAKEN)
    }

    pub fn is_idle(&self) -> bool {
        self.state.load(Relaxed) == IDLE
    }

    pub fn is_taken(&self) -> bool {
        self.state.load(Relaxed) == TAKEN
    }
}

pub struct Seats(List<Seat>);

impl Seats {
    pub fn new() -> Self {
        Self(List::new())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node<Seat>> {
        self.0.iter()
    }

    /// Takes the first free seat.
    pub fn take(&self) -> &Node<Seat> {
        self.iter().find(|seat| seat.shift(FREE, TAKEN)).unwrap_or_else(|| {
            self.0.push(Seat {
                state: AtomicUsize::new(TAKEN),
                bell: Bell::new(),
                awaits: AtomicUsize::new(0),
                status: Status::default(),
            })
        })
    }
}
