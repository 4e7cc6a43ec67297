//! Ten million random, nested operations on the shipped pool, with no time-outs and no monitor, so
//! that a wake-up which the protocol misses is a hang.

#[allow(dead_code, unused_imports)]
#[path = "../src/pool/lib.rs"]
mod shipped;

mod sync {
    pub use crate::shipped::sync::*;

    pub const SAFETY_NETS: bool = false;

    /// Hardly any spinning, so that threads sleep and wake far more often than in real use.
    pub fn spin_until(_: std::time::Duration, mut ready: impl FnMut() -> bool) -> bool {
        ready()
    }
}

use std::panic::{catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::SmallRng};
// The pool's `crate::` paths resolve through this, except that our own `sync` shadows its `sync`.
use shipped::*;

/// Small enough that the operations blocked at once stay below the cap on spares.
const OPERATIONS_PER_PROGRAM: usize = 100;

/// Runs a random tree of exactly `size` operations, and returns how many ran.
fn program(seed: u64, size: usize) -> usize {
    let Some(rest) = size.checked_sub(1) else { return 0 };
    let mut random = SmallRng::seed_from_u64(seed);
    let split = random.random_range(0..=rest);
    let parts = [(random.random(), split), (random.random(), rest - split)];
    let part = move |i: usize| program(parts[i].0, parts[i].1);
    let ran = AtomicUsize::new(1);
    let run = |i| _ = ran.fetch_add(part(i), Relaxed);

    match random.random_range(0..200) {
        0..60 => drop(shipped::join(|| run(0), || run(1))),
        60..110 => shipped::for_each(0..random.random_range(2..20), |i| {
            if i < 2 {
                run(i)
            }
        }),
        110..160 => {
            shipped::scope(|scope| scope.spawn(|scope| (scope.spawn(|_| run(1)), run(0)).1))
        }
        160..190 => {
            let task = shipped::spawn(move || part(0));
            run(1);
            ran.fetch_add(task.join(), Relaxed);
        }
        190..193 => shipped::blocking(|| (0..2).for_each(run)),
        193..195 => {
            let barrier = Barrier::new(2);
            shipped::join(
                || (run(0), barrier.wait().unwrap()),
                || (barrier.wait().unwrap(), run(1)),
            );
        }
        195..197 => {
            // Never joined, so only a worker can run it.
            let done = Arc::new((Latch::new(1), AtomicUsize::new(0)));
            let theirs = Arc::clone(&done);
            shipped::spawn(move || (theirs.1.store(part(0), Relaxed), theirs.0.count_down()));
            run(1);
            done.0.wait().unwrap();
            ran.fetch_add(done.1.load(Relaxed), Relaxed);
        }
        197 => {
            drop(shipped::team(2, |member| (run(member.index()), member.wait().unwrap())).unwrap())
        }
        198 => {
            let token = CancelToken::new();
            let wait = || shipped::with_cancel(&token, || Latch::new(1).wait());
            assert_eq!(
                shipped::join(wait, || (run(0), token.cancel())).0,
                Err(WaitError::Cancelled)
            );
            run(1);
        }
        _ => {
            let fails = || shipped::join(|| Latch::new(1).wait(), || resume_unwind(Box::new(())));
            assert!(catch_unwind(fails).is_err());
            (0..2).for_each(run);
        }
    }
    ran.into_inner()
}

#[test]
fn ten_million_random_operations_end() {
    // Threads, callers, idle time and programs. Any other idle time would be a time-out.
    let setups = [
        (1, 1, Duration::MAX, 15_000),
        (2, 1, Duration::MAX, 25_000),
        (2, 3, Duration::MAX, 20_000),
        (5, 2, Duration::MAX, 25_000),
        (32, 2, Duration::MAX, 14_000),
        (3, 2, Duration::ZERO, 1_000),
    ];
    let next_seed = AtomicUsize::new(0);
    for (threads, callers, idle_time, programs) in setups {
        let pool = Pool::builder().threads(threads).idle_time(idle_time).build().unwrap();
        let last_seed = next_seed.load(Relaxed) + programs;
        let call = || {
            let claim = |seed| (seed < last_seed).then_some(seed + 1);
            while let Ok(seed) = next_seed.fetch_update(Relaxed, Relaxed, claim) {
                let ran = pool.install(|| program(seed as u64, OPERATIONS_PER_PROGRAM));
                assert_eq!(ran, OPERATIONS_PER_PROGRAM, "seed {seed}");
            }
        };
        let report = || format!("near seed {next_seed:?}\n{}", pool.report());
        unsnag_testkit::deadline(report, || {
            std::thread::scope(|scope| (0..callers).for_each(|_| drop(scope.spawn(call))));
        });
    }
    assert_eq!(next_seed.into_inner() * OPERATIONS_PER_PROGRAM, 10_000_000);
}
