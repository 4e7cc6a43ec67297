//! Spares come only where work starves, since a pool's size also bounds memory and load.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread::sleep;
use std::time::Duration;

use rayon::prelude::*;
use unsnag::Pool;

use crate::{compute_for, on};

/// Counts the items that are in flight.
#[derive(Default)]
struct Flight {
    now: AtomicUsize,
    most: AtomicUsize,
}

impl Flight {
    /// Gives the count with this item.
    fn during(&self, item: impl FnOnce()) -> usize {
        let now = self.now.fetch_add(1, SeqCst) + 1;
        self.most.fetch_max(now, SeqCst);
        item();
        self.now.fetch_sub(1, SeqCst);
        now
    }
}

type Item<'a> = &'a (dyn Fn() + Sync);
type Form = fn(&Pool, usize, Item<'_>);

const LOOPS: [Form; 4] = [
    |pool, count, item| pool.for_each(0..count, |_| item()),
    |pool, count, item| pool.try_for_each(0..count, |_| (item(), Ok::<_, ()>(())).1).unwrap(),
    |pool, count, item| pool.for_each_chunk_mut(&mut vec![0; count], 1, |_, _| item()),
    |pool, count, item| _ = pool.map_reduce(0..count, |_| item(), |(), ()| ()),
];

const SCOPE: Form = |pool, count, item| {
    pool.scope(|scope| (0..count).for_each(|_| scope.spawn(|_| item())));
};

fn join_tree(pool: &Pool, count: usize, item: Item<'_>) {
    if count == 1 {
        return item();
    }
    pool.join(|| join_tree(pool, count / 2, item), || join_tree(pool, count - count / 2, item));
}

/// The most of `count` producers that were in flight on two threads, when a consumer takes what
/// one of them has made every `period`.
fn most_producers(form: Form, count: usize, period: Duration) -> usize {
    let ((sender, receiver), flight) = (mpsc::sync_channel(2), Flight::default());
    std::thread::scope(|outside| {
        outside.spawn(move || (0..count).for_each(|_| (sleep(period), receiver.recv().unwrap()).1));
        on(Pool::builder().threads(2), |pool| {
            form(pool, count, &|| _ = flight.during(|| sender.send(()).unwrap()));
        });
    });
    flight.most.into_inner()
}

#[test]
fn loop_that_feeds_a_slow_consumer_has_one_item_in_flight_for_each_thread() {
    for form in LOOPS {
        assert!(most_producers(form, 60, Duration::from_millis(10)) <= 2);
        assert!(most_producers(form, 7, Duration::from_millis(150)) <= 2);
    }
}

#[test]
fn tasks_that_feed_a_slow_consumer_earn_few_spares() {
    for form in [SCOPE, join_tree] {
        // A consumer that the system holds up looks like starvation for a moment.
        assert!(most_producers(form, 200, Duration::from_millis(10)) <= 10);
        assert!(most_producers(form, 40, Duration::from_millis(160)) <= 10);
    }
}

#[test]
fn tasks_that_queue_for_a_lock_earn_few_spares() {
    let (lock, flight) = (Mutex::new(()), Flight::default());
    let hold = || drop((lock.lock(), sleep(Duration::from_millis(10))));
    on(Pool::builder().threads(2), |pool| SCOPE(pool, 200, &|| _ = flight.during(hold)));
    assert!(flight.most.into_inner() <= 10);
}

#[test]
fn rayon_call_inside_a_loop_adds_no_item() {
    let (rayon, flight) = (rayon::ThreadPoolBuilder::new().build().unwrap(), Flight::default());
    let item = || rayon.install(|| (0..8).into_par_iter().for_each(|_| compute_for(8000)));
    on(Pool::builder().threads(2), |pool| pool.for_each(0..20, |_| _ = flight.during(item)));
    assert!(flight.most.into_inner() <= 2);
}

#[test]
fn loop_shrinks_again_after_its_items_have_waited() {
    on(Pool::builder().threads(2), |pool| {
        let (barrier, flight) = (std::sync::Barrier::new(30), Flight::default());
        pool.for_each(0..200, |index| match index {
            ..30 => _ = unsnag::blocking(|| barrier.wait()),
            30..150 => sleep(Duration::from_millis(2)),
            _ => assert!(flight.during(|| sleep(Duration::from_millis(2))) <= 2),
        });
    });
}

/// The child cannot open `/proc`, and so has only the threads' clocks to go by.
#[cfg(target_os = "linux")]
#[test]
fn clocks_alone_tell_computing_from_blocking() {
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--ignored", "with_no_descriptors"]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{text}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "run in a child by the test above"]
fn with_no_descriptors() {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit is valid to read.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &none) }, 0);
    assert!(std::fs::read("/proc/self/stat").is_err());
    for threads in [1, 16] {
        on(Pool::builder().threads(threads), |pool| {
            SCOPE(pool, 2 * threads, &|| compute_for(700_000));
            assert_eq!(pool.report().recoveries().spares, 0);
            let barrier = std::sync::Barrier::new(threads + 10);
            SCOPE(pool, threads + 10, &|| _ = barrier.wait());
        });
    }
    assert!(most_producers(SCOPE, 40, Duration::from_millis(160)) <= 10);
}
