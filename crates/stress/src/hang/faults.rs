//! The faults. Each is the same program on every pool.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use clap::ValueEnum;

use super::pools::{AnyPool, Kind};
use super::{Outcome, futex};
use crate::interrupt;

const THREADS: usize = 4;
/// Long enough for idle workers to fall asleep.
const PAUSE: Duration = Duration::from_micros(500);

static PROGRESS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Fault {
    Contractions,
    Barriers,
    LostWakes,
    StalledWaker,
    HeldLock,
    UndeclaredBlocking,
}

impl Fault {
    pub fn description(self) -> &'static str {
        match self {
            Self::Contractions => "Every worker starts a contraction",
            Self::Barriers => "A barrier in every worker, with more parties",
            Self::LostWakes => "1% of wake-ups are lost",
            Self::StalledWaker => "32 threads; a worker stalls in the wake call",
            Self::HeldLock => "A lock is held across a parallel call",
            Self::UndeclaredBlocking => "Undeclared blocking: tasks wait on channels",
        }
    }

    pub fn is_injected(self) -> bool {
        matches!(self, Self::LostWakes | Self::StalledWaker)
    }

    /// Whether it takes workers out for good, so that a pool with fixed workers need not survive it.
    pub fn needs_more_threads(self) -> bool {
        matches!(self, Self::Barriers | Self::StalledWaker | Self::UndeclaredBlocking)
    }

    fn run(self, pool: &AnyPool) {
        match self {
            Self::Contractions => {
                rounds(20, || pool.tasks(4 * THREADS, &|_| pool.for_each(16, &|_| tile(50))))
            }
            Self::Barriers => rounds(20, || {
                let wait = pool.barrier(2 * THREADS);
                pool.tasks(2 * THREADS, &|_| wait());
            }),
            Self::LostWakes => {
                futex::lose_one_wake_in(100);
                rounds(1500, || pool.for_each(8, &|_| tile(20)));
            }
            Self::StalledWaker => {
                let contraction = || pool.for_each(64, &|_| tile(50));
                rounds(20, contraction);
                futex::stall_next_wake_by_another_thread();
                rounds(200, contraction);
            }
            Self::HeldLock => rounds(20, || {
                let lock = Mutex::new(());
                pool.for_each(16, &|_| {
                    let _held = lock.lock();
                    pool.for_each(4, &|index| tile(100 * index as u64));
                });
            }),
            Self::UndeclaredBlocking => rounds(3, || {
                // Each task sends to all, and waits for a message from each.
                let channels = (0..2 * THREADS).map(|_| mpsc::channel::<()>());
                let (senders, receivers): (Vec<_>, Vec<_>) =
                    channels.map(|(sender, receiver)| (sender, Mutex::new(receiver))).unzip();
                pool.tasks(senders.len(), &|index| {
                    senders.iter().for_each(|sender| _ = sender.send(()));
                    let receiver = receivers[index].lock().expect("only this task takes it");
                    receiver.iter().take(senders.len()).for_each(drop);
                });
            }),
        }
    }
}

fn rounds(count: usize, round: impl Fn()) {
    for _ in 0..count {
        round();
        PROGRESS.fetch_add(1, Relaxed);
        thread::sleep(PAUSE);
    }
}

fn tile(microseconds: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(microseconds) {}
}

/// Runs a fault in this process, whose threads may be stuck afterwards. None after ^C.
pub(super) fn run(fault: Fault, kind: Kind, stall: Duration) -> anyhow::Result<Option<Outcome>> {
    let threads = if fault == Fault::StalledWaker { 32 } else { THREADS };
    // Never dropped, since that would wait for a worker that we have stalled for good.
    let pool: &AnyPool = Box::leak(Box::new(AnyPool::new(kind, threads)?));
    let (sender, finished) = mpsc::channel();
    thread::Builder::new().spawn(move || (fault.run(pool), sender.send(())))?;

    let (mut progress, mut since) = (0, Instant::now());
    while !interrupt::is_interrupted() {
        thread::sleep(interrupt::POLL);
        match finished.try_recv() {
            Ok(()) if fault.is_injected() && !futex::was_injected() => {
                return Ok(Some(Outcome::Untested));
            }
            Ok(()) => return Ok(Some(Outcome::Finishes)),
            Err(mpsc::TryRecvError::Disconnected) => return Ok(Some(Outcome::Crashes)),
            _ if PROGRESS.load(Relaxed) > progress => {
                (progress, since) = (PROGRESS.load(Relaxed), Instant::now())
            }
            _ if since.elapsed() >= stall => return Ok(Some(Outcome::Hangs)),
            _ => {}
        }
    }
    Ok(None)
}
