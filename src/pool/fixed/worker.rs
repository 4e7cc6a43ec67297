//! Gives a fixed pool's worker its thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use super::spawn::report_panic;
use crate::sched::{Context, HeldPlace, Hook, PlaceState, Registry, Root, Runner, Seat, worker};
use crate::sync::{self, OsThread};

/// One of a [`FixedPool`](super::FixedPool)'s workers, which has no thread yet.
pub struct Worker {
    pool: Arc<Registry>,
    index: usize,
}

impl Worker {
    /// None, for all but the first to ask.
    pub(super) fn all_of(pool: &Arc<Registry>) -> Vec<Self> {
        let is_first = !pool.workers.is_staffed.swap(true, Relaxed);
        let count = if is_first { pool.settings.threads } else { 0 };
        (0..count).map(|index| Self { pool: Arc::clone(pool), index }).collect()
    }

    /// Its index in the pool.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The bytes of stack that its thread should have.
    pub fn stack_size(&self) -> usize {
        self.pool.settings.stack_size
    }

    /// Runs it on a new thread.
    ///
    /// # Errors
    /// If the system refuses the thread, or its name.
    pub fn spawn(self, name: Option<String>) -> io::Result<()> {
        sync::spawn(name.unwrap_or_default(), self.stack_size(), |_| self.run())
    }

    /// Runs it on this thread, until the pool has ended.
    ///
    /// # Panics
    /// If this thread is already a worker.
    pub fn run(self) {
        let seat = &self.into_seat();
        let (pool, record) = (&seat.pool, seat.record());
        assert!(record.try_take(), "no other thread has this index");
        record.status.set_thread(OsThread::current());
        record.status.set_root(Root::of_task(record));
        record.home.store(Arc::as_ptr(pool).addr(), Relaxed);
        let place = HeldPlace { pool, record, outer: None };
        let runner = Runner { pool, record, held: Some(&place), cursor: None };
        let run_hook = |hook: &Option<Hook>| {
            let Some(hook) = hook else { return };
            Context::detached(runner, || report_panic(pool, || hook(record.index)));
        };
        seat.occupy(|| {
            run_hook(&pool.settings.on_start);
            pool.places.change(PlaceState::Running, PlaceState::Searching);
            worker::serve(runner, Some(seat), false);
            pool.places.change(PlaceState::None, PlaceState::Running);
            run_hook(&pool.settings.on_exit);
            while let Some(job) = seat.take_any() {
                job.run(runner);
            }
        });
        record.free();
    }

    /// Makes this thread the worker for good, and returns. It runs jobs only inside its own calls.
    ///
    /// # Panics
    /// If this thread is already a worker.
    pub fn adopt_this_thread(self) {
        self.into_seat().occupy_for_good();
    }

    fn into_seat(self) -> Seat {
        assert!(
            Seat::with_current(|seat| seat.is_none()),
            "this thread is already a pool's worker"
        );
        // SAFETY: `run` empties the seat before it drops it, and runs no user code that can unwind.
        // `adopt_this_thread` never drops it.
        unsafe { Seat::new(self.pool, self.index) }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("index", &self.index).finish()
    }
}
