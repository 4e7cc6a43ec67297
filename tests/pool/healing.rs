//! Promise 4: undeclared blocking heals.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::time::Duration;

use unsnag::{Executor, Latch, Pool};

use crate::{compute_for, eventually, on, on_pools};

#[test]
fn std_barrier_with_more_parties_than_threads_opens() {
    on_pools(|pool| {
        let barrier = Barrier::new(pool.threads() + 20);
        let party = || _ = barrier.wait();
        pool.scope(|scope| (0..pool.threads() + 20).for_each(|_| scope.spawn(|_| party())));
        assert!(pool.report().recoveries().spares > 0);
    });
}

#[test]
fn default_cap_allows_hundreds_of_blocked_tasks() {
    on(Pool::builder().threads(4), |pool| {
        let barrier = Barrier::new(260);
        pool.scope(|scope| (0..260).for_each(|_| scope.spawn(|_| _ = barrier.wait())));
    });
}

#[test]
fn starving_call_heals_while_other_calls_keep_finishing() {
    let other_work: [fn(); 2] =
        [|| compute_for(100), || std::thread::sleep(Duration::from_millis(50))];
    for work in other_work {
        on(Pool::builder().threads(2), |pool| {
            let (barrier, is_over) = (Barrier::new(6), AtomicBool::new(false));
            std::thread::scope(|outside| {
                outside.spawn(|| {
                    while !is_over.load(SeqCst) {
                        pool.install(work);
                    }
                });
                pool.scope(|scope| (0..6).for_each(|_| scope.spawn(|_| _ = barrier.wait())));
                is_over.store(true, SeqCst);
            });
        });
    }
}

#[test]
fn blocked_task_heals_beside_one_that_loops_until_it_ends() {
    on(Pool::builder().threads(2), |pool| {
        let (done, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let is_done = Arc::clone(&done);
        pool.spawn(move || {
            while !is_done.load(SeqCst) {
                unsnag::for_each(0..1, |_| compute_for(100));
            }
        });
        let waiter = pool.spawn(move || (receiver.recv().unwrap(), done.store(true, SeqCst)).1);
        pool.spawn(move || sender.send(()));
        eventually(|| waiter.is_finished());
    });
}

#[test]
fn long_wait_with_nothing_queued_does_not_put_healing_off() {
    // Four times the wait would be past the stall time.
    let (sender, stalls) = mpsc::channel();
    let builder = Pool::builder().threads(2).stall_time(Duration::from_secs(5));
    on(builder.on_stall(move |report| drop(sender.send(report.to_string()))), |pool| {
        pool.spawn(|| {
            std::thread::sleep(Duration::from_secs(2));
            for barrier in std::iter::repeat_n(Arc::new(Barrier::new(3)), 3) {
                unsnag::spawn(move || barrier.wait());
            }
        });
    });
    assert_eq!(stalls.try_recv().ok(), None);
}

#[test]
fn parties_heal_among_tasks_that_finish() {
    on(Pool::builder().threads(2), |pool| {
        let barrier = Barrier::new(200);
        pool.scope(|scope| {
            for _ in 0..200 {
                scope.spawn(|_| _ = barrier.wait());
                scope.spawn(|_| compute_for(50));
            }
        });
    });
}

#[test]
fn one_starvation_after_another_does_not_slow_healing_down() {
    on(Pool::builder().threads(1), |pool| {
        pool.scope(|scope| {
            for _ in 0..40 {
                let (sender, receiver) = mpsc::channel();
                scope.spawn(move |_| receiver.recv().unwrap());
                scope.spawn(move |_| {
                    (std::thread::sleep(Duration::from_millis(30)), sender.send(()).unwrap()).1
                });
            }
        });
    });
}

#[test]
fn tasks_talk_over_channels_on_a_pool_of_one() {
    on(Pool::builder().threads(1), |pool| {
        let (first, mut receiver) = mpsc::sync_channel(0);
        for _ in 0..5 {
            let (sender, next) = mpsc::sync_channel(0);
            let input = std::mem::replace(&mut receiver, next);
            pool.spawn(move || input.iter().for_each(|value: u32| sender.send(value + 1).unwrap()));
        }
        let produce = move || (0..100).for_each(|value| first.send(value).unwrap());
        assert!(pool.join(move || receiver.iter().eq(5..105), produce).0);
    });
}

#[test]
fn task_that_polls_and_sleeps_counts_as_blocked() {
    on(Pool::builder().threads(1), |pool| {
        let flag = AtomicBool::new(false);
        pool.join(|| eventually(|| flag.load(SeqCst)), || flag.store(true, SeqCst));
    });
}

#[test]
fn computing_earns_no_spare_even_when_short_of_cores() {
    for threads in [1, 16] {
        on(Pool::builder().threads(threads), |pool| {
            pool.scope(|scope| {
                (0..2 * threads).for_each(|_| scope.spawn(|_| compute_for(700_000)))
            });
            assert_eq!(pool.report().recoveries().spares, 0);
        });
    }
}

#[test]
fn kernel_that_finds_no_free_cpu_earns_no_recovery() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    on(Pool::builder().threads(cpus + 30), |pool| {
        let (inside, counts) = (AtomicUsize::new(0), OnceLock::new());
        let late_workers = || pool.report().recoveries().late_workers;
        pool.run(cpus - 1, &|| {
            if inside.fetch_add(1, SeqCst) + 1 == cpus {
                let before = late_workers();
                pool.run(1, &|| compute_for(150_000));
                counts.get_or_init(|| (before, late_workers()));
            }
            while counts.get().is_none() {
                std::hint::spin_loop();
            }
        });
        let (before, after) = counts.get().unwrap();
        assert_eq!(before, after);
    });
}

#[test]
fn detached_task_gets_a_worker_while_callers_hold_every_place() {
    on(Pool::builder().threads(2), |pool| {
        let (inside, ran) = (Barrier::new(4), Arc::new(AtomicBool::new(false)));
        std::thread::scope(|callers| {
            for _ in 0..3 {
                callers.spawn(|| {
                    pool.install(|| {
                        inside.wait();
                        while !ran.load(SeqCst) {
                            std::hint::spin_loop();
                        }
                    });
                });
            }
            inside.wait();
            let ran = Arc::clone(&ran);
            pool.spawn(move || ran.store(true, SeqCst));
        });
    });
}

#[test]
fn blocked_caller_gets_a_worker_while_other_callers_hold_every_place() {
    let waits: [fn(&Latch); 2] =
        [|latch| latch.wait().unwrap(), |latch| eventually(|| latch.is_open())];
    for (threads, wait) in [1, 2].into_iter().flat_map(|threads| waits.map(|wait| (threads, wait)))
    {
        on(Pool::builder().threads(threads), |pool| {
            let (inside, latch) = (Barrier::new(threads + 1), Latch::new(1));
            let crowd = || {
                inside.wait();
                while !latch.is_open() {
                    std::hint::spin_loop();
                }
            };
            std::thread::scope(|callers| {
                (0..threads).for_each(|_| drop(callers.spawn(|| pool.install(crowd))));
                inside.wait();
                pool.join(|| wait(&latch), || latch.count_down());
            });
        });
    }
}
