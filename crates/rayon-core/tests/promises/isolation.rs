//! A waiter runs only its own call. On rayon's core these hang, panic or count too many.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, OnceLock, RwLock, mpsc};
use std::time::Duration;

use rayon::prelude::*;
use unsnag_testkit::eventually;

use crate::{Gauge, deadline, linger, on_each_size, pool};

/// Its halves are uneven, so that its caller often waits for a thief.
fn inner() -> usize {
    (0..4).into_par_iter().map(|item| ((0..item).for_each(|_| linger()), item).1).sum()
}

fn outer(item: impl Fn() + Sync) {
    (0..24).into_par_iter().with_max_len(1).for_each(|_| item());
    rayon::scope(|scope| (0..24).for_each(|_| scope.spawn(|_| item())));
}

#[test]
fn mutex_and_rw_lock_may_be_held() {
    on_each_size(|pool| {
        let (mutex, rw_lock) = (Mutex::new(0), RwLock::new(0));
        pool.install(|| {
            outer(|| mutex.lock().map(|mut held| *held += inner()).unwrap());
            outer(|| rw_lock.write().map(|mut held| *held += inner()).unwrap());
        });
        assert_eq!([mutex.into_inner().unwrap(), rw_lock.into_inner().unwrap()], [288; 2]);
    });
}

#[test]
fn once_lock_and_lazy_lock_may_compute_in_parallel() {
    on_each_size(|pool| {
        for _ in 0..10 {
            let (once, lazy) = (OnceLock::new(), LazyLock::new(inner));
            pool.install(|| outer(|| assert_eq!(*once.get_or_init(inner) + *lazy, 12)));
        }
    });
}

#[test]
fn lock_may_be_held_across_a_scope_and_a_call_into_another_pool() {
    on_each_size(|first| {
        let (second, mutex) = (pool(2), Mutex::new(()));
        first.install(|| {
            outer(|| {
                let _held = mutex.lock().unwrap();
                rayon::scope(|scope| (1..3).for_each(|_| scope.spawn(|_| linger())));
                assert_eq!(second.install(|| inner() + first.install(inner)), 12);
            })
        });
    });
}

#[test]
fn thread_local_may_stay_borrowed() {
    thread_local!(static BUFFER: RefCell<usize> = const { RefCell::new(0) });
    on_each_size(|pool| {
        pool.install(|| outer(|| BUFFER.with_borrow_mut(|buffer| *buffer += inner())));
        assert_eq!(pool.broadcast(|_| BUFFER.take()).iter().sum::<usize>(), 288);
    });
}

#[test]
fn items_in_flight_follow_the_nesting() {
    on_each_size(|first| {
        let (second, in_flight) = (pool(2), Gauge::default());
        first.install(|| outer(|| in_flight.around(|| _ = inner() + second.install(inner))));
        assert!(in_flight.most() <= first.current_num_threads());
    });
}

#[test]
fn tasks_that_spawn_their_successors_from_a_join_do_not_pile_up() {
    fn visit<'a>(scope: &rayon::Scope<'a>, in_flight: &'a Gauge, left: usize) {
        let next = || scope.spawn(move |scope| visit(scope, in_flight, left - 1));
        in_flight.around(|| _ = rayon::join(|| (left > 0).then(next), || ()));
    }
    on_each_size(|pool| {
        let in_flight = Gauge::default();
        pool.scope(|scope| visit(scope, &in_flight, 50_000));
        assert!(in_flight.most() <= 10 * pool.current_num_threads());
    });
}

/// The long task is queued while the short call's owner waits, and ends only after that call.
#[test]
fn short_call_does_not_wait_behind_a_long_one() {
    let (pool, [is_stolen, is_queued]) = (pool(2), [false; 2].map(AtomicBool::new));
    let (ended, has_ended) = mpsc::channel();
    let until_stolen = || eventually(|| is_stolen.load(SeqCst));
    let short = || {
        is_stolen.store(true, SeqCst);
        eventually(|| is_queued.load(SeqCst));
        // Longer than the first step of widening takes.
        std::thread::sleep(Duration::from_millis(200));
    };
    deadline(|| {
        std::thread::scope(|scope| {
            scope.spawn(|| (pool.join(until_stolen, short), ended.send(()).unwrap()));
            until_stolen();
            pool.in_place_scope(|scope| {
                scope.spawn(move |_| has_ended.recv().unwrap());
                is_queued.store(true, SeqCst);
            });
        })
    });
}
