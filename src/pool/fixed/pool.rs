//! A fixed pool's settings, and the handle that keeps it open.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fmt};

use super::worker::Worker;
use crate::health::{PerProcess, Report, monitor};
use crate::sched::{Hook, PanicHook, Registry, Settings};
use crate::sync;

/// The most threads that a fixed pool can have.
pub const MAX_THREADS: usize = 65_535;

/// The settings of a [`FixedPool`].
#[non_exhaustive]
pub struct Config {
    /// With 0, `RAYON_NUM_THREADS` or else the number of CPUs. More than [`MAX_THREADS`] are cut to that.
    pub threads: usize,
    /// For [`Worker::spawn`], in bytes. The default is `RUST_MIN_STACK`, or else 8 MiB.
    pub stack_size: Option<usize>,
    /// Whether every task is spawned as if with [`Order::Fifo`](super::Order::Fifo).
    pub is_breadth_first: bool,
    /// Runs on each worker as it starts, with its index.
    pub on_start: Option<Hook>,
    /// Runs on each worker as it ends, with its index.
    pub on_exit: Option<Hook>,
    /// Gets the panics of hooks and detached tasks. Without it, they abort the process.
    pub on_panic: Option<PanicHook>,
    /// The default is `UNSNAG_STALL_TIME` in seconds, or else ten.
    pub stall_time: Option<Duration>,
    /// Runs once for each stall. The default prints the report to stderr.
    pub on_stall: Arc<monitor::StallHandler>,
}

impl Config {
    /// The defaults, with this many threads.
    pub fn new(threads: usize) -> Self {
        Self {
            threads,
            stack_size: None,
            is_breadth_first: false,
            on_start: None,
            on_exit: None,
            on_panic: None,
            stall_time: None,
            on_stall: Arc::new(monitor::print_stall),
        }
    }
}

fn variable(name: &str) -> Option<usize> {
    env::var(name).ok()?.parse().ok()
}

/// rayon ignores a variable that holds nonsense, and has an older name for it.
fn default_threads() -> usize {
    let given = variable("RAYON_NUM_THREADS").or_else(|| variable("RAYON_RS_NUM_CPUS"));
    let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
    given.filter(|&threads| threads > 0).unwrap_or_else(cpus)
}

fn stall_time_from_env() -> Option<Duration> {
    let value = env::var_os("UNSNAG_STALL_TIME").filter(|value| !value.is_empty())?;
    let seconds = value.to_str().and_then(|value| value.trim().parse::<f64>().ok());
    let time = seconds.filter(|&seconds| seconds > 0.0);
    if time.is_none() {
        // rayon's API has no error for this, and with stderr closed there is nobody to tell.
        let fault = "is not a number of seconds above zero, and is ignored";
        let _ =
            writeln!(std::io::stderr(), "unsnag: UNSNAG_STALL_TIME is {value:?}, which {fault}");
    }
    time.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// A pool with the same workers for life. Make calls on it through [`On`](super::On).
///
/// Dropping it waits for nothing. The workers end once its detached tasks have.
pub struct FixedPool(PerProcess);

// Panics are caught around all user code, and leave the pool's own state whole.
impl std::panic::UnwindSafe for FixedPool {}
impl std::panic::RefUnwindSafe for FixedPool {}

impl FixedPool {
    /// The pool, and its workers in the order of their indices. Each needs a thread.
    pub fn new(config: Config) -> (Self, Vec<Worker>) {
        let Config { threads, is_breadth_first, on_start, on_exit, on_panic, .. } = config;
        let threads = if threads == 0 { default_threads() } else { threads }.min(MAX_THREADS);
        let defaults = Settings::named("rayon");
        let stack_size = config.stack_size.or_else(|| variable("RUST_MIN_STACK"));
        let settings = Settings {
            threads,
            kernel_threads: sync::cpus(Some(threads)).map_or(threads, |cpus| cpus.min(threads)),
            stack_size: stack_size.unwrap_or(defaults.stack_size),
            stall_time: config
                .stall_time
                .or_else(stall_time_from_env)
                .unwrap_or(defaults.stall_time),
            on_start,
            on_exit,
            is_fixed: true,
            is_breadth_first,
            on_panic,
            ..defaults
        };
        let pool = Self(PerProcess::new(settings, monitor::mains(config.on_stall)));
        let workers = Worker::all_of(pool.0.current());
        (pool, workers)
    }

    #[inline]
    pub(crate) fn registry(&self) -> &Arc<Registry> {
        let pool = self.0.current();
        if !pool.workers.is_staffed.load(Relaxed) {
            start_in_child(pool);
        }
        pool
    }

    /// Who runs what, and who waits for what. It takes no lock, so it works on a stalled pool.
    pub fn report(&self) -> Report {
        Report::of(self.0.current())
    }
}

/// What started the parent's threads is long gone, so a forked child gets plain ones.
#[cold]
fn start_in_child(pool: &Arc<Registry>) {
    if let Err(error) = Worker::all_of(pool).into_iter().try_for_each(|it| it.spawn(None)) {
        panic!("cannot start the threads of a pool in a forked child: {error}");
    }
}

impl Drop for FixedPool {
    fn drop(&mut self) {
        self.0.current().release();
    }
}

impl fmt::Debug for FixedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedPool").field("threads", &self.0.current().settings.threads).finish()
    }
}
