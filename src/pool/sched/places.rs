//! Counts the threads that hold a place, and decides when another worker is wanted.
//!
//! A place is the right to compute in a pool, which has as many of them as `threads`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, untracked};

/// Each count has room for two million threads.
const BITS: u32 = 21;

/// What a thread does with its place. The value is what it adds to the counts.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum PlaceState {
    /// It has none: it is idle, blocked or outside the pool.
    None = 0,
    Running = 1,
    /// Asleep until parts of its own call end. It keeps the place, to help with those parts.
    Waiting = 1 << BITS,
    /// A worker that looks for a job, or has been woken to.
    Searching = 1 | 1 << (2 * BITS),
}

pub struct Places {
    /// The three counts. The updates in `change` and `reserve` pair with each other and with every
    /// load, so whoever sees a thread's new state also sees what it wrote to its record before.
    word: CachePadded<AtomicU64>,
    threads: usize,
    /// How many running threads the monitor has found not to compute.
    discounted: untracked::AtomicUsize,
}

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    threads: usize,
    /// Searchers are among them.
    pub running: usize,
    pub waiting: usize,
    pub searching: usize,
}

impl Places {
    pub fn new(threads: usize, running: usize) -> Self {
        Self { word: AtomicU64::new(running as u64).into(), threads, discounted: 0.into() }
    }

    #[inline]
    fn decode(&self, word: u64, discounted: usize) -> Counts {
        let count = |field: u32| (word >> (field * BITS)) as usize & ((1 << BITS) - 1);
        Counts {
            threads: self.threads,
            running: count(0).saturating_sub(discounted),
            waiting: count(1),
            searching: count(2).saturating_sub(discounted),
        }
    }

    /// The counts, less the discounted threads. The load pairs with `change` and `reserve`.
    #[inline]
    pub fn counts(&self) -> Counts {
        self.decode(self.word.load(Acquire), self.discounted.load(Relaxed))
    }

    /// The counts, if `threads` were discounted. The load pairs with `change` and `reserve`.
    #[inline]
    pub fn counts_discounting(&self, threads: usize) -> Counts {
        self.decode(self.word.load(Acquire), threads)
    }

    pub fn discount(&self, threads: usize) {
        self.discounted.store(threads, Relaxed);
    }

    /// Never waits and never refuses: a thread that comes back may hold a lock.
    pub fn change(&self, from: PlaceState, to: PlaceState) {
        // Pairs with `reserve` and the loads of the counts.
        self.word.fetch_add((to as u64).wrapping_sub(from as u64), AcqRel);
    }

    /// Takes a place for a searcher that is about to be woken, if `jobs` call for one.
    pub fn reserve(&self, jobs: usize) -> bool {
        let discounted = self.discounted.load(Relaxed);
        let add = |word| {
            let wanted = self.decode(word, discounted).wants_worker(jobs);
            wanted.then(|| word + PlaceState::Searching as u64)
        };
        // Pairs with `change` and the loads of the counts.
        self.word.fetch_update(AcqRel, Acquire, add).is_ok()
    }
}

impl Counts {
    /// Waiters alone can fill every place, when threads have come back from blocking or many
    /// callers are in. What they wait for may be blocked, so one thread always gets to run.
    #[inline]
    pub fn has_room(self) -> bool {
        self.running + self.waiting < self.threads || self.running == 0
    }

    #[inline]
    pub fn wants_worker(self, jobs: usize) -> bool {
        self.searching < jobs && self.has_room()
    }

    /// Whether a worker between jobs should give up its place.
    pub fn is_oversubscribed(self) -> bool {
        !Self { running: self.running.saturating_sub(1), ..self }.has_room()
    }
}
