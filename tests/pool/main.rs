//! The pool's promises, on real threads.

mod awaiting;
mod barriers;
mod failure;
mod healing;
mod isolation;
mod lifecycle;
#[cfg(target_os = "linux")]
mod pinning;
mod spares;
mod stalls;
mod work;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use unsnag::{Pool, PoolBuilder};
use unsnag_testkit::{deadline, eventually};

/// Runs `test` under a deadline on pools from one thread to far more than the cores.
fn on_pools(test: impl Fn(&Pool)) {
    for threads in [1, 2, 3, 8, 48] {
        on(Pool::builder().threads(threads), &test);
    }
}

fn on<R>(builder: PoolBuilder, test: impl FnOnce(&Pool) -> R) -> R {
    let pool = builder.build().unwrap();
    let result = deadline(|| pool.report(), || test(&pool));
    deadline(|| "in the pool's drop", || drop(pool));
    result
}

#[derive(Default)]
struct Count(AtomicUsize);

impl Count {
    fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Keeps a core busy, so that the thread is never taken to be blocked.
fn compute_for(micros: u64) {
    let start = std::time::Instant::now();
    while start.elapsed().as_micros() < micros.into() {}
}
