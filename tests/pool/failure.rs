//! Promise 7: panics and cancellation reach the caller, and leave the pool usable.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use unsnag::{Barrier, CancelToken, Executor, Latch, LoopError, Pool, TeamError, WaitError};

use crate::{Count, eventually, on, on_pools};

/// A panic that prints nothing.
fn fail() {
    resume_unwind(Box::new("ours"))
}

#[track_caller]
fn assert_fails<R>(pool: &Pool, call: impl FnOnce() -> R) {
    let payload = catch_unwind(AssertUnwindSafe(call)).map(drop).expect_err("it did not panic");
    assert_eq!(payload.downcast_ref(), Some(&"ours"));
    assert_eq!(pool.map_reduce(0..100, |i| i, |a, b| a + b), Some(4950));
}

#[test]
fn panic_reaches_the_caller_of_every_kind_of_call() {
    on_pools(|pool| {
        let at_50 = |i| {
            if i == 50 {
                fail()
            }
        };
        assert_fails(pool, || pool.join(fail, || ()));
        assert_fails(pool, || pool.join(|| (), fail));
        assert_fails(pool, || pool.join(fail, fail));
        assert_fails(pool, || pool.scope(|_| fail()));
        assert_fails(pool, || pool.scope(|scope| scope.spawn(|scope| scope.spawn(|_| fail()))));
        assert_fails(pool, || pool.for_each(0..usize::MAX, at_50));
        assert_fails(pool, || pool.try_for_each(0..100, |i| (at_50(i), Ok::<(), ()>(())).1));
        assert_fails(pool, || pool.for_each_chunk_mut(&mut [0; 100], 1, |i, _| at_50(i)));
        assert_fails(pool, || pool.map_reduce(0..100, at_50, |(), ()| ()));
        assert_fails(pool, || pool.spawn(fail).join());
        assert_fails(pool, || pool.team(60, |member| at_50(member.index())));
        assert_fails(pool, || pool.run(3, &fail));
        assert_fails(pool, || pool.install(|| unsnag::blocking(fail)));
        assert_fails(pool, || pool.with_cancel(&CancelToken::new(), fail));
    });
}

#[test]
fn panic_waits_for_the_parts_that_borrow() {
    on_pools(|pool| {
        let ended = Count::default();
        let slow = || (crate::compute_for(2000), ended.add());
        assert_fails(pool, || pool.join(fail, slow));
        assert_fails(pool, || {
            pool.scope(|scope| {
                (0..10).for_each(|_| scope.spawn(|_| slow().1));
                fail();
            });
        });
        assert_eq!(ended.get(), 11);
    });
}

#[test]
fn panic_ends_every_kind_of_wait_beside_it() {
    on_pools(|pool| {
        let (barrier, latch, ended) = (Barrier::new(100), Latch::new(1), Count::default());
        let gives_up = |waited| {
            assert_eq!(waited, Err(WaitError::Panicked));
            ended.add();
        };
        assert_fails(pool, || pool.join(|| gives_up(barrier.wait()), fail));
        assert_fails(pool, || pool.join(fail, || gives_up(latch.wait())));
        assert_fails(pool, || {
            pool.scope(|scope| {
                scope.spawn(|_| gives_up(barrier.wait()));
                scope.spawn(|_| pool.for_each(0..2, |_| gives_up(latch.wait())));
                scope.spawn(|_| unsnag::blocking(|| gives_up(latch.wait())));
                scope.spawn(|_| Pool::global().install(|| gives_up(latch.wait())));
                scope.spawn(|_| fail());
            });
        });
        assert_fails(pool, || {
            pool.team(4, |m| if m.index() == 2 { fail() } else { gives_up(m.wait()) })
        });
        assert_eq!(ended.get(), 10);
    });
}

#[test]
fn first_panic_wins_over_those_that_it_causes() {
    on_pools(|pool| {
        let latch = Latch::new(1);
        let follow = || latch.wait().unwrap_or_else(|error| resume_unwind(Box::new(error)));
        assert_fails(pool, || pool.join(follow, fail));
    });
}

#[test]
fn caught_panic_does_not_disturb_waits_outside_its_call() {
    on_pools(|pool| {
        let barrier = Barrier::new(2);
        let recover = || (assert_fails(pool, || pool.join(fail, || ())), barrier.wait()).1;
        assert_eq!(pool.join(|| barrier.wait(), recover), (Ok(()), Ok(())));
    });
}

#[test]
fn panicking_destructors_and_hooks_do_not_take_the_pool_down() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            // The pool may forget this payload, so it owns no memory.
            resume_unwind(Box::new(()));
        }
    }
    let builder = Pool::builder().threads(2).on_start(|_| fail()).on_exit(|_| fail());
    on(builder, |pool| {
        assert_fails(pool, || pool.join(|| Bomb, fail));
        assert_fails(pool, || pool.scope(|scope| (scope.spawn(|_| fail()), Bomb)));
        let second = || Latch::new(1).wait().unwrap_or_else(|_| resume_unwind(Box::new(Bomb)));
        assert_fails(pool, || pool.join(fail, second));

        static DETACHED: AtomicBool = AtomicBool::new(false);
        pool.spawn(|| (eventually(|| DETACHED.load(SeqCst)), Bomb));
        DETACHED.store(true, SeqCst);
        let after = pool.spawn(|| 1);
        eventually(|| after.is_finished());
    });
}

#[test]
fn cancel_ends_every_kind_of_wait_and_the_try_loops() {
    on_pools(|pool| {
        let (token, barrier, latch) = (CancelToken::new(), Barrier::new(100), Latch::new(1));
        let started = Latch::new(6);
        let gives_up = |wait: &dyn Fn() -> Result<(), WaitError>| {
            started.count_down();
            assert_eq!(wait(), Err(WaitError::Cancelled));
        };
        let work = || {
            pool.scope(|scope| {
                scope.spawn(|_| gives_up(&|| barrier.wait()));
                scope.spawn(|_| {
                    pool.with_cancel(&CancelToken::new(), || gives_up(&|| latch.wait()))
                });
                scope.spawn(|_| Pool::global().install(|| gives_up(&|| latch.wait())));
                scope.spawn(|_| drop(pool.team(3, |_| gives_up(&|| barrier.wait())).unwrap()));
                started.wait().unwrap();
                let looped =
                    pool.try_for_each(0..usize::MAX, |_| (token.cancel(), Ok::<(), ()>(())).1);
                assert_eq!(looped, Err(LoopError::Cancelled));
            });
            assert!(pool.is_cancelled());
            let team = pool.team(2, |_| unreachable!());
            assert_eq!(team, Err::<Vec<()>, _>(TeamError::Interrupted(WaitError::Cancelled)));
        };
        pool.with_cancel(&token, work);
        assert!(!pool.is_cancelled());
    });
}

#[test]
fn plain_calls_skip_nothing_when_cancelled() {
    on_pools(|pool| {
        let (token, ran) = (CancelToken::new(), Count::default());
        token.cancel();
        pool.with_cancel(&token, || {
            pool.join(|| ran.add(), || ran.add());
            pool.scope(|scope| scope.spawn(|_| ran.add()));
            pool.for_each(0..97, |_| ran.add());
            assert!(!pool.spawn(unsnag::is_cancelled).join());
        });
        assert_eq!(ran.get(), 100);
    });
}

#[test]
fn barrier_is_usable_after_a_wait_gave_up() {
    on_pools(|pool| {
        let (token, barrier) = (CancelToken::new(), Barrier::new(2));
        let waited = pool.with_cancel(&token, || pool.join(|| barrier.wait(), || token.cancel()).0);
        assert_eq!(waited, Err(WaitError::Cancelled));
        let arrived = Count::default();
        let meet = || (arrived.add(), barrier.wait().unwrap(), arrived.get()).2;
        assert_eq!(pool.join(meet, meet), (2, 2));
    });
}

#[test]
fn results_that_panic_when_dropped_beside_a_panic_do_not_abort() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new("a result's"));
        }
    }
    on(Pool::builder().threads(2), |pool| {
        assert_fails(pool, || {
            pool.team(2, |member| (member.index() == 0).then(|| Bomb).ok_or_else(fail))
        });
        let both = std::sync::Barrier::new(2);
        let item = |index| {
            both.wait();
            (index == 1).then(fail).ok_or_else(|| Bomb)
        };
        assert_fails(pool, || pool.try_for_each(0..2, item));
    });
}

#[test]
fn panic_ends_the_wait_of_an_outside_thread_that_stands_in_for_a_member() {
    on_pools(|pool| {
        let told = AtomicBool::new(false);
        let stand_in = |member: &unsnag::Member<'_>| {
            let waited = std::thread::scope(|scope| scope.spawn(|| member.wait()).join().unwrap());
            told.store(waited == Err(WaitError::Panicked), SeqCst);
        };
        assert_fails(pool, || {
            pool.team(2, |it| if it.index() == 0 { stand_in(it) } else { fail() })
        });
        assert!(told.load(SeqCst));
    });
}
