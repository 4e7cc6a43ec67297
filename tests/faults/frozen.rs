//! Freezes one thread at each of its steps in turn, and checks that the others go on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::do_everything;
use crate::fault::{Freeze, Step};
use crate::shipped::{Pool, PoolBuilder};
use unsnag_testkit::{deadline, eventually};

/// Tries later and later steps, until `trial` says that the thread ended without freezing.
fn at_every_step(only: Option<Step>, at_least: usize, trial: impl Fn(&Arc<Freeze>) -> bool + Sync) {
    // Trials mostly sleep, waiting for the monitor.
    const SIDE_BY_SIDE: usize = 8;
    let (next, frozen) = (AtomicUsize::new(0), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..SIDE_BY_SIDE {
            scope.spawn(|| {
                while trial(&Freeze::after(next.fetch_add(1, SeqCst), only)) {
                    frozen.fetch_add(1, SeqCst);
                }
            });
        }
    });
    let frozen = frozen.into_inner();
    assert!(frozen >= at_least, "only {frozen} steps were tried");
}

/// A worker that still searches needs no waking, which leaves a publisher fewer steps to freeze at.
fn let_workers_sleep(pool: &Pool) {
    eventually(|| {
        let report = pool.report();
        report.queued_jobs() == 0 && report.idle_workers() == report.workers()
    });
}

/// Freezes an outside thread in `call`, on a pool with no workers yet and on one with sleepers.
fn freeze_caller(call: fn(&Pool)) {
    for warm in [false, true] {
        at_every_step(None, 10, |freeze| {
            let pool = &Pool::builder().threads(2).build().unwrap();
            if warm {
                pool.team(3, |_| ()).unwrap();
                let_workers_sleep(pool);
            }
            thread::scope(|scope| {
                let victim = scope.spawn(|| (freeze.apply_to_this_thread(), call(pool)));
                eventually(|| freeze.is_frozen() || victim.is_finished());
                deadline(|| pool.report(), || do_everything(pool));
                freeze.thaw();
            });
            freeze.is_frozen()
        });
    }
}

#[test]
fn publisher_frozen_in_spawn_holds_up_nobody() {
    freeze_caller(|pool| drop(pool.spawn(|| ())));
}

#[test]
fn caller_frozen_in_join_holds_up_nobody() {
    freeze_caller(|pool| _ = pool.join(|| (), || ()));
}

#[test]
fn caller_frozen_in_a_loop_holds_up_nobody() {
    freeze_caller(|pool| pool.for_each(0..4, |_| ()));
}

#[test]
fn publisher_frozen_in_a_scope_does_not_hold_up_its_other_tasks() {
    at_every_step(None, 10, |freeze| {
        let (pool, ran) = (Pool::builder().threads(2).build().unwrap(), AtomicUsize::new(0));
        pool.scope(|tasks| {
            tasks.spawn(|_| ());
            let_workers_sleep(&pool);
            thread::scope(|scope| {
                let victim = scope.spawn(|| (freeze.apply_to_this_thread(), tasks.spawn(|_| ())));
                eventually(|| freeze.is_frozen() || victim.is_finished());
                (0..10).for_each(|_| tasks.spawn(|_| _ = ran.fetch_add(1, SeqCst)));
                deadline(|| pool.report(), || eventually(|| ran.load(SeqCst) == 10));
                freeze.thaw();
            });
        });
        freeze.is_frozen()
    });
}

/// A pool whose first worker has the fault, and a flag for when that worker is about to exit.
fn with_frozen_worker(builder: PoolBuilder, freeze: &Arc<Freeze>) -> (Pool, Arc<AtomicBool>) {
    let (unused, exits) = (Mutex::new(Some(Arc::clone(freeze))), Arc::new(AtomicBool::new(false)));
    let exited = Arc::clone(&exits);
    let builder = builder
        .idle_time(Duration::from_millis(5))
        .on_start(move |index| {
            let freeze = if index == 0 { unused.lock().unwrap().take() } else { None };
            freeze.inspect(|freeze| freeze.apply_to_this_thread());
        })
        .on_exit(move |index| _ = exited.fetch_or(index == 0, SeqCst));
    (builder.build().unwrap(), exits)
}

#[test]
fn worker_frozen_as_it_steals_wakes_or_goes_to_sleep_holds_at_most_one_task() {
    for threads in [1, 3] {
        at_every_step(None, 30, |freeze| {
            let (pool, exits) = with_frozen_worker(Pool::builder().threads(threads), freeze);
            let tasks = [(); 3].map(|()| pool.spawn(|| ()));
            eventually(|| freeze.is_frozen() || exits.load(SeqCst));
            let frozen = freeze.is_frozen();
            let others_go_on = || {
                eventually(|| tasks.iter().filter(|task| !task.is_finished()).count() <= 1);
                do_everything(&pool);
            };
            if frozen {
                deadline(|| pool.report(), others_go_on);
            }
            freeze.thaw();
            frozen
        });
    }
}

#[test]
fn helper_frozen_as_it_steals_or_publishes_does_not_hold_up_a_loop() {
    at_every_step(Some(Step::Deque), 5, |freeze| {
        let (pool, exits) = with_frozen_worker(Pool::builder().threads(2), freeze);
        // The caller's items last until the worker has come, however late that is.
        let (caller, is_helped) = (thread::current().id(), AtomicBool::new(false));
        let nap = |_| {
            is_helped.fetch_or(thread::current().id() != caller, SeqCst);
            eventually(|| is_helped.load(SeqCst) || freeze.is_frozen());
            thread::sleep(Duration::from_millis(1));
        };
        deadline(|| pool.report(), || pool.for_each(0..20, nap));
        eventually(|| freeze.is_frozen() || exits.load(SeqCst));
        freeze.thaw();
        freeze.is_frozen()
    });
}

/// The picture in the TensorFlow report, where the stalled waker held work that all others needed.
#[test]
fn worker_frozen_in_the_wake_call_holds_nothing() {
    let mut frozen = 0;
    for wakes in (0..3).cycle().take(30) {
        let freeze = Freeze::after(wakes, Some(Step::Wake));
        let (pool, _) = with_frozen_worker(Pool::builder().threads(32), &freeze);
        let nap = || thread::sleep(Duration::from_micros(200));
        deadline(
            || pool.report(),
            || {
                pool.for_each(0..64, |_| nap());
                pool.scope(|scope| (0..64).for_each(|_| scope.spawn(|_| nap())));
            },
        );
        frozen += usize::from(freeze.is_frozen());
        freeze.thaw();
    }
    assert!(frozen > 0, "the worker never woke another");
}
