//! One record for each thread in the pool: how to wake it, and what it is doing.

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

/// What the report and the monitor see. The seat's thread or its starter writes it, but for `stuck`.
#[derive(Default)]
#[repr(align(128))]
pub struct Status {
    thread: untracked::AtomicU32,
    progress: untracked::AtomicUsize,
    pub runs: Notice,
    pub waits: Notice,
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

    /// Changes whenever the thread starts a job or ends a wait.
    pub fn progress(&self) -> usize {
        self.progress.load(Relaxed)
    }

    pub fn advance(&self) {
        self.progress.store(self.progress().wrapping_add(1), Relaxed);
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
