//! Millions of random, nested operations on the shipped pool, with no time-outs and no monitor, so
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
use shipped::fixed::{Config, FixedPool, On, Order};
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

/// As `program`, with the calls of fixed pools that need no widening. It runs in the first pool, and may
/// call the second or the global one, whose parts may call back.
fn fixed_program(pools: &[FixedPool; 2], seed: u64, size: usize, may_cross: bool) -> usize {
    let Some(rest) = size.checked_sub(1) else { return 0 };
    let mut random = SmallRng::seed_from_u64(seed);
    let split = random.random_range(0..=rest);
    let parts = [(random.random(), split), (random.random(), rest - split)];
    let ran = AtomicUsize::new(1);
    let part = |i: usize, may_cross| fixed_program(pools, parts[i].0, parts[i].1, may_cross);
    let run = |i| _ = ran.fetch_add(part(i, may_cross), Relaxed);
    let any = if random.random() { Order::Lifo } else { Order::Fifo };

    match random.random_range(0..100) {
        0..4 if may_cross && size < 16 => {
            let call_back =
                |i| On::Pool(&pools[0]).install(|| ran.fetch_add(part(i, false), Relaxed));
            On::Pool(&pools[1]).install(|| fixed::join(|_| call_back(0), |_| call_back(1)));
        }
        0..45 => drop(fixed::join(|_| run(0), |_| run(1))),
        45..55 => {
            let next = AtomicUsize::new(0);
            let claim = || (0..2).map(|_| next.fetch_add(1, Relaxed)).take_while(|&i| i < 2);
            CurrentPool.run_kernel(1, &|| claim().for_each(run));
        }
        55..60 => shipped::for_each(0..2, |i| On::Pool(&pools[0]).install(|| run(i))),
        60..80 => On::Current.scope(|scope| (0..2).for_each(|i| scope.spawn(any, move |_| run(i)))),
        _ => On::Current.scope_in_place(|scope| {
            scope.spawn(any, |scope| (scope.spawn(any, |_| run(1)), run(0)).1)
        }),
    }
    ran.into_inner()
}

#[test]
fn a_million_random_operations_end_on_fixed_pools() {
    for (threads, callers) in [(1, 1), (2, 1), (2, 3), (5, 2), (16, 2)] {
        let pools = [threads, 2].map(|threads| {
            let (pool, workers) = FixedPool::new(Config::new(threads));
            workers.into_iter().for_each(|worker| worker.spawn(None).unwrap());
            pool
        });
        let (pool, next_seed) = (On::Pool(&pools[0]), AtomicUsize::new(0));
        let call = || {
            while let seed @ ..2_000 = next_seed.fetch_add(1, Relaxed) {
                let ran = pool
                    .install(|| fixed_program(&pools, seed as u64, OPERATIONS_PER_PROGRAM, true));
                assert_eq!(ran, OPERATIONS_PER_PROGRAM, "seed {seed}");
                if seed % 16 == 0 {
                    assert_eq!(pool.install(|| pool.broadcast(|index| index)).len(), threads);
                }
            }
        };
        let report =
            || format!("near seed {next_seed:?}\n{}\n{}", pools[0].report(), pools[1].report());
        unsnag_testkit::deadline(report, || {
            std::thread::scope(|scope| (0..callers).for_each(|_| drop(scope.spawn(call))));
        });
    }
}
