//! The state that a pool's threads share, and the jobs that are queued in it.

use std::iter::{repeat_with, successors};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::deque::{Cursor, Deques, Label, Stolen};
use super::injector::Injector;
use super::list::{List, Node};
use super::places::{PlaceState, Places};
use super::pulse::Pulse;
use super::record::ThreadRecord;
use super::retry::Retry;
use super::settings::Settings;
use super::slot::Slot;
use super::wakers::AtomicWaker;
use crate::sync::{
    AtomicBool, AtomicUsize, Parked, Queue, Steal, Thread, abort_on_panic, forks, untracked,
};

pub struct Registry {
    pub places: Places,
    /// These two are before `deques`, because they own some of them and must be dropped first.
    pub detached: Injector<Job>,
    /// Detached tasks that other pools' threads have spawned from within a call of a fixed pool's worker.
    pub called_back: Injector<Job>,
    pub deques: Deques<Job>,
    /// What has come to a fixed pool from outside. Each has a stand-in in `detached`.
    arrivals: Queue<Job>,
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
    /// What keeps a fixed pool open: its handle, and each detached task that has not ended.
    pub holds: CachePadded<AtomicUsize>,
    /// How many broadcasts have begun.
    pub broadcasts: AtomicUsize,
    /// Whether a fixed pool's threads have been started in this process.
    pub is_staffed: untracked::AtomicBool,
}

#[derive(Default)]
pub struct MonitorState {
    /// Set by the monitor itself, so that if its starter freezes, another thread starts one.
    pub on: untracked::AtomicBool,
    pub starting: Retry,
    pub pulse: Arc<Pulse>,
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
        let workers = Workers { holds: AtomicUsize::new(1).into(), ..Workers::default() };
        // A seat counts as running until its thread is ready, so that no job is left to it.
        let seats = if settings.is_fixed { settings.threads } else { 0 };
        ThreadRecord::add_seats(&workers.records, seats);
        Self {
            places: Places::new(settings.threads, seats),
            detached: Injector::new(),
            called_back: Injector::new(),
            deques: Deques::new(),
            arrivals: Queue::default(),
            workers,
            callers: List::default(),
            monitor: MonitorState::default(),
            counters: Counters::default(),
            settings,
            mains,
            forks: forks(),
        }
    }

    /// Queues a job that no worker of a fixed pool waits for. These start in the order in which they came,
    /// as in rayon, since one may block until an earlier one has run.
    pub fn admit(&self, job: Job) {
        fn run_oldest(_: *const (), runner: Runner<'_>) {
            // There is one for each stand-in, so only a race with another worker fails.
            let mut steals = repeat_with(|| abort_on_panic(|| runner.pool.arrivals.steal()));
            steals.find_map(Steal::success).expect("the steals never end").run(runner);
        }
        abort_on_panic(|| self.arrivals.push(job));
        // SAFETY: the stand-in has no data, and no job unwinds. We drop `detached` before `deques`.
        unsafe {
            let allocate = || self.deques.allocate(Label::default(), None);
            self.detached.push(Job::new(ptr::null::<()>(), run_oldest), allocate);
        }
    }

    pub fn steal_any<'a>(&'a self, start: Cursor<'a, Job>) -> Option<Stolen<'a, Job>> {
        match self.settings.is_fixed {
            true => self.deques.steal_by_rank(start, |_: &Label| true, |_: &Label| true),
            false => self.deques.steal_any(start),
        }
    }

    /// Changes the state of the place of a thread that makes a call or waits. The places of a fixed
    /// pool are its workers', who keep them unless they are idle.
    pub fn change_place(&self, record: &ThreadRecord, from: PlaceState, to: PlaceState) {
        let is_kept = from != PlaceState::None && to != PlaceState::None;
        if !self.settings.is_fixed || record.seat.is_some() && is_kept {
            self.places.change(from, to);
        }
    }

    /// Whether a worker between jobs should give up its place.
    pub fn is_oversubscribed(&self) -> bool {
        !self.settings.is_fixed && self.places.counts().is_oversubscribed()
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

    /// Whether the thread is a fixed pool's worker, and runs a job of that pool.
    #[inline]
    pub fn is_seated(self) -> bool {
        self.held.is_some() && self.record.seat.is_some()
    }

    /// Runs a job in the middle of another, which may belong to another outermost call.
    pub fn run_nested(self, job: Job) {
        let root = self.record.status.root();
        job.run(self);
        self.record.status.set_root(root);
    }
}
