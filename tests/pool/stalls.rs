//! Promise 6: what cannot heal is reported, and nothing else is.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};
use std::time::Duration;

use unsnag::{CancelToken, Latch, Pool, PoolBuilder, WaitError};

use crate::{compute_for, eventually, on};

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

#[cfg(unix)]
#[test]
fn blocked_thread_that_handles_signals_is_reported() {
    extern "C" fn handler(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and no other test uses this signal.
    unsafe { libc::signal(libc::SIGUSR1, handler as *const () as libc::sighandler_t) };

    let (builder, reports) = reporting_stalls(2);
    on(builder, |pool| {
        let ((_release, released), (sender, ids)) = (mpsc::channel::<()>(), mpsc::channel());
        // SAFETY: it has no precondition.
        let own_id = || unsafe { libc::pthread_self() } as usize;
        pool.spawn(move || (sender.send(own_id()), released.recv()));
        let thread = ids.recv().unwrap() as libc::pthread_t;
        let report = loop {
            // SAFETY: the thread stays in its task until `_release` is dropped.
            unsafe { libc::pthread_kill(thread, libc::SIGUSR1) };
            if let Ok(report) = reports.recv_timeout(Duration::from_millis(60)) {
                break report;
            }
        };
        assert!(report.contains("blocked on something"), "{report}");
    });
}

#[test]
fn barrier_that_is_one_party_short_is_reported_while_the_pool_is_busy() {
    let other_work: [fn(&Pool); 3] = [
        |pool| pool.for_each(0..8, |_| compute_for(500)),
        |pool| pool.install(|| compute_for(400_000)),
        |pool| {
            let task = pool.spawn(|| unsnag::for_each(0..8, |_| compute_for(500)));
            eventually(|| task.is_finished());
        },
    ];
    for (work, is_detached) in other_work.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (builder, reports) = reporting_stalls(2);
        on(builder, |pool| {
            let barrier = Arc::new(unsnag::Barrier::new(3));
            let party = Arc::clone(&barrier);
            let party = move || party.wait().unwrap();
            std::thread::scope(|outside| {
                outside.spawn(|| match is_detached {
                    true => [(); 2].map(|()| _ = pool.spawn(party.clone())).len(),
                    false => pool.join(&party, || (party(), 2).1).1,
                });
                while !reports.try_recv().is_ok_and(|report| report.contains("Barrier::wait")) {
                    work(pool);
                }
                barrier.wait().unwrap();
            });
        });
    }
}

#[test]
fn waits_for_a_long_computation_are_no_stall() {
    let (builder, reports) = reporting_stalls(2);
    on(builder, |pool| {
        let late = |barrier: &unsnag::Barrier| (compute_for(700_000), barrier.wait().unwrap());
        let barrier = Arc::new(unsnag::Barrier::new(2));
        pool.join(|| barrier.wait().unwrap(), || late(&barrier));

        let [first, second] = [(); 2].map(|()| Arc::clone(&barrier));
        let tasks = (pool.spawn(move || first.wait()), pool.spawn(move || late(&second)));
        eventually(|| tasks.0.is_finished() && tasks.1.is_finished());

        let latch = Arc::new(Latch::new(700));
        for latch in std::iter::repeat_n(Arc::clone(&latch), 700) {
            pool.spawn(move || (compute_for(2000), latch.count_down()));
        }
        pool.install(|| latch.wait().unwrap());

        // The task's joiner is the one that runs it, unless a worker is quicker.
        let latch = Arc::new(Latch::new(1));
        let opened = Arc::clone(&latch);
        std::thread::scope(|outside| {
            outside.spawn(|| pool.install(|| latch.wait().unwrap()));
            pool.spawn(move || (compute_for(700_000), opened.count_down())).join();
        });
    });
    assert_eq!(reports.try_recv().ok(), None);
}

#[test]
fn computing_in_a_second_pool_is_no_stall() {
    let (builder, reports) = reporting_stalls(2);
    on(builder, |outer| {
        on(Pool::builder().threads(2), |inner| {
            let started = Arc::new(AtomicBool::new(false));
            let until_started = || while !started.swap(false, SeqCst) {};
            let flag = Arc::clone(&started);
            let long = move || (flag.store(true, SeqCst), compute_for(700_000));
            outer.install(|| {
                inner.join(until_started, &long);
                let task = inner.spawn(long);
                until_started();
                task.join();
            });
        });
    });
    assert_eq!(reports.try_recv().ok(), None);
}

#[test]
fn declared_blocking_is_no_stall() {
    let (builder, reports) = reporting_stalls(2);
    let sleep = || unsnag::blocking(|| std::thread::sleep(Duration::from_millis(900)));
    on(builder, |pool| pool.join(|| compute_for(10_000), sleep));
    assert_eq!(reports.try_recv().ok(), None);
}
