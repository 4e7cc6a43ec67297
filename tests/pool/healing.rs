//! Promises 4 and 6: undeclared blocking heals, and what cannot heal is reported.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};
use std::time::Duration;

use unsnag::{CancelToken, Executor, Latch, Pool, PoolBuilder, WaitError};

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

#[cfg(target_os = "linux")]
#[test]
fn computing_earns_no_spare_even_when_short_of_cores() {
    for threads in [1, 16] {
        on(Pool::builder().threads(threads), |pool| {
            pool.for_each(0..3 * threads, |_| compute_for(150_000));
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

fn reporting_stalls(threads: usize) -> (PoolBuilder, mpsc::Receiver<String>) {
    let (sender, reports) = mpsc::channel();
    let builder = Pool::builder().threads(threads).stall_time(Duration::from_millis(300));
    (builder.on_stall(move |report| drop(sender.send(report.to_string()))), reports)
}

#[test]
fn cycle_in_the_users_locks_is_reported_while_other_work_goes_on() {
    let (builder, reports) = reporting_stalls(3);
    // The two tasks never end, so the pool cannot be dropped.
    static POOL: OnceLock<Pool> = OnceLock::new();
    let pool = POOL.get_or_init(|| builder.build().unwrap());
    let shared = &*Box::leak(Box::new(([Mutex::new(()), Mutex::new(())], Barrier::new(2))));
    let line = line!() + 2;
    for first in 0..2 {
        pool.spawn(move || {
            let _held = shared.0[first].lock();
            shared.1.wait();
            drop(shared.0[1 - first].lock());
        });
    }
    let busy_until_reported = || loop {
        compute_for(1000);
        // If one task starts late, the other's wait for it is reported first.
        if let Ok(report) = reports.try_recv()
            && report.matches("blocked on something").count() >= 2
        {
            break report;
        }
    };
    let report = crate::deadline(|| pool.report(), || pool.install(busy_until_reported));
    let culprit = format!("runs the task spawned at {}:{line}:", file!());
    assert_eq!(report.matches(&culprit).count(), 2, "{report}");
    assert_eq!(report.matches("blocked on something").count(), 2, "{report}");
}

#[test]
fn stall_report_says_who_waits_for_whom_and_where() {
    let (builder, reports) = reporting_stalls(2);
    on(builder, |pool| {
        let (token, stolen, never) = (CancelToken::new(), AtomicBool::new(false), Latch::new(1));
        let line = line!();
        let thief = || (stolen.store(true, SeqCst), never.wait()).1;
        let stall = || pool.join(|| eventually(|| stolen.load(SeqCst)), thief).1;
        let report = std::thread::scope(|outside| {
            let caller = outside.spawn(|| pool.with_cancel(&token, stall));
            // If the thief starts late, the caller's wait for it is reported first.
            let report = reports.iter().find(|report| report.contains("waits in join")).unwrap();
            token.cancel();
            assert_eq!(caller.join().unwrap(), Err(WaitError::Cancelled));
            report
        });
        let at = |offset| format!("at {}:{}:", file!(), line + offset);
        assert!(report.contains(&format!("waits in Latch::wait {}", at(1))), "{report}");
        assert!(report.contains(&format!("waits in join {}", at(2))), "{report}");
        assert!(report.contains(", for worker "), "{report}");
        assert!(reports.try_recv().is_err(), "one stall is reported once");
    });
}

#[test]
fn stall_that_goes_on_does_not_hide_a_later_one() {
    let (builder, reports) = reporting_stalls(2);
    on(builder, |pool| {
        let mut senders = Vec::new();
        for blocked in 1..=2 {
            let (sender, receiver) = mpsc::channel::<()>();
            senders.push(sender);
            pool.spawn(move || receiver.recv());
            assert_eq!(reports.recv().unwrap().matches("blocked on something").count(), blocked);
        }
    });
}

#[test]
fn long_computation_is_no_stall() {
    let (builder, reports) = reporting_stalls(2);
    on(builder, |pool| pool.join(|| compute_for(10_000), || compute_for(900_000)));
    assert_eq!(reports.try_recv().ok(), None);
}
