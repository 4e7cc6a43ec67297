//! What programs rely on in rayon's fixed workers.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rayon::prelude::*;

use crate::{Gauge, deadline, in_own_process, linger, on_each_size, pool};

#[test]
fn only_workers_run_closures_and_each_has_its_own_index() {
    on_each_size(|pool| {
        let workers = pool.broadcast(|_| thread::current().id());
        assert_eq!(HashSet::<_>::from_iter(&workers).len(), pool.current_num_threads());
        let check = || {
            assert_eq!(workers[rayon::current_thread_index().unwrap()], thread::current().id());
            linger();
        };
        let call = || {
            pool.install(|| (0..20).into_par_iter().for_each(|_| check()));
            pool.join(check, check);
            pool.in_place_scope(|scope| (0..20).for_each(|_| scope.spawn(|_| check())));
        };
        thread::scope(|scope| (0..5).for_each(|_| drop(scope.spawn(call))));
    });
}

/// A growing pool would have added spares by then, and its idle workers would have gone.
#[test]
fn workers_are_neither_added_for_blocking_nor_replaced_when_idle() {
    let (pool, running) = (pool(2), Gauge::default());
    let workers = pool.broadcast(|_| thread::current().id());
    let block = || running.around(|| thread::sleep(Duration::from_millis(300)));
    deadline(|| pool.scope(|scope| (0..4).for_each(|_| scope.spawn(|_| block()))));
    assert!(running.most() <= 2);
    thread::sleep(Duration::from_millis(2500));
    assert_eq!(deadline(|| pool.broadcast(|_| thread::current().id())), workers);
}

#[test]
fn broadcasts_run_in_order_on_each_worker() {
    on_each_size(|pool| {
        let seen = Vec::from_iter((0..pool.current_num_threads()).map(|_| Mutex::new(Vec::new())));
        pool.scope(|scope| {
            for (number, seen) in (0..50).zip(std::iter::repeat(&seen)) {
                scope.spawn_broadcast(move |_, it| seen[it.index()].lock().unwrap().push(number));
            }
        });
        assert!(seen.iter().all(|seen| seen.lock().unwrap().iter().copied().eq(0..50)));
    });
}

#[test]
fn variable_sets_the_number_of_threads() {
    in_own_process(&[("RAYON_NUM_THREADS", "5")], || {
        assert_eq!(rayon::broadcast(|it| it.num_threads()), [5; 5]);
        assert_eq!(pool(0).current_num_threads(), 5);
    });
}

#[test]
fn adopted_thread_alone_does_all_the_work() {
    in_own_process(&[], || {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(1);
        builder.use_current_thread().build_global().unwrap();
        let here = thread::current().id();
        assert!((0..100).into_par_iter().all(|_| thread::current().id() == here));
        let (sender, receiver) = std::sync::mpsc::channel();
        rayon::spawn(move || sender.send(7).unwrap());
        assert_eq!(rayon::yield_now(), Some(rayon::Yield::Executed));
        assert_eq!(receiver.try_recv(), Ok(7));
    });
}
