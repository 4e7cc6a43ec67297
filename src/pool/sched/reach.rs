//! What a waiter may run, and how the monitor widens that.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicUsize;

/// Each includes those before it. Only the waiters of a fixed pool ever go beyond the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The jobs that its call cannot end without.
    Own = 1,
    /// What was spawned from within its call.
    Spawned,
    Anything,
}

const REACH_BITS: usize = 0b11;

/// The reach of a waiter that sleeps. The upper bits tell its wait from the thread's others, so that a
/// decision that comes late is lost.
#[derive(Default)]
pub struct Grant(AtomicUsize);

/// A wait as the monitor found it.
#[derive(Clone, Copy)]
pub struct Ticket(usize);

impl Grant {
    pub fn open(&self, serial: usize, reach: Reach) {
        // Pairs with the load in `if_below`, which then sees that any earlier wait has ended.
        self.0.store(serial & !REACH_BITS | reach as usize, Release);
    }

    pub fn reach(&self) -> Reach {
        // The monitor wakes the waiter after `raise`, which orders the two.
        decode(self.0.load(Relaxed))
    }

    pub fn close(&self) -> Reach {
        decode(self.0.swap(0, Relaxed))
    }

    /// The wait, if the thread sleeps in one and its reach is below this.
    pub fn if_below(&self, reach: Reach) -> Option<Ticket> {
        // Pairs with the store in `open`.
        let word = self.0.load(Acquire);
        (word != 0 && decode(word) < reach).then_some(Ticket(word))
    }

    pub fn raise(&self, Ticket(word): Ticket, reach: Reach) {
        _ = self.0.compare_exchange(word, word & !REACH_BITS | reach as usize, Relaxed, Relaxed);
    }
}

fn decode(word: usize) -> Reach {
    [Reach::Own, Reach::Own, Reach::Spawned, Reach::Anything][word & REACH_BITS]
}
