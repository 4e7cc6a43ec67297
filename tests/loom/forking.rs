//! `join`, `scope`, loops and tasks: each part runs once, and the caller sees what it wrote.

use std::sync::Arc;

use crate::harness::{Countdown, Data, finish, model, pool};

#[test]
fn join_half_is_stolen_or_taken_back() {
    model(|| {
        let data = Data::default();
        data.add(1);
        let results = pool(2, 0).join(|| 1, || (data.add(1), 2).1);
        assert_eq!((results, data.get()), ((1, 2), 2));
    });
}

#[test]
fn nested_join() {
    model(|| {
        let pool = pool(2, 0);
        let data: [Data; 3] = Default::default();
        pool.join(|| data[0].add(1), || pool.join(|| data[1].add(1), || data[2].add(1)));
        assert_eq!(data.each_ref().map(Data::get), [1; 3]);
    });
}

/// Both places are taken, so only the caller can run the inner half, and it may be asleep by then.
#[test]
fn sleeping_waiter_is_woken_to_help() {
    model(|| {
        let pool = pool(2, 0);
        let stolen = Countdown::new(1);
        let thief = || {
            stolen.notify();
            let helped = Countdown::new(1);
            pool.join(|| helped.wait(), || helped.notify());
        };
        pool.join(|| stolen.wait(), thief);
    });
}

#[test]
fn scope_end_races_with_spawn() {
    model(|| {
        let data = Data::default();
        pool(2, 0).scope(|scope| {
            scope.spawn(|scope| {
                data.add(1);
                scope.spawn(|_| data.add(1));
            });
        });
        assert_eq!(data.get(), 2);
    });
}

#[test]
fn loop_runs_each_item_once() {
    model(|| {
        let data: [Data; 2] = Default::default();
        pool(2, 0).for_each(0..2, |i| data[i].add(1));
        assert_eq!(data.each_ref().map(Data::get), [1; 2]);
    });
}

#[test]
fn late_helper_never_touches_the_closure() {
    model(|| {
        let pool = pool(2, 0);
        let data = Data::default();
        pool.run_kernel(1, &|| assert_eq!(data.get(), 0));
        data.add(1);
    });
}

/// The models have two CPUs, so the inner kernel may find none free, and then wakes nobody.
#[test]
fn kernel_ends_when_no_cpu_is_free() {
    model(|| {
        let (pool, stolen) = (pool(3, 0), Countdown::new(1));
        let data = Data::default();
        let thief = || {
            stolen.notify();
            pool.run_kernel(1, &|| assert_eq!(data.get(), 0));
            data.add(1);
        };
        pool.join(|| stolen.wait(), thief);
        assert_eq!(data.get(), 1);
        finish(pool);
    });
}

#[test]
fn task_runs_once_on_its_joiner_or_a_worker() {
    model(|| {
        let pool = pool(1, 0);
        let data = Arc::new(Data::default());
        let task_data = Arc::clone(&data);
        assert_eq!(pool.spawn(move || (task_data.add(1), 7).1).join(), 7);
        assert_eq!(data.get(), 1);
    });
}

#[test]
fn siblings_of_a_reduction_meet_once() {
    model(|| {
        let digits = pool(2, 0).map_reduce(1..4, |digit| digit, |left, right| 10 * left + right);
        assert_eq!(digits, Some(123));
    });
}
