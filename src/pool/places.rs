//! Counts who holds a place to compute, and decides when another worker is wanted.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, untracked};

/// Each count has room for two million threads.
const BITS: u32 = 21;

/// What a thread does with its place. The value is what it adds to the counts.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Use {
    /// It has none: it is idle, blocked or outside the pool.
    None = 0,
    Running = 1,
    /// Asleep until parts of its own call end. It keeps the place, to help with those parts.
    Waiting = 1 << BITS,
    /// A worker that looks for a job, or has been woken to.
    Searching = 1 | 1 << (2 * BITS),
}

pub struct Places {
    // Every change is AcqRel and every load is Acquire, so whoever sees a thread's new use also
    // sees what that thread wrote to its seat beforehand.
    counts: CachePadded<AtomicU64>,
    threads: usize,
    /// How many running threads the monitor has found not to compute.
    excused: untracked::AtomicUsize,
}

#[derive(Clone, Copy, Debug)]
pub struct Census {
    threads: usize,
    /// Searchers are among them.
    pub running: usize,
    pub waiting: usize,
    pub searching: usize,
}

impl Places {
    pub fn new(threads: usize) -> Self {
        Self { counts: AtomicU64::new(0).into(), threads, excused: 0.into() }
    }

    #[inline]
    fn decode(&self, counts: u64, excused: usize) -> Census {
        let count = |field: u32| (counts >> (field * BITS)) as usize & ((1 << BITS) - 1);
        Census {
            threads: self.threads,
            running: count(0).saturating_sub(excused),
            waiting: count(1),
            searching: count(2).saturating_sub(excused),
        }
    }

    /// The counts, less the threads that are excused.
    #[inline]
    pub fn census(&self) -> Census {
        self.decode(self.counts.load(Acquire), self.excused.load(Relaxed))
    }

    /// What the census would be with so many threads excused.
    pub fn census_excusing(&self, threads: usize) -> Census {
        self.decode(self.counts.load(Acquire), threads)
    }

    pub fn excuse(&self, threads: usize) {
        self.excused.store(threads, Relaxed);
    }

    /// Never waits and never refuses: a thread that comes back may hold a lock.
    pub fn change(&self, from: Use, to: Use) {
        self.counts.fetch_add((to as u64).wrapping_sub(from as u64), AcqRel);
    }

    /// Takes a place for a searcher that is about to be woken, if `jobs` call for one.
    pub fn reserve(&self, jobs: usize) -> bool {
        let excused = self.excused.load(Relaxed);
        let add = |counts| {
            let wanted = self.decode(counts, excused).wants_worker(jobs);
            wanted.then(|| counts + Use::Searching as u64)
        };
        self.counts.fetch_update(AcqRel, Acquire, add).is_ok()
    }
}

impl Census {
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
    pub fn is_crowded(self) -> bool {
        !Self { running: self.running.saturating_sub(1), ..self }.has_room()
    }
}
