//! Puts the deques of one fixed pool's worker in the order of their jobs.
//!
//! rayon keeps all of a worker's jobs in one deque, so a thief gets the oldest. Programs rely on that: they
//! spawn a producer, and then start a loop whose items block until it has run. Here each deque of a worker
//! holds jobs that were pushed one after the other, and a thief goes to the one that was ranked first.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::record::ThreadRecord;
use super::stamp::Stamp;
use crate::sync::untracked::AtomicUsize;

const UNRANKED: usize = 0;

/// It is set while its deque is empty, so the next push publishes it.
#[derive(Default)]
pub struct Rank {
    worker: AtomicUsize,
    stamp: AtomicUsize,
}

impl Rank {
    pub fn clear(&self) {
        self.worker.store(UNRANKED, Relaxed);
    }

    /// Ranks it after every other deque of this thread, whose record that is.
    pub fn set_newest(&self, worker: &ThreadRecord) {
        self.worker.store(ptr::from_ref(worker).addr(), Relaxed);
        self.stamp.store(Stamp::next().0, Relaxed);
    }

    pub fn stamp(&self) -> Stamp {
        Stamp(self.stamp.load(Relaxed))
    }

    pub fn is_set(&self) -> bool {
        self.worker.load(Relaxed) != UNRANKED
    }

    pub fn is_before(&self, other: &Self) -> bool {
        self.worker.load(Relaxed) == other.worker.load(Relaxed)
            && self.stamp().0.wrapping_sub(other.stamp().0).cast_signed() < 0
    }
}
