//! The state that a pool's threads share, and the jobs that are queued in it.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::deque::{Cursor, Deques};
use super::injector::Injector;
use super::list::{List, Node};
use super::places::Places;
use super::record::ThreadRecord;
use super::retry::Retry;
use super::settings::Settings;
use super::slot::Slot;
use super::wakers::AtomicWaker;
use crate::sync::{AtomicBool, AtomicUsize, Parked, Thread, forks, untracked};

pub struct Registry {
    pub places: Places,
    /// Before `deques`, because it owns some of them and must be dropped first.
    pub detached: Injector<Job>,
    pub deques: Deques<Job>,
    pub workers: Workers,
    pub callers: List<ThreadRecord>,
    pub monitor: MonitorState,
    pub counters: Counters,
    pub settings: Settings,
    pub mains: ThreadMains,
    /// The count of forks in the process that made it.
    forks: usize,
}

#[derive(Default)]
pub struct Workers {
    pub records: List<ThreadRecord>,
    pub alive: AtomicUsize,
    /// Set when the `Pool` is dropped. Workers then exit as soon as they are idle.
    pub closed: AtomicBool,
    /// Woken when the last worker exits.
    pub gone: AtomicWaker,
    pub refused: Retry,
    /// The worker that exited last. It joins the one before it, and so on.
    pub last_exited: Slot<Thread>,
}

#[derive(Default)]
pub struct MonitorState {
    /// Set by the monitor itself, so that if its starter freezes, another thread starts one.
    pub on: untracked::AtomicBool,
    pub starting: Retry,
    pub waker: AtomicWaker,
}

/// What the safety nets have caught, for the report.
#[derive(Default)]
pub struct Counters {
    pub lost_wakes: untracked::AtomicU64,
    pub spares: untracked::AtomicU64,
    pub late_workers: untracked::AtomicU64,
    pub refused_threads: untracked::AtomicU64,
    pub stalls: untracked::AtomicU64,
}

impl Counters {
    pub fn note(&self, parked: Parked) {
        if parked == Parked::WakeLost {
            self.lost_wakes.fetch_add(1, Relaxed);
        }
    }
}

/// What the pool's threads run. Both use the code that starts them, so the builder passes them in.
#[derive(Clone)]
pub struct ThreadMains {
    pub worker: fn(&Arc<Registry>, &Node<ThreadRecord>, Thread),
    pub monitor: Arc<MonitorMain>,
}

type MonitorMain = dyn Fn(&Arc<Registry>) + Send + Sync;

impl Registry {
    pub fn new(settings: Settings, mains: ThreadMains) -> Self {
        Self {
            places: Places::new(settings.threads),
            detached: Injector::new(),
            deques: Deques::new(),
            workers: Workers::default(),
            callers: List::default(),
            monitor: MonitorState::default(),
            counters: Counters::default(),
            settings,
            mains,
            forks: forks(),
        }
    }

    /// Whether this is a forked child's copy, whose threads stayed with the parent.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != forks()
    }
}

/// A piece of work. Whoever takes it out of a deque must run it or know how to dispose of it.
pub struct Job {
    data: *const (),
    run: unsafe fn(*const (), Runner<'_>),
}

// SAFETY: the caller of `Job::new` promised that it may run on any thread.
unsafe impl Send for Job {}

impl Job {
    /// # Safety
    /// It must be sound to call `run(data, ..)` once, on any thread, while the job is in a deque or
    /// held by a thief. It must not unwind.
    #[inline]
    pub unsafe fn new<T>(data: *const T, run: unsafe fn(*const (), Runner<'_>)) -> Self {
        Self { data: data.cast(), run }
    }

    pub fn data(&self) -> *const () {
        self.data
    }

    pub fn run(self, runner: Runner<'_>) {
        // SAFETY: the caller of `new` allowed one call, and taking `self` makes this the only one.
        unsafe { (self.run)(self.data, runner) }
    }
}

/// The thread that runs a job.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub pool: &'a Arc<Registry>,
    pub record: &'a ThreadRecord,
    /// `None` while the thread has given its places away.
    pub held: Option<&'a HeldPlace<'a>>,
    /// The deque that the job came from.
    pub cursor: Cursor<'a, Job>,
}

/// A place that a thread holds. It has at most one in each pool.
pub struct HeldPlace<'a> {
    pub pool: &'a Arc<Registry>,
    pub record: &'a ThreadRecord,
    pub outer: Option<&'a HeldPlace<'a>>,
}

impl<'a> Runner<'a> {
    pub fn places(self) -> impl Iterator<Item = &'a HeldPlace<'a>> {
        successors(self.held, |place| place.outer)
    }
}
