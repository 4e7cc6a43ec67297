//! Configures a pool, checks its settings, and puts its parts together.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::budget::{MAX_THREADS, ThreadBudget};
use crate::error::BuildError;
use crate::health::{PerProcess, Report, monitor};
use crate::pool::Pool;
use crate::sched::Settings;
use crate::sync;

const MAX_SPARES: usize = 65_536;

/// Configures a [`Pool`].
///
/// ```
/// use std::time::Duration;
///
/// let pool = unsnag_pool::Pool::builder()
///     .threads(4)
///     .name("inference")
///     .stall_time(Duration::from_secs(30))
///     .on_stall(|report| eprintln!("{report}"))
///     .build()?;
/// # Ok::<(), unsnag_pool::BuildError>(())
/// ```
#[must_use]
pub struct PoolBuilder {
    threads: Option<usize>,
    settings: Settings,
    on_stall: Arc<monitor::StallHandler>,
}

impl Pool {
    /// Starts configuring a pool.
    pub fn builder() -> PoolBuilder {
        let settings = Settings { max_spares: 512, ..Settings::named("unsnag") };
        PoolBuilder { threads: None, settings, on_stall: Arc::new(monitor::print_stall) }
    }
}

impl PoolBuilder {
    /// How many threads compute at once, a caller among them: 1 to 4,096. The default is the
    /// [`ThreadBudget`].
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// How many more threads may be started to stand in for blocked ones: 0 to 65,536, and 512 by
    /// default.
    pub fn max_spares(mut self, spares: usize) -> Self {
        self.settings.max_spares = spares;
        self
    }

    /// Names the pool in its reports, and its threads `name-0`, `name-1` and so on.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// The stack of each worker, in bytes. The default is 8 MiB, as for a main thread on Linux.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = bytes;
        self
    }

    /// Keeps the pool's own threads on these CPUs, numbered as by `taskset`. Each may use any of them,
    /// and callers stay where they are. Unless something else sets the thread count, it is the number
    /// of these CPUs. It needs Linux.
    pub fn pin_to(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.settings.cpus = Some(BTreeSet::from_iter(cpus).into_iter().collect());
        self
    }

    /// How long a worker stays without work before it exits. The default is two seconds.
    pub fn idle_time(mut self, time: Duration) -> Self {
        self.settings.idle_time = time;
        self
    }

    /// How long work must stand still to count as a stall. The default is ten seconds.
    pub fn stall_time(mut self, time: Duration) -> Self {
        self.settings.stall_time = time;
        self
    }

    /// Runs on each worker as it starts, with an index that no other live worker has. Workers exit
    /// when idle and start again, so an index can recur. A hook that waits keeps its place, even
    /// in [`blocking`](crate::blocking).
    pub fn on_start(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.settings.on_start = Some(Arc::new(hook));
        self
    }

    /// Runs on each worker before it exits, with the index that [`on_start`](Self::on_start) had.
    pub fn on_exit(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.settings.on_exit = Some(Arc::new(hook));
        self
    }

    /// Runs once for each stall, in place of printing the report to stderr. It may cancel a token.
    /// It runs on the monitor, which heals nothing until it returns.
    pub fn on_stall(mut self, handler: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.on_stall = Arc::new(handler);
        self
    }

    /// Builds the pool. Threads start when there is work for them.
    ///
    /// # Errors
    /// If a setting is out of range, the thread count is left to a variable that holds nonsense, or
    /// threads cannot be pinned as asked.
    pub fn build(self) -> Result<Pool, BuildError> {
        let given = match self.threads {
            Some(threads) => Some(threads),
            None => ThreadBudget::from_variables()?.map(|budget| budget.threads),
        };
        self.build_with(given)
    }

    /// With no count given, there is a thread for each CPU.
    pub(super) fn build_with(self, given: Option<usize>) -> Result<Pool, BuildError> {
        let pinned = self.settings.cpus.as_deref().map(try_pinning).transpose()?;
        let threads = given.or(pinned).unwrap_or_else(|| ThreadBudget::from_cpus().threads);
        // Pinning or a hook may move workers to CPUs that this thread cannot use.
        let is_moved = pinned.is_some() || self.settings.on_start.is_some();
        let cpus = given.filter(|_| !is_moved).and_then(|given| sync::cpus(Some(given)));
        let kernel_threads = cpus.map_or(threads, |cpus| cpus.min(threads));
        let is_count_given = given.is_some();
        let settings = Settings { threads, kernel_threads, is_count_given, ..self.settings };
        check("threads", threads, 1, MAX_THREADS)?;
        check("max_spares", settings.max_spares, 0, MAX_SPARES)?;
        if settings.name.contains('\0') {
            return Err(BuildError::Name);
        }
        Ok(Pool { registry: PerProcess::new(settings, monitor::mains(self.on_stall)) })
    }
}

/// Counts the CPUs, once a thread has been pinned to them. A worker that failed could tell nobody.
fn try_pinning(cpus: &[usize]) -> Result<usize, BuildError> {
    check("the number of CPUs to pin to", cpus.len(), 1, MAX_THREADS)?;
    let ((sender, trial), wanted) = (mpsc::channel(), cpus.to_vec());
    let pin = move |_| _ = sender.send(sync::pin_this_thread(&wanted));
    let outcome = sync::spawn("unsnag-pinning".into(), 2 << 20, pin)
        .and_then(|()| trial.recv().expect("pinning does not panic"));
    outcome.map(|()| cpus.len()).map_err(|error| BuildError::Pinning { cause: error.to_string() })
}

fn check(setting: &'static str, value: usize, min: usize, max: usize) -> Result<(), BuildError> {
    let fits = (min..=max).contains(&value);
    if fits { Ok(()) } else { Err(BuildError::OutOfRange { setting, value, min, max }) }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PoolBuilder");
        fields.field("name", &self.settings.name).field("threads", &self.threads);
        fields.finish_non_exhaustive()
    }
}
