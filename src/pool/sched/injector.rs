//! A queue that any thread can push to, for scope tasks and detached tasks.
//!
//! It is a set of deques, each pushed to by one thread at a time. A publisher that finds all of them
//! in use adds one, so a thread that freezes in mid-push holds up nobody.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::deque::{OwnedDeque, Stolen, steal_from};
use super::list::List;
use crate::sync::AtomicBool;

pub struct Injector<J>(List<Shard<J>>);

struct Shard<J> {
    pushing: AtomicBool,
    deque: OwnedDeque<J>,
}

// SAFETY: only the thread that set `pushing` pushes, and none pops. Any thread may steal.
unsafe impl<J: Send> Sync for Shard<J> {}

impl<J: Send> Injector<J> {
    pub fn new() -> Self {
        Self(List::default())
    }

    pub fn push(&self, job: J, allocate: impl FnOnce() -> OwnedDeque<J>) {
        let new = || Shard { pushing: AtomicBool::new(true), deque: allocate() };
        // Pairs with the store below, by the shard's last publisher.
        let shard = self.0.claim_or_push(None, |shard| !shard.pushing.swap(true, Acquire), new);
        shard.deque.push(job);
        // Pairs with the swap above, by the shard's next publisher.
        shard.pushing.store(false, Release);
    }

    /// Takes the oldest job of some deque.
    pub fn steal(&self) -> Option<Stolen<'_, J>> {
        steal_from(self.0.iter().map(|shard| shard.deque.node()))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.deque.node().len()).sum()
    }
}
