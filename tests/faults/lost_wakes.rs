//! Every wait that the pool owns ends, with every wake-up lost.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::fault::LOSES_WAKES;
use crate::shipped::fixed::{self, Config, FixedPool, On, Order};
use crate::shipped::{CancelToken, Latch, Pool, WaitError, blocking};
use unsnag_testkit::{deadline, eventually};

fn with_wakes_lost(test: impl Fn(&Pool)) {
    LOSES_WAKES.set(true);
    for threads in [1, 2, 8] {
        let pool = Pool::builder().threads(threads).build().unwrap();
        deadline(|| pool.report(), || (0..3).for_each(|_| test(&pool)));
        deadline(|| "in the pool's drop", || drop(pool));
    }
}

/// Long enough for a waiter to fall asleep.
fn linger() {
    std::thread::sleep(Duration::from_millis(10));
}

#[test]
fn idle_workers_and_barriers_recover() {
    with_wakes_lost(|pool| {
        crate::do_everything(pool);
        assert_eq!(pool.team(5, |member| member.wait()), Ok(vec![Ok(()); 5]));
    });
}

#[test]
fn waiter_whose_work_is_done_recovers() {
    with_wakes_lost(|pool| {
        let taken = AtomicBool::new(false);
        let until_taken = || eventually(|| taken.swap(false, SeqCst));
        let slow = || (taken.store(true, SeqCst), linger()).1;
        pool.join(until_taken, slow);
        pool.scope(|scope| (scope.spawn(|_| slow()), until_taken()));
        pool.for_each(0..2, |i| if i == 0 { blocking(until_taken) } else { slow() });

        let (started, has_started) = std::sync::mpsc::channel();
        let task = pool.spawn(move || (started.send(()).unwrap(), linger()));
        has_started.recv().unwrap();
        task.join();
    });
}

#[test]
fn cancellation_and_panics_still_end_waits() {
    with_wakes_lost(|pool| {
        let (token, never) = (CancelToken::new(), Latch::new(1));
        let cancelled = || pool.join(|| never.wait(), || (linger(), token.cancel())).0;
        assert_eq!(pool.with_cancel(&token, cancelled), Err(WaitError::Cancelled));
        let panic_later = || {
            linger();
            resume_unwind(Box::new(()))
        };
        let panics = || pool.join(|| never.wait(), panic_later);
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    });
}

#[test]
fn fixed_pools_recover() {
    const ANY: Order = Order::Lifo;
    LOSES_WAKES.set(true);
    for threads in [1, 2, 8] {
        let exited = Arc::new(AtomicUsize::new(0));
        let pools = [threads, 1].map(|threads| {
            let (mut config, exited) = (Config::new(threads), Arc::clone(&exited));
            config.on_exit = Some(Arc::new(move |_| _ = exited.fetch_add(1, SeqCst)));
            let (pool, workers) = FixedPool::new(config);
            workers.into_iter().for_each(|worker| worker.spawn(None).unwrap());
            pool
        });
        let [pool, other] = pools.each_ref().map(On::Pool);
        let round = |_| {
            assert_eq!(pool.broadcast(|index| (linger(), index).1), Vec::from_iter(0..threads));
            pool.scope(|scope| scope.spawn(ANY, |_| _ = fixed::join(|_| linger(), |_| linger())));
            pool.install(|| other.install(|| (linger(), pool.install(linger))));
            let (sender, receiver) = std::sync::mpsc::channel();
            let spawn = || pool.spawn(ANY, move || sender.send(7).unwrap());
            assert_eq!(pool.install(|| other.install(move || (spawn(), receiver.recv()).1)), Ok(7));
        };
        deadline(|| pools[0].report(), || (0..3).for_each(round));
        drop(pools);
        eventually(|| exited.load(SeqCst) == threads + 1);
    }
}
