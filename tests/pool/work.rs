//! Promise 1: every call does all its work, at any depth and pool size.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use unsnag::{Executor, LoopError, Pool, Scope};

use crate::{Count, compute_for, eventually, on, on_pools};

fn fibonacci(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = unsnag::join(|| fibonacci(n - 1), || fibonacci(n - 2));
    a + b
}

#[test]
fn join_returns_both_results_at_any_depth() {
    on_pools(|pool| assert_eq!(pool.install(|| fibonacci(24)), 46_368));
}

#[test]
fn scope_waits_for_tasks_that_tasks_spawn() {
    fn branch<'a>(scope: &Scope<'a>, depth: u32, leaves: &'a Count) {
        match depth {
            0 => leaves.add(),
            _ => (0..3).for_each(|_| scope.spawn(move |scope| branch(scope, depth - 1, leaves))),
        }
    }
    on_pools(|pool| {
        let leaves = Count::default();
        pool.scope(|scope| branch(scope, 8, &leaves));
        assert_eq!(leaves.get(), 3usize.pow(8));
    });
}

#[test]
fn threads_outside_the_pool_can_spawn_into_a_scope() {
    on_pools(|pool| {
        let ran = Count::default();
        pool.scope(|scope| {
            thread::scope(|outside| {
                for _ in 0..4 {
                    outside.spawn(|| (0..500).for_each(|_| scope.spawn(|_| ran.add())));
                }
            });
        });
        assert_eq!(ran.get(), 2000);
    });
}

#[test]
fn loops_run_each_index_once() {
    on_pools(|pool| {
        #[allow(clippy::reversed_empty_ranges)]
        for range in [0..0, 5..3, 7..8, 0..2, 3..1000, usize::MAX - 100..usize::MAX] {
            let runs: Vec<Count> = range.clone().map(|_| Count::default()).collect();
            pool.for_each(range.clone(), |i| runs[i - range.start].add());
            assert!(runs.iter().all(|runs| runs.get() == 1), "{range:?}");
        }
    });
}

#[test]
fn loops_nest() {
    on_pools(|pool| {
        let ran = Count::default();
        pool.for_each(0..20, |_| pool.for_each(0..20, |_| pool.for_each(0..20, |_| ran.add())));
        assert_eq!(ran.get(), 8000);
    });
}

#[test]
fn chunks_cover_the_slice() {
    on_pools(|pool| {
        for (len, chunk_len) in [(0, 3), (10, 3), (1000, 1), (5, usize::MAX)] {
            let mut data = vec![usize::MAX; len];
            pool.for_each_chunk_mut(&mut data, chunk_len, |chunk, values| values.fill(chunk));
            assert!(data.iter().enumerate().all(|(i, &chunk)| chunk == i / chunk_len));
        }
    });
}

#[test]
fn map_reduce_keeps_order_and_bits_at_any_thread_count() {
    let sums = Mutex::new(HashSet::new());
    on_pools(|pool| {
        let sum = pool.map_reduce(0..100_003, |i| (i as f32).sin() * 1e3, |a, b| a + b);
        sums.lock().unwrap().insert(sum.unwrap().to_bits());
        let joined = pool.map_reduce(0..3000, |i| vec![i], |a, b| [a, b].concat());
        assert_eq!(joined, Some((0..3000).collect()));
        assert_eq!(pool.map_reduce(4..4, |i| i, |a, b| a + b), None);
    });
    assert_eq!(sums.into_inner().unwrap().len(), 1);
}

#[test]
fn try_for_each_gives_the_error_of_the_lowest_index() {
    on_pools(|pool| {
        let check = |i| if i >= 700 && i % 7 == 3 { Err(i) } else { Ok(()) };
        assert_eq!(pool.try_for_each(0..usize::MAX, check), Err(LoopError::Item(703)));
        assert_eq!(pool.try_for_each(0..700, check), Ok(()));
    });
}

#[test]
fn spawned_tasks_run_without_being_joined() {
    on_pools(|pool| {
        let tasks: Vec<_> = (0..1000).map(|i| pool.spawn(move || i)).collect();
        eventually(|| tasks.iter().all(|task| task.is_finished()));
        assert!(tasks.into_iter().map(|task| task.join()).eq(0..1000));
    });
}

#[test]
fn tasks_that_their_joiner_ran_do_not_pile_up() {
    on(Pool::builder().threads(1), |pool| {
        pool.install(|| {
            (0..100_000).for_each(|i| assert_eq!(pool.spawn(move || i).join(), i));
            assert!(pool.report().queued_jobs() < 2000);
        });
    });
}

#[test]
fn many_callers_share_a_pool() {
    on_pools(|pool| {
        thread::scope(|callers| {
            for _ in 0..8 {
                callers.spawn(|| assert_eq!(pool.install(|| fibonacci(18)), 2584));
            }
        });
    });
}

#[test]
fn every_place_gets_used() {
    on_pools(|pool| {
        let arrived = Count::default();
        pool.run(usize::MAX, &|| {
            arrived.add();
            while arrived.get() < pool.threads() {
                thread::yield_now();
            }
        });
        assert_eq!(arrived.get(), pool.threads());
    });
}

#[test]
fn no_more_than_the_pools_threads_compute_at_once() {
    on_pools(|pool| {
        let (now, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        pool.for_each(0..30, |_| {
            pool.for_each(0..30, |_| {
                most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
                compute_for(100);
                now.fetch_sub(1, SeqCst);
            });
        });
        assert!(most.into_inner() <= pool.threads());
    });
}

#[test]
fn nesting_is_bounded_only_by_the_stack() {
    fn nest(depth: usize) -> usize {
        let mut below = 0;
        match depth % 3 {
            _ if depth == 0 => return 0,
            0 => unsnag::scope(|scope| scope.spawn(|_| below = nest(depth - 1))),
            1 => below = unsnag::join(|| (), || nest(depth - 1)).1,
            _ => below = unsnag::join(|| nest(depth - 1), || ()).0,
        }
        below + 1
    }
    const STACK: usize = 256 << 20;
    let deep = || on(Pool::builder().threads(2).stack_size(STACK), |p| p.install(|| nest(20_000)));
    assert_eq!(
        thread::Builder::new().stack_size(STACK).spawn(deep).unwrap().join().unwrap(),
        20_000
    );
}

#[test]
fn long_chain_of_tasks_that_join_each_other_needs_no_deep_stack() {
    const LINKS: usize = 30_000;
    for (threads, spares) in [(1, 0), (2, 512)] {
        crate::on(unsnag::Pool::builder().threads(threads).max_spares(spares), |pool| {
            let (started, has_started) = std::sync::mpsc::channel();
            let pause = std::time::Duration::from_millis(300);
            let mut last = pool.spawn(move || (started.send(()), std::thread::sleep(pause), 0).2);
            has_started.recv().unwrap();
            for _ in 0..LINKS {
                last = pool.spawn(move || last.join() + 1);
            }
            assert_eq!(last.join(), LINKS);
        });
    }
}

#[test]
fn tasks_that_join_their_own_children_need_no_other_thread() {
    fn innermost(depth: usize) -> std::thread::ThreadId {
        match depth {
            0 => std::thread::current().id(),
            _ => unsnag::spawn(move || innermost(depth - 1)).join(),
        }
    }
    // The caller holds the only place, so no worker takes a task.
    crate::on(unsnag::Pool::builder().threads(1), |pool| {
        assert_eq!(pool.install(|| innermost(200)), innermost(0));
    });
}

#[test]
fn map_reduce_keeps_order_and_grouping_at_every_length() {
    let group = |pool: &unsnag::Pool, len: usize| {
        pool.map_reduce(3..3 + len, |i| i.to_string(), |a, b| format!("({a} {b})"))
    };
    let alone = unsnag::Pool::builder().threads(1).build().unwrap();
    assert_eq!(group(&alone, 5).unwrap(), "(((3 4) (5 6)) 7)");
    on_pools(|pool| {
        for len in (0..40).chain([1023, 1024, 1025, 2049, 5000]) {
            let grouped = group(pool, len);
            let items: Vec<_> = (3..3 + len).map(|i| i.to_string()).collect();
            assert_eq!(
                grouped.clone().unwrap_or_default().replace(['(', ')'], ""),
                items.join(" ")
            );
            assert_eq!(grouped, group(&alone, len));
        }
    });
}

#[test]
fn chain_of_tasks_is_joined_while_every_worker_waits_for_its_joiner() {
    crate::on(unsnag::Pool::builder().threads(1).max_spares(0), |pool| {
        let [started, joined] = [(); 2].map(|()| std::sync::Arc::new(unsnag::Latch::new(1)));
        let latches = (started.clone(), joined.clone());
        pool.spawn(move || (latches.0.count_down(), latches.1.wait()));
        started.wait().unwrap();
        let link = |last: unsnag::Task<usize>, _| pool.spawn(move || last.join() + 1);
        assert_eq!((0..30_000).fold(pool.spawn(|| 0), link).join(), 30_000);
        joined.count_down();
    });
}
