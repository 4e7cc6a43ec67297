//! Promise 2: a waiter runs only what its wait needs.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, RwLock};

use unsnag::Pool;

use crate::{Count, compute_for, eventually, on, on_pools};

/// Uneven parallel work, so that its caller often has to wait.
fn inner_work(pool: &Pool) -> usize {
    let ran = Count::default();
    pool.for_each(0..4, |i| {
        pool.join(|| compute_for(20), || compute_for(60 * i as u64));
        pool.scope(|scope| scope.spawn(|_| ran.add()));
    });
    ran.get()
}

/// Runs `test` with the inner call in the same pool, and in another.
fn in_one_pool_and_across_two(test: impl Fn(&Pool, &Pool)) {
    on_pools(|pool| {
        test(pool, pool);
        on(Pool::builder().threads(3), |other| test(pool, other));
    });
}

#[test]
fn mutex_held_across_a_parallel_call_does_not_deadlock() {
    in_one_pool_and_across_two(|outer, inner| {
        let total = Mutex::new(0);
        outer.for_each(0..60, |_| {
            let mut total = total.lock().unwrap();
            *total += inner_work(inner);
        });
        assert_eq!(total.into_inner().unwrap(), 240);
    });
}

#[test]
fn rwlock_held_across_a_parallel_call_does_not_deadlock() {
    in_one_pool_and_across_two(|outer, inner| {
        let writes = RwLock::new(0);
        outer.scope(|scope| {
            for _ in 0..30 {
                scope.spawn(|_| {
                    let mut writes = writes.write().unwrap();
                    *writes += inner_work(inner);
                });
                scope.spawn(|_| {
                    let _reading = writes.read().unwrap();
                    inner_work(inner);
                });
            }
        });
        assert_eq!(writes.into_inner().unwrap(), 120);
    });
}

#[test]
fn once_lock_initialiser_may_run_a_parallel_call() {
    in_one_pool_and_across_two(|outer, inner| {
        for _ in 0..10 {
            let table = OnceLock::new();
            outer.for_each(0..40, |_| assert_eq!(*table.get_or_init(|| inner_work(inner)), 4));
        }
    });
}

#[test]
fn calls_may_go_back_and_forth_between_two_pools() {
    in_one_pool_and_across_two(|first, second| {
        let ran = Count::default();
        first.for_each(0..6, |_| second.for_each(0..6, |_| first.for_each(0..6, |_| ran.add())));
        assert_eq!(ran.get(), 216);
    });
}

#[test]
fn thousands_of_waiting_siblings_never_stack_up() {
    thread_local!(static INSIDE_SIBLING: Cell<bool> = const { Cell::new(false) });
    on_pools(|pool| {
        pool.scope(|scope| {
            for _ in 0..5000 {
                scope.spawn(|_| {
                    assert!(!INSIDE_SIBLING.replace(true), "a sibling ran under another's wait");
                    pool.join(|| compute_for(2), || compute_for(20));
                    pool.scope(|inner| inner.spawn(|_| compute_for(5)));
                    pool.spawn(|| compute_for(5)).join();
                    INSIDE_SIBLING.set(false);
                });
            }
        });
    });
}

#[test]
fn short_call_never_ends_up_under_a_strangers_long_one() {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    on_pools(|pool| {
        RELEASED.store(false, SeqCst);
        let strangers: Vec<_> = (0..2 * pool.threads())
            .map(|_| pool.spawn(|| eventually(|| RELEASED.load(SeqCst))))
            .collect();
        (0..50).for_each(|_| assert_eq!(inner_work(pool), 4));
        RELEASED.store(true, SeqCst);
        strangers.into_iter().for_each(|task| task.join());
    });
}
