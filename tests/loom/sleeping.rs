//! Workers that go to sleep or exit, against work that arrives.

use std::sync::Arc;
use std::time::Duration;

use crate::harness::{Countdown, Data, finish, model, pool, unexplored};
use crate::shipped::{Latch, Pool};

fn run_one(pool: &Pool) {
    let done = Countdown::new(1);
    done.notify_from(pool);
    done.wait();
}

#[test]
fn sleep_races_with_publish() {
    model(|| {
        let pool = pool(1, 0);
        run_one(&pool);
        run_one(&pool);
    });
}

#[test]
fn idle_exit_races_with_publish() {
    model(|| {
        let builder = Pool::builder().threads(1).max_spares(0);
        let pool = builder.idle_time(Duration::ZERO).build().unwrap();
        run_one(&pool);
        run_one(&pool);
    });
}

/// Two tasks that end only if each gets a worker, and count down when they have.
fn tasks_that_meet(done: &Countdown) -> [impl FnOnce() + Send + use<>; 2] {
    // The lock is std's, so that it orders nothing in the model.
    let first = Arc::new(std::sync::Mutex::new(None::<Countdown>));
    [(); 2].map(|()| {
        let (first, done) = (Arc::clone(&first), done.clone());
        move || {
            let mine = Countdown::new(1);
            let earlier = first.lock().unwrap().replace(mine.clone());
            earlier.map_or_else(|| mine.wait(), |earlier| earlier.notify());
            done.notify();
        }
    })
}

fn pool_with_two_sleepers() -> Pool {
    unexplored(|| {
        let (pool, done) = (pool(2, 0), Countdown::new(2));
        drop(tasks_that_meet(&done).map(|task| pool.spawn(task)));
        done.wait();
        while pool.report().idle_workers() < 2 {
            loom::thread::yield_now();
        }
        pool
    })
}

/// The second job finds a searcher on its way and wakes nobody, so that searcher must.
#[test]
fn searcher_wakes_the_next_worker() {
    model(|| {
        let (pool, done) = (pool_with_two_sleepers(), Countdown::new(2));
        drop(tasks_that_meet(&done).map(|task| pool.spawn(task)));
        done.wait();
        finish(pool);
    });
}

#[test]
fn two_sleepers_and_two_publishers_lose_no_wake_up() {
    model(|| {
        let (pool, done) = (Arc::new(pool_with_two_sleepers()), Countdown::new(2));
        let ([ours, theirs], their_pool) = (tasks_that_meet(&done), Arc::clone(&pool));
        loom::thread::spawn(move || drop(their_pool.spawn(theirs)));
        pool.spawn(ours);
        done.wait();
        finish(pool);
    });
}

#[test]
fn caller_that_leaves_hands_its_place_to_a_worker() {
    model(|| {
        let pool = pool(1, 0);
        let done = Countdown::new(1);
        pool.install(|| done.notify_from(&pool));
        done.wait();
    });
}

#[test]
fn shutdown_runs_what_is_queued_and_ends_every_worker() {
    model(|| {
        let pool = pool(2, 0);
        let data = Arc::new(Data::default());
        let task_data = Arc::clone(&data);
        pool.spawn(move || crate::shipped::spawn(move || task_data.add(1)));
        drop(pool);
        assert_eq!(data.get(), 1);
    });
}

#[test]
fn task_drops_its_own_pool() {
    model(|| {
        let pool = Arc::new(pool(1, 0));
        let (kept, done) = (Arc::clone(&pool), Arc::new(Latch::new(1)));
        let task_done = Arc::clone(&done);
        pool.spawn(move || {
            drop(kept);
            task_done.count_down();
        });
        drop(pool);
        done.wait().unwrap();
    });
}

#[test]
fn exit_hook_that_joins_starts_no_endless_line_of_workers() {
    model(|| {
        let builder = Pool::builder().threads(2).max_spares(0);
        let pool = builder.on_exit(|_| _ = crate::shipped::join(|| (), || ())).build().unwrap();
        let done = Countdown::new(1);
        done.notify_from(&pool);
        done.wait();
        drop(pool);
    });
}

#[test]
fn drop_waits_until_an_exiting_worker_is_wholly_gone() {
    model(|| {
        let pool = pool(1, 0);
        let (data, ran) = (std::sync::Arc::new(crate::harness::Data::default()), Countdown::new(1));
        let (theirs, done) = (std::sync::Arc::clone(&data), ran.clone());
        pool.spawn(move || {
            crate::sync::at_exit(move || theirs.add(1));
            done.notify();
        });
        ran.wait();
        drop(pool);
        assert_eq!(data.get(), 1);
    });
}
