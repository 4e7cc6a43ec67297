//! The pool that a workload runs on, and how to tell that it has stalled.

use std::sync::{Arc, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use unsnag::{Pool, PoolBuilder};
use unsnag_backend::{Device, DeviceBuilder};

use crate::classic::Classic;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Threads to compute on [default: what `info` shows, from the environment or the CPUs]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The pool to run on
    #[arg(long, value_enum, default_value = "unsnag")]
    pool: Kind,
    /// Report a stall and give up after this long without progress
    #[arg(long, value_name = "SECONDS", default_value_t = 10.0)]
    stall_after: f64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Unsnag,
    /// A model of the design that hung: ops are tasks, and each blocks on a barrier
    Classic,
}

pub struct Threads {
    pub pool: Arc<Pool>,
    classic: Option<Classic>,
    stall_time: Duration,
    our_stall: Arc<OnceLock<String>>,
    deadlocked_since: Option<Instant>,
}

pub fn seconds(flag: &str, seconds: f64) -> anyhow::Result<Duration> {
    let duration = Duration::try_from_secs_f64(seconds).ok().filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| anyhow!("{flag} must be a positive number of seconds, not {seconds}"))
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<JoinHandle<T>> {
    Builder::new().name(name.into()).spawn(work).context("cannot start a thread")
}

impl Threads {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let stall_time = seconds("--stall-after", options.stall_after)?;
        let our_stall = Arc::new(OnceLock::new());
        let noted = Arc::clone(&our_stall);
        let builder = Pool::builder().stall_time(stall_time);
        let builder = builder.on_stall(move |report| _ = noted.set(report.to_string()));
        // It starts no thread until it is used, and checks the count for both kinds.
        let pool =
            Arc::new(options.threads.into_iter().fold(builder, PoolBuilder::threads).build()?);
        let classic = matches!(options.pool, Kind::Classic).then(|| Classic::new(pool.threads()));
        let classic = classic.transpose().context("cannot start the classic pool's threads")?;
        Ok(Self { pool, classic, stall_time, our_stall, deadlocked_since: None })
    }

    pub fn device(&self) -> DeviceBuilder {
        match &self.classic {
            Some(classic) => Device::builder().executor(classic.clone()),
            None => Device::builder().executor(Arc::clone(&self.pool)),
        }
    }

    /// Fails with the pool's report once it has stood still for the stall time.
    pub fn check_progress(&mut self) -> anyhow::Result<()> {
        let deadlock = self.classic.as_ref().and_then(Classic::deadlock);
        self.deadlocked_since =
            deadlock.as_ref().and(self.deadlocked_since.or_else(|| Some(Instant::now())));
        let lasted = self.deadlocked_since.is_some_and(|since| since.elapsed() >= self.stall_time);
        match deadlock.as_ref().filter(|_| lasted).or(self.our_stall.get()) {
            Some(report) => Err(anyhow!("no progress for {:?}: {report}", self.stall_time)),
            None => Ok(()),
        }
    }
}
