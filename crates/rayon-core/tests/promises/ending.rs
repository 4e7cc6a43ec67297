//! Programs that end on rayon because its waiters run any job. Ours must widen for them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};

use rayon::ThreadPool;
use rayon::prelude::*;
use unsnag_testkit::eventually;

use crate::{deadline, in_own_process, on_each_size, pool};

/// With this, only the first step of widening can come before the deadline.
const NO_STALLS: [(&str, &str); 1] = [("UNSNAG_STALL_TIME", "1000")];
const QUICK_STALLS: [(&str, &str); 1] = [("UNSNAG_STALL_TIME", "0.2")];

fn on_four_threads(body: impl Fn() + Sync) {
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(&body))));
}

/// Runs `body` on one worker of two, while the other waits for it.
fn as_stolen_half(pool: &ThreadPool, body: impl FnOnce() + Send) {
    let is_stolen = AtomicBool::new(false);
    pool.join(|| eventually(|| is_stolen.load(SeqCst)), || (is_stolen.store(true, SeqCst), body()));
}

#[test]
fn waiter_runs_what_its_call_spawned_and_waits_for() {
    let printed = in_own_process(&NO_STALLS, || {
        let (two, one) = (pool(2), pool(1));
        let ask = |pool: &ThreadPool| {
            let (sender, receiver) = mpsc::channel();
            pool.spawn(move || sender.send(7).unwrap());
            assert_eq!(receiver.recv(), Ok(7));
        };
        as_stolen_half(&two, || ask(&two));
        one.install(|| two.install(|| ask(&one)));
    });
    assert_eq!(printed, "");
}

#[test]
fn waiter_runs_a_task_that_its_call_spawned_into_an_outer_scope() {
    in_own_process(&NO_STALLS, || {
        let (pool, (sender, receiver)) = (pool(2), mpsc::channel());
        pool.scope(|scope| {
            as_stolen_half(&pool, move || {
                scope.spawn(move |_| sender.send(7).unwrap());
                assert_eq!(receiver.recv(), Ok(7));
            })
        });
    });
}

/// With every worker in such a call, none is left to wait.
#[test]
fn what_a_part_has_spawned_runs_before_the_next_part() {
    on_each_size(|pool| {
        pool.broadcast(|_| {
            let (sender, receiver) = mpsc::channel();
            let produce = move || rayon::spawn(move || sender.send(7).unwrap());
            assert_eq!(rayon::join(produce, move || receiver.recv()).1, Ok(7));

            let (sender, receiver) = mpsc::channel();
            rayon::scope(|scope| {
                scope.spawn(move |_| assert_eq!(receiver.recv(), Ok(7)));
                rayon::spawn(move || sender.send(7).unwrap());
            });
        });
    });
}

#[test]
fn half_stays_open_to_thieves_while_a_spawned_task_waits_for_it() {
    let pool = pool(2);
    for _ in 0..100 {
        let (sender, receiver) = mpsc::sync_channel(0);
        let produce = move || rayon::spawn(move || sender.send(7).unwrap());
        assert_eq!(deadline(|| pool.join(produce, move || receiver.recv())).1, Ok(7));
    }
}

/// A step that blocks, and the one that it waits for.
fn signal() -> (impl FnOnce() + Send, impl FnOnce() + Send) {
    let (sender, receiver) = mpsc::channel();
    (move || receiver.recv().unwrap(), move || sender.send(()).unwrap())
}

#[test]
fn loop_may_consume_what_an_earlier_task_produces() {
    let consume = || {
        let (sender, receiver) = mpsc::sync_channel(0);
        rayon::spawn(move || (0..10).for_each(|item| sender.send(item).unwrap()));
        assert_eq!(receiver.into_iter().par_bridge().sum::<u32>(), 45);
    };
    in_own_process(&NO_STALLS, || {
        for pool in [2, 3, 5].map(pool) {
            for _ in 0..300 {
                pool.install(|| (rayon::join(|| (), || ()), consume()));
                as_stolen_half(&pool, consume);
            }
        }
    });
}

/// Each job waits for the one before it, and the worker that queued them for the last.
#[test]
fn thief_takes_a_workers_jobs_oldest_first() {
    fn queue<'a>(scope: &rayon::Scope<'a>, kinds: u32, left: u32, wait: Box<dyn FnOnce() + Send>) {
        let Some(left) = left.checked_sub(1) else { return wait() };
        let (next, send) = signal();
        let (job, rest) = (|| (wait(), send()).1, || queue(scope, kinds / 4, left, Box::new(next)));
        match kinds % 4 {
            0 => rayon::spawn(job),
            1 => rayon::spawn_fifo(job),
            2 => scope.spawn(|_| job()),
            _ => return rayon::join(rest, job).0,
        }
        rest();
    }
    let pool = pool(2);
    for kinds in 0..4u32.pow(5) {
        deadline(|| pool.scope(|scope| queue(scope, kinds, 5, Box::new(|| ()))));
    }
}

#[test]
fn yield_runs_the_newest_job() {
    let (pool, [a, b, c, d]) = (pool(1), [(); 4].map(|()| signal()));
    deadline(|| {
        pool.join(|| rayon::join(rayon::yield_now, a.1), a.0);
        pool.scope(|scope| (scope.spawn(|_| b.0()), rayon::join(rayon::yield_local, b.1)));
        pool.join(|| (rayon::spawn(c.1), rayon::yield_now()), c.0);
        // The inner `join` is over once it has yielded, and leaves the task for later.
        let inner = || rayon::join(|| (rayon::yield_now(), rayon::spawn(d.0)), || ());
        pool.join(|| (inner(), d.1()), || ());
    });
}

#[test]
fn fully_widened_waiter_runs_its_newest_job() {
    in_own_process(&QUICK_STALLS, || {
        let (first, second, [a, b]) = (pool(1), pool(1), [(); 2].map(|()| signal()));
        first.join(|| rayon::join(|| second.install(a.0), || (a.1(), b.1())), b.0);
    });
}

#[test]
fn fifo_task_keeps_the_rank_of_the_one_that_ran_in_its_stead() {
    let pool = pool(2);
    for _ in 0..100 {
        let [busy, free, produced, consumed] = [(); 4].map(|()| signal());
        pool.spawn(move || (busy.1(), free.0()).1);
        busy.0();
        let steps = || {
            rayon::spawn_fifo(|| ());
            rayon::join(|| rayon::spawn_fifo(produced.1), || ());
            rayon::join(|| (free.1(), consumed.0()), || (produced.0(), consumed.1()));
        };
        deadline(|| pool.install(steps));
    }
}

#[test]
fn call_from_outside_starts_after_earlier_tasks() {
    let pool = pool(1);
    let ask = |round: usize| {
        let (sender, receiver) = mpsc::channel();
        pool.spawn(move || sender.send(7).unwrap());
        let receive = move || assert_eq!(receiver.recv(), Ok(7));
        match round % 2 {
            0 => pool.install(receive),
            _ => pool.in_place_scope(|scope| scope.spawn(move |_| receive())),
        }
    };
    deadline(|| on_four_threads(|| (0..2000).for_each(ask)));
}

#[test]
fn call_back_starts_after_earlier_tasks() {
    let (first, second) = (pool(1), pool(1));
    let ask = || {
        let (sender, receiver) = mpsc::channel();
        first.spawn(move || sender.send(7).unwrap());
        assert_eq!(first.install(move || receiver.recv()), Ok(7));
    };
    deadline(|| (0..2000).for_each(|_| first.install(|| second.install(ask))));
}

#[test]
fn broadcast_starts_after_the_tasks_of_its_callers_scope() {
    on_each_size(|pool| {
        let is_set = AtomicBool::new(false);
        pool.scope(|scope| {
            scope.spawn(|_| is_set.store(true, SeqCst));
            rayon::broadcast(|_| eventually(|| is_set.load(SeqCst)));
        });
    });
}

#[test]
fn parts_of_racing_broadcasts_can_meet() {
    on_each_size(|pool| {
        on_four_threads(|| {
            let all = Barrier::new(pool.current_num_threads());
            (0..200).for_each(|_| drop(pool.broadcast(|_| all.wait())));
        });
    });
}

#[test]
fn task_that_polls_between_parallel_calls_for_one_that_it_spawned_ends() {
    in_own_process(&QUICK_STALLS, || {
        for pause in [Duration::ZERO, Duration::from_millis(5)] {
            let (pool, is_set) = (pool(2), Arc::new(AtomicBool::new(false)));
            let set = Arc::clone(&is_set);
            as_stolen_half(&pool, || {
                rayon::spawn(move || set.store(true, SeqCst));
                while !is_set.load(SeqCst) {
                    let start = Instant::now();
                    rayon::join(|| while start.elapsed() < pause {}, || ());
                }
            });
        }
    });
}

/// The broadcast back needs workers that wait for unrelated calls, so they must widen fully.
#[test]
fn calls_back_and_broadcasts_from_items_end() {
    let check = |first: &ThreadPool| {
        let second = pool(1);
        let item = |_| {
            let workers = second.install(|| first.broadcast(|_| 1).len());
            workers + rayon::broadcast(|_| 1).len()
        };
        let sum = first.install(|| (0..16).into_par_iter().map(item).sum::<usize>());
        assert_eq!(sum, 32 * first.current_num_threads());
    };
    in_own_process(&QUICK_STALLS, || on_each_size(check));
}

#[test]
fn waiter_runs_an_unrelated_task_after_a_report() {
    let printed = in_own_process(&QUICK_STALLS, || {
        let (first, second, (sender, receiver)) = (pool(1), pool(1), mpsc::channel());
        first.install(|| {
            rayon::spawn(move || sender.send(7).unwrap());
            assert_eq!(second.install(move || receiver.recv()), Ok(7));
        });
    });
    assert!(printed.contains("waits in install at tests/promises/ending.rs"), "{printed}");
}

#[test]
fn pools_that_call_each_other_at_once_end() {
    let printed = in_own_process(&QUICK_STALLS, || {
        let (pools, both_in) = ([1, 1].map(pool), Barrier::new(2));
        let call =
            |from: usize| pools[from].install(|| (both_in.wait(), pools[1 - from].install(|| ())));
        std::thread::scope(|scope| (0..2).for_each(|from| drop(scope.spawn(move || call(from)))));
    });
    assert!(printed.contains("work has stalled"), "{printed}");
}

#[test]
fn task_that_spins_for_an_unrelated_one_ends() {
    in_own_process(&QUICK_STALLS, || {
        let (first, second, is_set) = (pool(1), pool(1), Arc::new(AtomicBool::new(false)));
        let set = Arc::clone(&is_set);
        first.install(|| {
            rayon::spawn(move || set.store(true, SeqCst));
            second.install(|| {
                while !is_set.load(SeqCst) {
                    std::hint::spin_loop();
                }
            });
        });
    });
}

#[test]
fn stall_is_reported_with_who_waits_for_what() {
    let printed = in_own_process(&QUICK_STALLS, || {
        as_stolen_half(&pool(2), || std::thread::sleep(Duration::from_secs(3)));
    });
    assert!(printed.contains("is blocked on something that the pool does not know"), "{printed}");
    assert!(printed.contains("waits in join at tests/promises/ending.rs"), "{printed}");
    assert_eq!(printed.matches("work has stalled").count(), 1, "{printed}");
}
