//! A queue that any thread can push to, for scope tasks and detached tasks.
//!
//! It is a set of deques, each pushed to by one thread at a time. A publisher that finds all of them
//! in use adds one, so a thread that freezes in mid-push holds up nobody.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::deque::{Label, OwnedDeque, Stolen, steal_from};
use super::list::List;
use crate::sync::AtomicBool;

/// With this many deques, `push_labelled` refuses a job that needs another.
const MOST_LABELS: usize = 32;

pub struct Injector<J>(List<Shard<J>>);

struct Shard<J> {
    pushing: AtomicBool,
    deque: OwnedDeque<J>,
}

// SAFETY: only the thread that set `pushing` pushes or relabels, and none pops. Any thread may steal.
unsafe impl<J: Send> Sync for Shard<J> {}

impl<J> Shard<J> {
    fn claimed(deque: OwnedDeque<J>) -> Self {
        Self { pushing: AtomicBool::new(true), deque }
    }

    fn try_claim(&self) -> bool {
        // Pairs with the store in `release`, by the shard's last publisher.
        !self.pushing.swap(true, Acquire)
    }

    fn push(&self, job: J) {
        self.deque.push(job);
        self.release();
    }

    fn release(&self) {
        // Pairs with the swap in `try_claim`, by the shard's next publisher.
        self.pushing.store(false, Release);
    }
}

impl<J: Send> Injector<J> {
    pub fn new() -> Self {
        Self(List::default())
    }

    pub fn push(&self, job: J, allocate: impl FnOnce() -> OwnedDeque<J>) {
        self.0.claim_or_push(None, Shard::try_claim, || Shard::claimed(allocate())).push(job);
    }

    /// Pushes to a deque with this label, which `allocate` must give too.
    pub fn push_labelled(
        &self,
        job: J,
        label: Label,
        allocate: impl FnOnce() -> OwnedDeque<J>,
    ) -> Result<(), J> {
        for shard in self.0.iter().filter(|shard| shard.try_claim()) {
            if shard.deque.relabel(label) {
                shard.push(job);
                return Ok(());
            }
            shard.release();
        }
        if self.0.iter().count() >= MOST_LABELS {
            return Err(job);
        }
        self.0.claim_or_push(None, |_| false, || Shard::claimed(allocate())).push(job);
        Ok(())
    }

    /// Takes the oldest job of some deque.
    pub fn steal(&self) -> Option<Stolen<'_, J>> {
        steal_from(self.0.iter().map(|shard| shard.deque.node()))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.deque.node().len()).sum()
    }
}
