//! The module's pool, and running on it without the GIL.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::Instant;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use unsnag::{Error, Executor, Pool};

use crate::{exceptions, lock, raise};

/// Each poll for a signal waits for the GIL.
const POLL_MILLISECONDS: u64 = 100;

static CHOSEN: Mutex<Threads> = Mutex::new(Threads { pool: None, limit: None });

#[derive(Clone)]
struct Threads {
    /// The global pool serves until more threads are wanted than it has.
    pool: Option<Arc<Pool>>,
    /// threadpoolctl sets and restores this around single calls, so it must cost no new pool.
    limit: Option<usize>,
}

impl Threads {
    fn pool(&self) -> &Pool {
        self.pool.as_deref().unwrap_or_else(|| Pool::global())
    }

    fn count(&self) -> usize {
        self.limit.unwrap_or_else(|| self.pool().threads())
    }
}

/// threadpoolctl knows a library by a symbol, since other packages have a `_core` too.
#[unsafe(no_mangle)]
pub extern "C" fn unsnag_python_module() {}

thread_local! {
    static THREAD: ThreadId = std::thread::current().id();
}

#[pyfunction]
pub fn set_num_threads(py: Python<'_>, threads: usize) -> PyResult<()> {
    let mut chosen = lock(py, &CHOSEN).clone();
    if threads > chosen.pool().threads() {
        let pool = Pool::builder().threads(threads).build();
        chosen.pool = Some(pool.map_err(|error| PyValueError::new_err(error.to_string()))?.into());
    }
    chosen.limit = Some(threads);
    let former = std::mem::replace(&mut *lock(py, &CHOSEN), chosen);
    py.detach(|| drop(former));
    Ok(())
}

#[pyfunction]
pub fn get_num_threads(py: Python<'_>) -> usize {
    let chosen = lock(py, &CHOSEN).clone();
    chosen.count()
}

/// So many threads of the global pool.
pub struct AtMost(pub usize);

impl Executor for AtMost {
    fn parallelism(&self) -> usize {
        Pool::global().parallelism().min(self.0)
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        Pool::global().run(helpers.min(self.0 - 1), work);
    }
}

/// A pool that cancels when a signal handler raises, as it does for ^C.
struct Interruptible<'a> {
    pool: &'a Pool,
    threads: usize,
    /// The floating-point exceptions of all its threads. `run` joins them before this is read.
    float_flags: AtomicU8,
    caller: ThreadId,
    start: Instant,
    /// In milliseconds from the start. Only the caller uses it.
    next_poll: AtomicU64,
    /// It can be relaxed, since the calling thread both sets and takes `exception`.
    has_raised: AtomicBool,
    exception: Mutex<Option<PyErr>>,
}

impl Executor for Interruptible<'_> {
    fn parallelism(&self) -> usize {
        self.pool.parallelism().min(self.threads)
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let work = || _ = self.float_flags.fetch_or(exceptions::raised_by(work).1, Relaxed);
        self.pool.run(helpers.min(self.threads - 1), &work);
    }

    fn is_cancelled(&self) -> bool {
        let now = || self.start.elapsed().as_millis() as u64;
        if THREAD.with(|thread| *thread == self.caller) && now() >= self.next_poll.load(Relaxed) {
            if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                *self.exception.lock().unwrap() = Some(exception);
                self.has_raised.store(true, Relaxed);
            }
            self.next_poll.store(now() + POLL_MILLISECONDS, Relaxed);
        }
        self.has_raised.load(Relaxed)
    }
}

/// Gives the floating-point exceptions that the kernel raised.
pub fn run(
    py: Python<'_>,
    kernel: impl FnOnce(&dyn Executor) -> Result<(), Error> + Send,
) -> PyResult<u8> {
    let (outcome, raised) = run_on_at_most(py, usize::MAX, kernel)?;
    outcome.map(|()| raised).map_err(raise)
}

/// The same with the kernel's own result. It fails only if a signal's handler raised.
pub fn run_on_at_most<R: Send>(
    py: Python<'_>,
    threads: usize,
    kernel: impl FnOnce(&dyn Executor) -> R + Send,
) -> PyResult<(R, u8)> {
    let chosen = lock(py, &CHOSEN).clone();
    py.detach(move || {
        let executor = Interruptible {
            pool: chosen.pool(),
            threads: chosen.count().min(threads),
            float_flags: 0.into(),
            caller: THREAD.with(|thread| *thread),
            start: Instant::now(),
            next_poll: POLL_MILLISECONDS.into(),
            has_raised: false.into(),
            exception: None.into(),
        };
        let (outcome, raised) = exceptions::raised_by(|| kernel(&executor));
        let raised = raised | executor.float_flags.into_inner();
        executor.exception.into_inner().unwrap().map_or(Ok((outcome, raised)), Err)
    })
}
