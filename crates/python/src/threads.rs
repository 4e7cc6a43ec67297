//! The module's pool, and running on it without the GIL.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::Instant;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use unsnag::{Error, Executor, Pool};

use crate::raise;

/// Each look for a signal waits for the GIL.
const MILLISECONDS_BETWEEN_LOOKS: u64 = 100;

/// The global pool serves until this is set. Locked only with the GIL held, and never across a call.
static CHOSEN: Mutex<Option<Arc<Pool>>> = Mutex::new(None);

thread_local! {
    static THREAD: ThreadId = std::thread::current().id();
}

#[pyfunction]
pub fn set_num_threads(py: Python<'_>, threads: usize) -> PyResult<()> {
    let pool = Pool::builder()
        .threads(threads)
        .build()
        .map_err(|error| PyValueError::new_err(error.to_string()))?;
    let former = CHOSEN.lock().unwrap().replace(Arc::new(pool));
    py.detach(|| drop(former));
    Ok(())
}

#[pyfunction]
pub fn get_num_threads() -> usize {
    CHOSEN.lock().unwrap().as_deref().unwrap_or_else(|| Pool::global()).threads()
}

/// A pool that cancels when a signal handler raises, as it does for ^C.
struct Interruptible<'a> {
    pool: &'a Pool,
    caller: ThreadId,
    start: Instant,
    /// In milliseconds from the start. Only the caller uses it.
    next_look: AtomicU64,
    /// A hint alone: the caller both sets and takes the exception.
    has_raised: AtomicBool,
    exception: Mutex<Option<PyErr>>,
}

impl Executor for Interruptible<'_> {
    fn parallelism(&self) -> usize {
        self.pool.parallelism()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.pool.run(helpers, work);
    }

    fn is_cancelled(&self) -> bool {
        let now = || self.start.elapsed().as_millis() as u64;
        if THREAD.with(|thread| *thread == self.caller) && now() >= self.next_look.load(Relaxed) {
            if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                *self.exception.lock().unwrap() = Some(exception);
                self.has_raised.store(true, Relaxed);
            }
            self.next_look.store(now() + MILLISECONDS_BETWEEN_LOOKS, Relaxed);
        }
        self.has_raised.load(Relaxed)
    }
}

pub fn run(
    py: Python<'_>,
    kernel: impl FnOnce(&dyn Executor) -> Result<(), Error> + Send,
) -> PyResult<()> {
    let chosen = CHOSEN.lock().unwrap().clone();
    py.detach(move || {
        let executor = Interruptible {
            pool: chosen.as_deref().unwrap_or_else(|| Pool::global()),
            caller: THREAD.with(|thread| *thread),
            start: Instant::now(),
            next_look: MILLISECONDS_BETWEEN_LOOKS.into(),
            has_raised: false.into(),
            exception: None.into(),
        };
        let outcome = kernel(&executor);
        executor.exception.into_inner().unwrap().map_or_else(|| outcome.map_err(raise), Err)
    })
}
