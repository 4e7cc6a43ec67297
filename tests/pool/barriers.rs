//! Promise 3: declared waits give their place away.

use std::sync::{Arc, mpsc};

use unsnag::{Barrier, Latch, Pool, TeamError, WaitError};

use crate::{Count, eventually, on, on_pools};

#[test]
fn every_worker_waits_for_tiles_that_it_queued() {
    on_pools(|pool| {
        let all_started = Arc::new(Barrier::new(pool.threads()));
        let contraction = |all_started: Arc<Barrier>| {
            all_started.wait().unwrap();
            let tiles = Arc::new(Latch::new(8));
            for tile in [(); 8].map(|()| Arc::clone(&tiles)) {
                unsnag::spawn(move || tile.count_down());
            }
            tiles.wait().unwrap();
        };
        let ops: Vec<_> = std::iter::repeat_n(all_started, pool.threads())
            .map(|all_started| pool.spawn(move || contraction(all_started)))
            .collect();
        eventually(|| ops.iter().all(|op| op.is_finished()));
        ops.into_iter().for_each(|op| op.join());
    });
}

#[test]
fn barrier_keeps_more_parties_than_threads_in_step() {
    on_pools(|pool| {
        const PARTIES: usize = 100;
        let (barrier, steps) = (Barrier::new(PARTIES), Count::default());
        let party = || {
            for round in 1..=10 {
                steps.add();
                barrier.wait().unwrap();
                assert_eq!(steps.get(), round * PARTIES);
                barrier.wait().unwrap();
            }
        };
        pool.scope(|scope| (0..PARTIES).for_each(|_| scope.spawn(|_| party())));
    });
}

#[test]
fn barrier_inside_nested_joins_is_met() {
    fn meet(parties: usize, barrier: &Barrier) {
        if parties == 1 {
            return barrier.wait().unwrap();
        }
        unsnag::join(|| meet(parties / 2, barrier), || meet(parties - parties / 2, barrier));
    }
    on_pools(|pool| pool.install(|| meet(64, &Barrier::new(64))));
}

#[test]
fn blocked_loop_items_leave_room_for_the_rest() {
    on_pools(|pool| {
        let all_blocked = std::sync::Barrier::new(60);
        pool.for_each(0..60, |_| unsnag::blocking(|| _ = all_blocked.wait()));
    });
}

#[test]
fn wait_in_an_inner_pool_frees_the_place_in_the_outer_one() {
    on_pools(|outer| {
        on(Pool::builder().threads(1), |inner| {
            let barrier = Barrier::new(60);
            let party = || inner.install(|| barrier.wait().unwrap());
            outer.scope(|scope| (0..60).for_each(|_| scope.spawn(|_| party())));
        });
    });
}

#[test]
fn joining_a_running_task_gives_the_place_away() {
    on_pools(|pool| {
        let (started, has_started) = mpsc::channel();
        let opened = Arc::new(Latch::new(1));
        let awaited = Arc::clone(&opened);
        let task = pool.spawn(move || (started.send(()), awaited.wait()));
        has_started.recv().unwrap();
        assert_eq!(pool.join(|| task.join(), || opened.count_down()).0, (Ok(()), Ok(())));
    });
}

#[test]
fn parallel_calls_work_inside_blocking() {
    on_pools(|pool| {
        let barrier = Barrier::new(2);
        let meet = || unsnag::join(|| barrier.wait(), || unsnag::blocking(|| barrier.wait()));
        assert_eq!(pool.install(|| unsnag::blocking(meet)), (Ok(()), Ok(())));
    });
}

const CROWD: usize = 100;

/// Runs `test` with a shut latch on pools that are too small for a crowd: one with no workers yet,
/// and one whose workers are all idle. Its caller holds the only place until it waits.
fn with_few_spares(test: impl Fn(&Arc<Latch>)) {
    const SPARES: usize = 10;
    for workers in [0, 1 + SPARES] {
        on(Pool::builder().threads(1).max_spares(SPARES), |pool| {
            let started = Arc::new(Barrier::new(1 + workers));
            for started in std::iter::repeat_n(Arc::clone(&started), workers) {
                pool.spawn(move || started.wait().unwrap());
            }
            started.wait().unwrap();
            eventually(|| pool.report().idle_workers() == pool.report().workers());
            pool.install(|| test(&Arc::new(Latch::new(1))));
        });
    }
}

#[test]
fn crowds_of_waiters_leave_a_spare_for_the_task_that_frees_them() {
    with_few_spares(|open| {
        let wait = || open.wait().unwrap();
        unsnag::scope(|first| {
            let shared = Arc::clone(open);
            unsnag::spawn(move || unsnag::for_each(0..CROWD, |_| shared.wait().unwrap()));
            (0..CROWD).for_each(|_| first.spawn(|_| wait()));
            unsnag::scope(|second| {
                second.spawn(|_| open.count_down());
                unsnag::scope(|third| {
                    (0..CROWD).for_each(|_| third.spawn(|_| wait()));
                    wait();
                });
            });
        });
    });
}

#[test]
fn chain_of_waiters_leaves_a_spare_for_the_task_that_frees_it() {
    fn chain(links: usize, open: &Latch) {
        unsnag::scope(|scope| {
            if links > 0 {
                scope.spawn(|_| chain(links - 1, open));
            }
            open.wait().unwrap();
        });
    }
    with_few_spares(|open| {
        unsnag::scope(|scope| {
            scope.spawn(|_| open.wait().unwrap());
            scope.spawn(|_| open.count_down());
            chain(CROWD, open);
        });
    });
}

#[test]
fn blocking_still_runs_at_the_cap() {
    on(Pool::builder().threads(2).max_spares(0), |pool| {
        let ran = Count::default();
        pool.for_each(0..100, |_| unsnag::blocking(|| ran.add()));
        assert_eq!(ran.get(), 100);
        assert!(pool.report().workers() <= 2);
    });
}

#[test]
fn team_members_run_at_once_and_return_in_order() {
    on_pools(|pool| {
        for size in [0, 1, 2, 70] {
            let undeclared = std::sync::Barrier::new(size);
            let indices = pool.team(size, |member| {
                undeclared.wait();
                (0..5).for_each(|_| member.wait().unwrap());
                assert_eq!(member.size(), size);
                member.index()
            });
            assert_eq!(indices, Ok((0..size).collect()));
        }
    });
}

#[test]
fn teams_nest() {
    on_pools(|pool| {
        let met = pool.team(4, |_| pool.team(4, |member| member.wait()));
        assert_eq!(met, Ok(vec![Ok(vec![Ok(()); 4]); 4]));
    });
}

#[test]
fn member_that_returns_ends_the_waits_of_the_others() {
    on_pools(|pool| {
        let waits = pool.team(5, |member| (member.index() != 3).then(|| member.wait())).unwrap();
        assert!(waits.into_iter().flatten().eq([Err(WaitError::Deserted); 4]));
    });
}

#[test]
fn team_that_cannot_be_staffed_starts_no_member() {
    on(Pool::builder().threads(2).max_spares(2), |pool| {
        let started = Count::default();
        let team = |size| pool.team(size, |_| started.add());
        assert!(matches!(team(usize::MAX), Err(TeamError::TooLarge { limit: 4, .. })));

        let (held, release) = (Arc::new(Latch::new(3)), Arc::new(Latch::new(1)));
        for (held, release) in std::iter::repeat_n((held.clone(), release.clone()), 3) {
            pool.spawn(move || (held.count_down(), release.wait()));
        }
        held.wait().unwrap();
        assert!(matches!(team(4), Err(TeamError::Understaffed { size: 4, .. })));
        assert_eq!(started.get(), 0);

        release.count_down();
        eventually(|| pool.report().idle_workers() == pool.report().workers());
        assert_eq!(team(4), Ok(vec![(); 4]));
    });
}
