//! Waits that give their place away, and the classic wait that does not.

use std::sync::Arc;

use crate::harness::{Countdown, Data, model, pool};
use crate::shipped::{self, Barrier, Latch};

#[test]
fn barrier_wait_inside_every_worker() {
    model(|| {
        let pool = pool(1, 1);
        let (barrier, done) = (Arc::new(Barrier::new(2)), Countdown::new(2));
        for _ in 0..2 {
            let (barrier, done) = (Arc::clone(&barrier), done.clone());
            pool.spawn(move || {
                barrier.wait().unwrap();
                done.notify();
            });
        }
        done.wait();
    });
}

/// An op that queues its tile and waits for it, on every worker of a pool.
fn contraction_in_every_worker(contraction: fn()) {
    model(move || {
        let pool = pool(1, 1);
        let done = Countdown::new(1);
        let op_done = done.clone();
        pool.spawn(move || {
            contraction();
            op_done.notify();
        });
        done.wait();
    });
}

#[test]
fn contraction_ends_when_its_wait_hands_over() {
    contraction_in_every_worker(|| {
        let tiles = Arc::new(Latch::new(1));
        let tile = Arc::clone(&tiles);
        shipped::spawn(move || tile.count_down());
        tiles.wait().unwrap();
    });
}

/// Loom aborts the process when threads deadlock, so this one runs in a child.
#[test]
fn loom_finds_the_deadlock_under_the_classic_rule() {
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "contraction_under_the_classic_rule"])
        .output()
        .unwrap();
    assert!(!child.status.success());
    assert!(String::from_utf8_lossy(&child.stderr).contains("deadlock; threads"));
}

#[test]
#[ignore = "deadlocks on purpose; run by the test above"]
fn contraction_under_the_classic_rule() {
    contraction_in_every_worker(|| {
        let tiles = Countdown::new(1);
        let tile = tiles.clone();
        shipped::spawn(move || tile.notify());
        tiles.wait();
    });
}

#[test]
fn blocking_hands_over_to_a_spare_which_then_retires() {
    model(|| {
        let pool = pool(1, 0);
        let sent = Countdown::new(1);
        pool.join(|| shipped::blocking(|| sent.wait()), || sent.notify());
        // The spare has given the place back, or no worker could be had for this.
        let later = Countdown::new(1);
        later.notify_from(&pool);
        later.wait();
    });
}

#[test]
fn last_spare_goes_to_a_deque_that_has_had_no_worker() {
    model(|| {
        let open = Arc::new(Latch::new(1));
        pool(1, 1).scope(|scope| {
            for open in [(); 2].map(|()| Arc::clone(&open)) {
                shipped::spawn(move || open.wait().unwrap());
            }
            scope.spawn(|_| open.count_down());
            open.wait().unwrap();
        });
    });
}

#[test]
fn barrier_orders_what_came_before_it() {
    model(|| {
        let shared = Arc::new((Barrier::new(2), Data::default()));
        let other = Arc::clone(&shared);
        loom::thread::spawn(move || {
            other.1.add(1);
            other.0.wait().unwrap();
            other.0.wait().unwrap();
            assert_eq!(other.1.get(), 2);
        });
        shared.0.wait().unwrap();
        shared.1.add(1);
        shared.0.wait().unwrap();
    });
}

#[test]
fn team_meets_on_a_pool_of_one() {
    model(|| {
        let met = pool(1, 1).team(2, |member| member.wait());
        assert_eq!(met, Ok(vec![Ok(()); 2]));
    });
}

#[test]
fn loop_item_that_waits_is_stood_in_for() {
    model(|| {
        let opened = Latch::new(1);
        pool(1, 0).for_each(0..2, |item| match item {
            0 => opened.wait().unwrap(),
            _ => opened.count_down(),
        });
    });
}

#[test]
fn stand_in_that_comes_late_loses_no_item() {
    model(|| {
        let items: [Data; 3] = Default::default();
        pool(1, 0).for_each(0..3, |item| shipped::blocking(|| items[item].add(1)));
        assert!(items.iter().all(|item| item.get() == 1));
    });
}
