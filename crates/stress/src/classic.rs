//! A small model of the pool in the TensorFlow report, which Eigen still has.
//!
//! Ops are tasks. A contraction queues its tiles and blocks on a barrier until they have run.
//! Nothing here is staged: it hangs only when its own rules make it.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use unsnag::Executor;

type Task = Box<dyn FnOnce() + Send>;
/// Not a reference, since a task still holds it when its barrier opens.
#[derive(Clone, Copy)]
struct Body(*const (dyn Fn(usize) + Sync));

// SAFETY: it stands for a shared reference to a closure that is `Sync`, and such a reference is `Send`.
unsafe impl Send for Body {}

#[derive(Clone)]
pub struct Classic(Arc<Shared>);

struct Shared {
    threads: usize,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(String, Task)>,
    /// The name of each blocked thread, and its barrier.
    blocked: Vec<(String, Arc<Barrier>)>,
    barriers: usize,
}

struct Barrier {
    id: usize,
    left: Mutex<usize>,
    done: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const WORKER: &str = "worker ";

impl Classic {
    /// The workers last as long as the process.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Shared { threads, state: Mutex::default(), has_work: Condvar::new() };
        let pool = Self(Arc::new(shared));
        for index in 0..threads {
            let pool = pool.clone();
            thread::Builder::new().name(format!("{WORKER}{index}")).spawn(move || pool.work())?;
        }
        Ok(pool)
    }

    fn work(&self) {
        loop {
            let state =
                self.0.has_work.wait_while(lock(&self.0.state), |state| state.queue.is_empty());
            let task = state.unwrap_or_else(PoisonError::into_inner).queue.pop_front();
            task.into_iter().for_each(|(_, task)| task());
        }
    }

    pub fn schedule(&self, label: String, task: impl FnOnce() + Send + 'static) {
        lock(&self.0.state).queue.push_back((label, Box::new(task)));
        self.0.has_work.notify_one();
    }

    /// Queues a task for each index, and blocks until all have run.
    pub fn for_each(&self, len: usize, body: &(dyn Fn(usize) + Sync)) {
        let mut state = lock(&self.0.state);
        state.barriers += 1;
        let barrier =
            Arc::new(Barrier { id: state.barriers, left: Mutex::new(len), done: Condvar::new() });
        let name = thread::current().name().unwrap_or("the caller").to_owned();
        state.blocked.push((name, Arc::clone(&barrier)));
        drop(state);

        // SAFETY: a reference and a pointer have one layout. The closure outlives every call, since
        // the wait below ends only when each index has run.
        let body = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), Body>(body) };
        self.schedule_range(0..len, body, &barrier);
        drop(barrier.done.wait_while(lock(&barrier.left), |left| *left > 0));
        lock(&self.0.state).blocked.retain(|(.., other)| other.id != barrier.id);
    }

    /// As in Eigen, a task passes on halves of its range, and runs the index that is left.
    fn schedule_range(&self, mut range: Range<usize>, body: Body, barrier: &Arc<Barrier>) {
        let (pool, barrier) = (self.clone(), Arc::clone(barrier));
        self.schedule(format!("tasks {range:?} for barrier {}", barrier.id), move || {
            while range.len() > 1 {
                let middle = range.start + range.len() / 2;
                pool.schedule_range(middle..range.end, body, &barrier);
                range.end = middle;
            }
            for index in range {
                // SAFETY: `for_each` does not return until this index has been counted.
                unsafe { (*body.0)(index) };
                let mut left = lock(&barrier.left);
                *left -= 1;
                if *left == 0 {
                    barrier.done.notify_one();
                }
            }
        });
    }

    /// Who waits where and what is queued, if every worker is blocked at a barrier.
    pub fn deadlock(&self) -> Option<String> {
        let (state, threads) = (lock(&self.0.state), self.0.threads);
        let workers = state.blocked.iter().filter(|(name, _)| name.starts_with(WORKER));
        if workers.filter(|(_, barrier)| *lock(&barrier.left) > 0).count() < threads {
            return None;
        }
        let mut report = format!("all {threads} workers of the classic pool wait at barriers");
        for (name, barrier) in &state.blocked {
            let left = lock(&barrier.left);
            _ = write!(report, "\n  {name} waits at barrier {} for {left} tasks", barrier.id);
        }
        for (label, _) in &state.queue {
            _ = write!(report, "\n  still queued: {label}");
        }
        Some(report)
    }
}

impl Executor for Classic {
    fn parallelism(&self) -> usize {
        self.0.threads
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.for_each(helpers + 1, &|_| work());
    }
}
