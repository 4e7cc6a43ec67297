//! The steps that pools with fixed workers add: handing calls over, mail, closing, and widening.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::thread::JoinHandle;

use crate::harness::{Countdown, Data, finish, model, model_with, pool, unexplored};
use crate::shipped::fixed::{Config, FixedPool, On, Order, join};
use crate::shipped::sched::{CallKind, CallSite, Context, Frame, Job, Reach};

const ANY: Order = Order::Lifo;

fn start(config: Config) -> FixedPool {
    let (pool, workers) = FixedPool::new(config);
    workers.into_iter().for_each(|worker| worker.spawn(None).unwrap());
    pool
}

fn sleeping_pool(threads: usize) -> FixedPool {
    unexplored(|| {
        let pool = start(Config::new(threads));
        while pool.report().idle_workers() < threads {
            loom::thread::yield_now();
        }
        pool
    })
}

/// Explores `steps` alone, on a worker. Other models cover the way there and back.
fn on_worker(pool: &FixedPool, steps: impl FnOnce() + Send) {
    loom::stop_exploring();
    On::Pool(pool).install(|| {
        loom::explore();
        steps();
        loom::stop_exploring();
    });
}

#[test]
fn install_races_with_a_worker_that_starts_or_sleeps() {
    model(|| {
        let (pool, data) = (start(Config::new(1)), Data::default());
        for round in 1..=2 {
            On::Pool(&pool).install(|| data.add(1));
            assert_eq!(data.get(), round);
        }
    });
}

#[test]
fn mail_races_with_a_worker_that_sleeps() {
    model(|| {
        let (pool, data) = (start(Config::new(1)), Data::default());
        for round in 1..=2 {
            On::Pool(&pool).broadcast(|_| data.add(1));
            assert_eq!(data.get(), round);
        }
    });
}

/// The worker takes a place for its mail, while a publisher may give it one for the task.
#[test]
fn mail_races_with_a_task_for_the_same_sleeper() {
    model(|| {
        let (pool, done) = (sleeping_pool(1), Countdown::new(2));
        let [by_mail, by_task] = [done.clone(), done.clone()];
        On::Pool(&pool).spawn_broadcast(move |_| by_mail.notify());
        On::Pool(&pool).spawn(ANY, move || by_task.notify());
        done.wait();
        // It would find no room, had a place been counted twice.
        On::Pool(&pool).install(|| ());
    });
}

#[test]
fn half_of_a_join_wakes_an_idle_worker() {
    model(|| {
        on_worker(&sleeping_pool(2), || {
            let stolen = Countdown::new(1);
            join(|_| stolen.wait(), |_| stolen.notify());
        });
    });
}

#[test]
fn task_in_a_lane_is_stolen_or_taken_back() {
    model(|| {
        on_worker(&sleeping_pool(2), || {
            let data = Data::default();
            On::Current.scope(|scope| scope.spawn(Order::Fifo, |_| data.add(1)));
            assert_eq!(data.get(), 1);
        });
    });
}

/// Runs `steps` on a pool's only worker, while another thread steals once. Other models cover the waking.
fn with_a_thief(steps: impl FnOnce(JoinHandle<()>) + Send) {
    let pool = sleeping_pool(1);
    on_worker(&pool, || {
        let registry = Arc::clone(pool.registry());
        steps(loom::thread::spawn(move || {
            let Some((job, _)) = registry.steal_any(None) else { return };
            let site = CallSite::here(CallKind::Install);
            Context::enter(&registry, site, |caller| job.run(caller.context.runner));
        }));
    });
}

/// The first `join` gives the halves a deque that precedes the task's, and the thief may be reading it.
#[test]
fn thief_takes_a_task_before_a_later_half() {
    model(|| {
        with_a_thief(|thief| {
            join(|_| (), |_| ());
            On::Current.spawn(ANY, || ());
            join(|_| thief.join().unwrap(), |is_stolen| assert!(!is_stolen));
        });
    });
}

#[test]
fn yield_races_with_a_thief_for_the_newest_half() {
    model(|| {
        with_a_thief(|thief| {
            let [outer, inner] = [(); 2].map(|()| Data::default());
            join(|_| join(|_| On::Current.run_one(false), |_| inner.add(1)), |_| outer.add(1));
            assert_eq!([outer.get(), inner.get()], [1, 1]);
            thief.join().unwrap();
        });
    });
}

/// Each worker waits for a broadcast of its own, so must read the other's letter.
#[test]
fn two_broadcasts_let_each_other_through() {
    model(|| {
        let (pool, done) = (sleeping_pool(2), Countdown::new(2));
        let ended = done.clone();
        On::Pool(&pool).spawn_broadcast(move |_| {
            assert_eq!(On::Current.broadcast(|index| index), [0, 1]);
            ended.notify();
        });
        done.wait();
        finish(pool);
    });
}

/// One worker reads while the letters come, and the other only afterwards.
#[test]
fn racing_broadcasts_reach_all_workers_in_one_order() {
    model(|| {
        let (pool, mut workers) = FixedPool::new(Config::new(2));
        let (pool, done) = (Arc::new(pool), Countdown::new(4));
        unexplored(|| {
            workers.remove(0).spawn(None).unwrap();
            while pool.report().idle_workers() == 0 {
                loom::thread::yield_now();
            }
        });
        let first_read = Arc::new([0, 0].map(AtomicUsize::new));
        let poster = |name: usize| {
            let (pool, done, first_read) =
                (Arc::clone(&pool), done.clone(), Arc::clone(&first_read));
            move || {
                On::Pool(&pool).spawn_broadcast(move |index| {
                    _ = first_read[index].compare_exchange(0, name, Relaxed, Relaxed);
                    done.notify();
                })
            }
        };
        let other = loom::thread::spawn(poster(1));
        poster(2)();
        other.join().unwrap();
        loom::stop_exploring();
        workers.remove(0).spawn(None).unwrap();
        done.wait();
        assert_eq!(first_read[0].load(Relaxed), first_read[1].load(Relaxed));
    });
}

#[test]
fn install_does_not_overtake_an_earlier_task() {
    model(|| {
        let (pool, data) = (start(Config::new(1)), Arc::new(Data::default()));
        for round in 1..=2 {
            let theirs = Arc::clone(&data);
            On::Pool(&pool).spawn(ANY, move || theirs.add(1));
            On::Pool(&pool).install(|| assert_eq!(data.get(), round));
        }
    });
}

#[test]
fn call_back_into_a_pool_of_one_wakes_its_waiter() {
    model(|| {
        let ([outer, inner], data) = ([1, 1].map(sleeping_pool), Data::default());
        on_worker(&outer, || {
            On::Pool(&inner).install(|| On::Pool(&outer).install(|| data.add(1)));
            assert_eq!(data.get(), 1);
        });
    });
}

/// The waiter may be preempted as it searches, and the other thread then runs until it waits itself.
#[test]
fn call_back_does_not_overtake_an_earlier_task() {
    model_with(1, || {
        let ([outer, inner], data) = ([1, 1].map(sleeping_pool), Arc::new(Data::default()));
        on_worker(&outer, || {
            On::Pool(&inner).install(|| {
                let theirs = Arc::clone(&data);
                On::Pool(&outer).spawn(ANY, move || theirs.add(1));
                On::Pool(&outer).install(|| (loom::stop_exploring(), assert_eq!(data.get(), 1)));
                loom::explore();
            });
        });
    });
}

#[test]
fn call_back_from_a_pool_with_spares_wakes_its_waiter() {
    model(|| {
        let (outer, inner, data) = (sleeping_pool(1), pool(2, 0), Data::default());
        on_worker(&outer, || {
            let stolen = Countdown::new(1);
            let call_back = || {
                loom::explore();
                stolen.notify();
                On::Pool(&outer).install(|| data.add(1));
            };
            loom::stop_exploring();
            inner.join(|| stolen.wait(), call_back);
            assert_eq!(data.get(), 1);
        });
    });
}

#[test]
fn dropped_pool_stays_open_for_what_its_tasks_spawn() {
    model(|| {
        let (data, exited) = (Arc::new(Data::default()), Countdown::new(1));
        let (seen, exit, mut config) = (Arc::clone(&data), exited.clone(), Config::new(1));
        config.on_exit = Some(Arc::new(move |_| (assert_eq!(seen.get(), 2), exit.notify()).0));
        let (pool, theirs) = (start(config), Arc::clone(&data));
        data.add(1);
        On::Pool(&pool).spawn(ANY, || On::Current.spawn(ANY, move || theirs.add(1)));
        drop(pool);
        exited.wait();
    });
}

#[test]
fn dropped_pool_keeps_every_worker_while_a_task_runs() {
    model(|| {
        let (pool, done) = (sleeping_pool(2), Countdown::new(1));
        let ended = done.clone();
        On::Pool(&pool).spawn(ANY, move || {
            let ran = Countdown::new(1);
            let run = ran.clone();
            // Only the other worker can run it.
            On::Current.spawn(ANY, move || (loom::stop_exploring(), run.notify()).1);
            ran.wait();
            ended.notify();
        });
        drop(pool);
        done.wait();
    });
}

/// The main thread plays the monitor. Only the waiter can run the task that the other pool needs.
#[test]
fn widened_waiter_runs_what_was_spawned_within_its_call() {
    model(|| {
        let (pools, done) = (Arc::new([1, 1].map(sleeping_pool)), Countdown::new(1));
        let (theirs, ended) = (Arc::clone(&pools), done.clone());
        let outer = pools[0].registry();
        let record = outer.workers.records.iter().next().unwrap();
        let queued = Countdown::new(1);
        let is_queued = queued.clone();
        On::Pool(&pools[0]).spawn(ANY, move || {
            On::Pool(&theirs[1]).install(|| {
                let ran = Countdown::new(1);
                let run = ran.clone();
                On::Pool(&theirs[0]).spawn(ANY, move || run.notify());
                is_queued.notify();
                ran.wait();
            });
            ended.notify();
        });
        queued.wait();
        loop {
            match record.seat.as_ref().unwrap().grant.if_below(Reach::Spawned) {
                Some(ticket) => record.raise(ticket, Reach::Spawned),
                None if done.is_over() => break,
                None => loom::thread::yield_now(),
            }
        }
        finish(pools);
    });
}

#[test]
fn late_widening_never_reaches_the_next_wait() {
    model(|| {
        let pool = Arc::new(FixedPool::new(Config::new(1)).0);
        let theirs = Arc::clone(&pool);
        let record = pool.registry().workers.records.iter().next().unwrap();
        let grant = &record.seat.as_ref().unwrap().grant;
        grant.open(5, Reach::Own);
        let ticket = grant.if_below(Reach::Anything).unwrap();
        let monitor = loom::thread::spawn(move || {
            let record = theirs.registry().workers.records.iter().next().unwrap();
            record.raise(ticket, Reach::Anything);
        });
        grant.close();
        grant.open(9, Reach::Own);
        monitor.join().unwrap();
        assert_eq!(grant.close(), Reach::Own);
    });
}

#[test]
fn deque_is_not_relabelled_under_a_waiter() {
    model(|| {
        let pool = Arc::new(FixedPool::new(Config::new(1)).0);
        let (registry, theirs) = (pool.registry(), Arc::clone(&pool));
        let push = |call: usize| {
            let label = Frame::label(None).map(|_| call);
            // SAFETY: the job does nothing, and the registry drops its injectors before its deques.
            let (job, allocate) = unsafe {
                let job = Job::new(ptr::without_provenance::<()>(call), |_, _| ());
                (job, || registry.deques.allocate(label, None))
            };
            assert!(registry.called_back.push_labelled(job, label, allocate).is_ok());
        };
        push(1);
        let waiter = loom::thread::spawn(move || {
            let stolen = theirs.registry().deques.steal_part_of(1, None);
            assert!(stolen.is_none_or(|(job, _)| job.data().addr() == 1));
        });
        registry.deques.steal_any(None);
        push(2);
        waiter.join().unwrap();
    });
}
