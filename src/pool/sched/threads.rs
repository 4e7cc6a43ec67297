//! Finds the threads that a pool needs: wakes or starts a worker, and starts the monitor.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::record::{Root, ThreadRecord};
use super::registry::{Registry, Workers};
use crate::sync::{self, SAFETY_NETS, Thread};

const MONITOR_STACK: usize = 2 << 20;

sync::thread_local! {
    static EXITING: Cell<*const Registry> = const { Cell::new(ptr::null()) };
}

impl Workers {
    pub fn is_closed(&self) -> bool {
        // Pairs with the store in `close`.
        self.closed.load(Acquire)
    }

    pub fn is_gone(&self) -> bool {
        // Pairs with the subtraction in `remove`.
        self.alive.load(Acquire) == 0
    }

    /// Whether the system has refused a thread, and there may be no worker. One that is counted
    /// may be another attempt that is about to fail.
    pub fn is_denied(&self) -> bool {
        self.refused.is_postponed() && self.alive.load(Relaxed) <= 1
    }

    /// Waits until the workers that have been removed are wholly gone. Says if there were any.
    pub fn join_exited(&self) -> bool {
        self.last_exited.exchange(None).map(Thread::join).is_some()
    }

    /// Frees a worker's record, and its share of the cap.
    pub fn remove(&self, record: &ThreadRecord) {
        record.free();
        // Pairs with the load in `is_gone` and the update in `start_worker`.
        if self.alive.fetch_sub(1, Release) == 1 {
            self.gone.wake();
        }
    }
}

impl Registry {
    /// Whether this thread is one of the pool's workers, in its exit hook or its thread-local
    /// destructors. A worker that those started would run them in its turn, and so on for ever.
    pub fn is_exiting(&self) -> bool {
        EXITING.with(|exiting| ptr::eq(exiting.get(), self))
    }

    pub fn set_exiting(&self, is_exiting: bool) {
        EXITING.with(|exiting| exiting.set(if is_exiting { self } else { ptr::null() }));
    }

    fn may_start_worker(&self) -> bool {
        !self.settings.is_fixed
            && self.workers.alive.load(Relaxed) < self.settings.max_workers()
            && self.workers.refused.is_due()
            && !self.is_exiting()
            // A child that was forked inside a call must not take up its parent's jobs.
            && !self.is_inherited()
    }

    /// Whether `add_worker` is worth trying.
    pub fn can_add_worker(&self) -> bool {
        self.may_start_worker() || self.workers.records.iter().any(|record| record.is_idle())
    }

    /// Whether the last attempt to get a thread worked, and there is room for another.
    pub fn can_grow(&self) -> bool {
        !self.workers.refused.is_postponed() && self.can_add_worker()
    }

    /// Gives a reserved place to an idle worker or a new one. The lowest indices go first, so that
    /// the same threads stay warm and the rest time out.
    pub fn add_worker(self: &Arc<Self>) -> bool {
        let Some(idle) = self.workers.records.iter().find(|record| record.leave_idle()) else {
            return self.may_start_worker() && self.start_worker();
        };
        idle.waker.wake();
        true
    }

    fn start_worker(self: &Arc<Self>) -> bool {
        let below_cap = |alive| (alive < self.settings.max_workers()).then_some(alive + 1);
        // Pairs with the subtraction in `remove`, so that we find the record that it freed.
        if self.workers.alive.fetch_update(Acquire, Relaxed, below_cap).is_err() {
            return false;
        }
        let record = ThreadRecord::take(&self.workers.records);
        record.status.advance();
        record.status.set_root(Root::of_task(record));
        let (pool, index) = (Arc::clone(self), record.index);
        let name = format!("{}-{index}", self.settings.name);
        let started = sync::spawn(name, self.settings.stack_size, move |thread| {
            let record = pool.workers.records.iter().nth(index).expect("records are permanent");
            (pool.mains.worker)(&pool, record, thread);
        });
        if started.is_err() {
            self.counters.refused_threads.fetch_add(1, Relaxed);
            self.workers.refused.postpone();
            self.workers.remove(record);
        } else {
            self.workers.refused.reset();
        }
        started.is_ok()
    }

    #[inline]
    pub fn lacks_monitor(&self) -> bool {
        SAFETY_NETS && !self.monitor.on.load(Relaxed)
    }

    pub fn start_monitor(self: &Arc<Self>) {
        if !self.lacks_monitor() || !self.monitor.starting.is_due() {
            return;
        }
        self.monitor.starting.postpone();
        let (pool, name) = (Arc::clone(self), format!("{}-monitor", self.settings.name));
        if sync::spawn(name, MONITOR_STACK, move |_| (pool.mains.monitor)(&pool)).is_err() {
            self.counters.refused_threads.fetch_add(1, Relaxed);
        }
    }
}
