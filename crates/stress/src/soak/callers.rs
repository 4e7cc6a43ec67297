//! The threads that run trials, and the watchdog that looks for a stalled one.
//!
//! They share nothing that sleeps on one of std's locks, which would hang when a wake-up is lost.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use unsnag::Pool;
use unsnag_testkit::Dice;
use unsnag_testkit::trials::{conv, einsum, graph, product, program};

use super::shared_model::{Model, Plans};
use crate::interrupt;
use crate::threads::spawn;

const CALLERS: usize = 6;
/// The threads of the pools that callers share.
const POOLS: [usize; 4] = [1, 2, 5, 32];
/// A pool is replaced, while others may be using it, before one in so many trials.
const TRIALS_PER_POOL: u64 = 200;
const BYTES_PER_TRIAL: usize = 1024;

type Trial = fn(&mut Dice<'_>);

/// `None` stands for the trial of the shared model, which needs the caller's own plans.
const TRIALS: [Option<Trial>; 8] = [
    Some(product::matmul),
    Some(product::contraction),
    Some(einsum::einsum),
    Some(conv::convolution),
    Some(graph::graph),
    Some(program::program),
    Some(program::program),
    None,
];

struct Common {
    first_seed: u64,
    begun: AtomicU64,
    passed: AtomicU64,
    should_pause: AtomicBool,
    should_stop: AtomicBool,
    pools: [Mutex<Arc<Pool>>; POOLS.len()],
}

/// The seed that a caller is at, and its pool, unless it is paused. The reference is weak, so that
/// the caller drops the pool and a hang in that drop counts as a stall of the trial.
type Progress = Mutex<Option<(u64, Weak<Pool>)>>;

struct Caller {
    thread: JoinHandle<anyhow::Result<()>>,
    progress: Arc<Progress>,
    /// A seed, and how long it has been watched. Time while the process is stopped does not count.
    seen: (Option<u64>, Duration),
}

pub struct Callers {
    common: Arc<Common>,
    callers: Vec<Caller>,
    stall_time: Duration,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    loop {
        match mutex.try_lock() {
            Ok(guard) => return guard,
            Err(_) => std::thread::yield_now(),
        }
    }
}

fn new_pool(threads: usize, idle_millis: u64) -> anyhow::Result<Arc<Pool>> {
    let builder = Pool::builder().threads(threads).idle_time(Duration::from_millis(idle_millis));
    // `Callers::watch` reports a stall, with its seed.
    Ok(Arc::new(builder.stall_time(Duration::MAX).build()?))
}

impl Common {
    fn call(&self, progress: &Progress, mut plans: Plans) -> anyhow::Result<()> {
        while !self.should_stop.load(Relaxed) {
            // The lock orders the flag: either `pause` sees this trial, or we see the flag.
            let mut current = lock(progress);
            if self.should_pause.load(Relaxed) {
                *current = None;
                drop(current);
                std::thread::sleep(interrupt::POLL);
                continue;
            }
            let seed = self.first_seed.wrapping_add(self.begun.fetch_add(1, Relaxed));
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), [0; BYTES_PER_TRIAL]);
            random.fill(&mut bytes);
            let (slot, trial) = (random.usize(..POOLS.len()), TRIALS[random.usize(..TRIALS.len())]);
            let mut pool = Arc::clone(&lock(&self.pools[slot]));
            *current = Some((seed, Arc::downgrade(&pool)));
            drop(current);
            if random.u64(..TRIALS_PER_POOL) == 0 {
                let next = new_pool(POOLS[slot], [0, 5, 2000][random.usize(..3)])?;
                // Another caller may have replaced ours meanwhile. The old pool is dropped after
                // the trial, with the lock free.
                pool = std::mem::replace(&mut *lock(&self.pools[slot]), next);
                *lock(progress) = Some((seed, Arc::downgrade(&pool)));
            }

            let dice = &mut Dice::new(&bytes);
            let run = || match trial {
                Some(trial) => trial(dice),
                None => plans.trial(dice),
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| pool.install(run)));
            ensure!(outcome.is_ok(), "the trial of seed {seed} failed\n{}", pool.report());
            self.passed.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

impl Callers {
    pub fn start(first_seed: u64, stall_time: Duration) -> anyhow::Result<Self> {
        let [a, b, c, d] = POOLS.map(|threads| new_pool(threads, 2000).map(Mutex::new));
        let (begun, passed, should_pause, should_stop) = Default::default();
        let pools = [a?, b?, c?, d?];
        let common =
            Arc::new(Common { first_seed, begun, passed, should_pause, should_stop, pools });
        let model = Model::new()?;
        let start = |index| {
            let (progress, plans) = (Arc::new(Progress::default()), model.plans()?);
            let (common, own) = (Arc::clone(&common), Arc::clone(&progress));
            let thread = spawn(&format!("caller-{index}"), move || common.call(&own, plans))?;
            Ok(Caller { thread, progress, seen: Default::default() })
        };
        let callers = (0..CALLERS).map(start).collect::<anyhow::Result<_>>()?;
        Ok(Self { common, callers, stall_time })
    }

    pub fn trials(&self) -> u64 {
        self.common.passed.load(Relaxed)
    }

    /// Sleeps for one poll, and fails if a trial has failed or stalled.
    pub fn watch(&mut self) -> anyhow::Result<()> {
        std::thread::sleep(interrupt::POLL);
        for ended in self.callers.extract_if(.., |caller| caller.thread.is_finished()) {
            ended.thread.join().map_err(|_| anyhow!("a caller panicked"))??;
        }
        for Caller { progress, seen, .. } in &mut self.callers {
            let Some((seed, pool)) = &*lock(progress) else { continue };
            let is_same = seen.0 == Some(*seed);
            *seen = (Some(*seed), if is_same { seen.1 + interrupt::POLL } else { Duration::ZERO });
            if seen.1 >= self.stall_time {
                // Never dropped, since that would wait for the workers.
                let pool = ManuallyDrop::new(pool.upgrade());
                let report = pool.as_ref().map(|pool| pool.report().to_string());
                let report = report.as_deref().unwrap_or("its pool is being dropped");
                bail!("the trial of seed {seed} has stalled\n{report}");
            }
        }
        Ok(())
    }

    /// Waits until no trial runs, or for ^C.
    fn pause(&mut self) -> anyhow::Result<()> {
        self.common.should_pause.store(true, Relaxed);
        let is_busy = |caller: &Caller| lock(&caller.progress).is_some();
        while self.callers.iter().any(is_busy) && !interrupt::is_interrupted() {
            self.watch()?;
        }
        Ok(())
    }

    /// Measures while no trial runs, since operands would hide a leak.
    pub fn resident_bytes(&mut self) -> anyhow::Result<u64> {
        self.pause()?;
        let bytes = super::usage::resident_bytes();
        self.common.should_pause.store(false, Relaxed);
        bytes
    }

    /// Waits for the trials that have begun, and returns how many passed in all.
    pub fn finish(mut self) -> anyhow::Result<u64> {
        self.pause()?;
        self.common.should_stop.store(true, Relaxed);
        let trials = self.trials();
        // A pool's drop waits for its workers, and this thread must stay free to watch them exit.
        spawn("cleanup", move || drop(self))?;
        Ok(trials)
    }
}
