//! A queue that any thread can push to, for scope tasks and detached tasks.
//!
//! It is a set of lanes, each pushed to by one thread at a time. A publisher that finds all of them
//! in use adds one, so a thread that freezes in mid-push holds up nobody.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::lane::{Job, Lease, Near, steal_from};
use super::list::List;
use crate::sync::AtomicBool;

pub struct Outbox(List<Port>);

struct Port {
    pushing: AtomicBool,
    lease: Lease,
}

// SAFETY: only the thread that set `pushing` pushes; the rest of the lease's use is stealing.
unsafe impl Sync for Port {}

impl Outbox {
    pub fn new() -> Self {
        Self(List::new())
    }

    pub fn push(&self, job: Job, lease: impl FnOnce() -> Lease) {
        // Pairs with the store below, by the port's last publisher.
        let free = self.0.iter().find(|port| !port.pushing.swap(true, Acquire));
        let port = free.unwrap_or_else(|| {
            self.0.push(Port { pushing: AtomicBool::new(true), lease: lease() })
        });
        port.lease.push(job);
        port.pushing.store(false, Release);
    }

    /// Takes the oldest job of some lane.
    pub fn steal(&self) -> Option<(Job, Near<'_>)> {
        steal_from(self.0.iter().map(|port| port.lease.lane()))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|port| port.lease.lane().len()).sum()
    }
}
