//! Promise 8, the builder, and dropping a pool.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use unsnag::{BuildError, Latch, Pool, PoolBuilder, TeamError};

use crate::{Count, compute_for, deadline, eventually, on};

/// The directories in `/proc` of the threads of the pool with this name. Linux can leave a live
/// thread out of the listing while others exit, so finding none proves little.
#[cfg(target_os = "linux")]
fn threads_named(name: &str) -> Vec<std::path::PathBuf> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let comm = |task: &std::path::Path| std::fs::read_to_string(task.join("comm"));
    tasks.filter(|task| comm(task).is_ok_and(|comm| comm.starts_with(name))).collect()
}

#[cfg(target_os = "linux")]
#[test]
fn idle_threads_exit_and_the_next_publisher_starts_them_again() {
    on(Pool::builder().threads(4).name("exits").idle_time(Duration::from_millis(50)), |pool| {
        for _ in 0..3 {
            let members = pool.team(6, |_| std::fs::canonicalize("/proc/thread-self").unwrap());
            let members = members.unwrap();
            assert_eq!(std::collections::BTreeSet::from_iter(&members).len(), 6);
            eventually(|| {
                members[1..].iter().all(|worker| !worker.exists())
                    && threads_named("exits").is_empty()
                    && pool.report().workers() == 0
            });
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn idle_workers_come_to_use_no_cpu() {
    on(Pool::builder().threads(4).name("rests").idle_time(Duration::MAX), |pool| {
        pool.team(4, |_| ()).unwrap();
        let run_time = |task: &std::path::PathBuf| std::fs::read(task.join("schedstat")).ok();
        let run_times = || threads_named("rests").iter().map(run_time).collect::<Vec<_>>();
        eventually(|| {
            let before = run_times();
            std::thread::sleep(Duration::from_millis(500));
            before == run_times()
        });
        assert!(pool.report().idle_workers() >= 3);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn kernels_on_a_pool_of_one_start_no_thread() {
    on(Pool::builder().threads(1).name("lonely"), |pool| {
        unsnag::Executor::run(pool, 7, &|| std::thread::sleep(Duration::from_millis(50)));
        assert!(threads_named("lonely").is_empty());
    });
}

#[test]
fn hooks_run_once_on_each_named_worker() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = |event: &'static str| {
        let events = Arc::clone(&events);
        move |index| {
            assert_eq!(std::thread::current().name(), Some(&*format!("hooked-{index}")));
            events.lock().unwrap().push((index, event));
        }
    };
    let builder = Pool::builder().threads(3).max_spares(0).name("hooked").idle_time(Duration::MAX);
    on(builder.on_start(log("start")).on_exit(log("exit")), |pool| pool.team(3, |_| ()).unwrap());
    let mut events = events.lock().unwrap().clone();
    events.sort_by_key(|&(index, _)| index);
    assert_eq!(events[..4], [(0, "start"), (0, "exit"), (1, "start"), (1, "exit")]);
}

#[test]
fn workers_get_the_stack_that_was_asked_for() {
    on(Pool::builder().threads(1).stack_size(64 << 20), |pool| {
        let task = pool.spawn(|| std::hint::black_box(&mut [1u8; 24 << 20])[0]);
        eventually(|| task.is_finished());
        assert_eq!(task.join(), 1);
    });
}

#[test]
fn pool_goes_on_when_the_system_refuses_threads() {
    let ran = Arc::new(Count::default());
    on(Pool::builder().threads(4).stack_size(1 << 60), |pool| {
        pool.for_each(0..1000, |_| pool.scope(|scope| scope.spawn(|_| ran.add())));
        assert_eq!(pool.spawn(|| 5).join(), 5);
        assert!(matches!(pool.team(2, |_| ()), Err(TeamError::Understaffed { found: 1, .. })));
        assert!(pool.report().recoveries().refused_threads > 0);
        let ran = Arc::clone(&ran);
        pool.spawn(move || ran.add());
    });
    assert_eq!(ran.get(), 1001, "the drop runs what no worker could");
}

#[test]
fn drop_waits_for_spawned_tasks() {
    let ran = Arc::new(Count::default());
    on(Pool::builder().threads(3), |pool| {
        for ran in std::iter::repeat_n(Arc::clone(&ran), 500) {
            pool.spawn(move || unsnag::spawn(move || ran.add()));
        }
    });
    assert_eq!(ran.get(), 500);
}

#[test]
fn pool_can_be_dropped_from_its_own_task() {
    for threads in [1, 4] {
        let pool = Arc::new(Pool::builder().threads(threads).build().unwrap());
        let (last_owner, alone) = (Arc::clone(&pool), Arc::new(Latch::new(1)));
        let (is_alone, (sender, receiver)) = (Arc::clone(&alone), mpsc::channel());
        pool.spawn(move || {
            is_alone.wait().unwrap();
            drop(Arc::into_inner(last_owner).unwrap());
            sender.send(unsnag::join(|| 1, || unsnag::spawn(|| 2).join())).unwrap();
        });
        drop(pool);
        alone.count_down();
        assert_eq!(deadline(|| "after the drop", || receiver.recv()), Ok((1, 2)));
    }
}

#[test]
fn bad_settings_are_named() {
    let message = |builder: unsnag::PoolBuilder| builder.build().unwrap_err().to_string();
    assert_eq!(message(Pool::builder().threads(0)), "threads is 0, but must be from 1 to 4096");
    assert!(message(Pool::builder().threads(usize::MAX)).starts_with("threads is"));
    assert!(message(Pool::builder().max_spares(usize::MAX)).starts_with("max_spares is"));
    assert_eq!(Pool::builder().name("a\0b").build().unwrap_err(), BuildError::Name);
}

#[test]
fn global_pool_cannot_be_configured_after_use() {
    assert_eq!(unsnag::join(|| 1, || 2), (1, 2));
    assert_eq!(Pool::builder().build_global(), Err(BuildError::GlobalExists));
}

#[test]
fn awaited_task_runs_however_long_ago_its_thread_was_refused() {
    on(Pool::builder().threads(2).stack_size(1 << 60), |pool| {
        for millis in [0, 30, 55, 60, 65] {
            let task = std::pin::pin!(pool.spawn(|| 5));
            std::thread::sleep(Duration::from_millis(millis));
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            assert_eq!(task.poll(&mut context), std::task::Poll::Ready(5));
        }
    });
}

#[test]
fn exit_hook_that_uses_the_pool_does_not_keep_it_alive() {
    let builder = Pool::builder().threads(2).on_exit(|_| _ = unsnag::join(|| (), || ()));
    on(builder, |pool| pool.team(2, |_| ()).unwrap());
}

thread_local! {
    static AT_EXIT: RefCell<Option<OnDrop>> = const { RefCell::new(None) };
}

struct OnDrop(Arc<dyn Fn() + Send + Sync>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// A pool whose workers each run `destructor` as a thread-local's, and a count of those workers.
fn with_destructor(destructor: impl Fn() + Send + Sync + 'static) -> (PoolBuilder, Arc<Count>) {
    let (destructor, started) = (Arc::new(destructor), Arc::new(Count::default()));
    let count = Arc::clone(&started);
    let builder = Pool::builder().threads(2).on_start(move |_| {
        count.add();
        AT_EXIT.set(Some(OnDrop(destructor.clone())));
    });
    (builder, started)
}

#[test]
fn drop_waits_for_thread_local_destructors() {
    for idle_time in [Duration::ZERO, Duration::MAX] {
        let ended = Arc::new(Count::default());
        let count = Arc::clone(&ended);
        let slow = move || (std::thread::sleep(Duration::from_millis(100)), count.add()).1;
        let (builder, started) = with_destructor(slow);
        on(builder.idle_time(idle_time), |pool| pool.team(5, |_| ()).unwrap());
        assert!(started.get() >= 4);
        assert_eq!(ended.get(), started.get());
    }
}

#[test]
fn thread_local_destructor_that_uses_the_pool_starts_no_worker() {
    static POOL: OnceLock<Pool> = OnceLock::new();
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    let (builder, started) = with_destructor(|| {
        POOL.get().unwrap().for_each(0..100, |_| compute_for(1000));
        ENDED.fetch_add(1, SeqCst);
    });
    let pool = POOL.get_or_init(|| builder.idle_time(Duration::ZERO).build().unwrap());
    pool.team(2, |_| ()).unwrap();
    // A worker that a destructor started would be counted before that destructor ended.
    deadline(|| pool.report(), || eventually(|| ENDED.load(SeqCst) == started.get()));
}

#[test]
fn forgotten_tasks_and_pools_still_run_their_work() {
    let (pool, done) = (Pool::builder().threads(2).build().unwrap(), Arc::new(Latch::new(1)));
    let theirs = Arc::clone(&done);
    let task = pool.spawn(move || theirs.count_down());
    // A static is never dropped, and unlike `mem::forget` leaves a leak checker nothing to report.
    static FORGOTTEN: Mutex<Option<(unsnag::Task<()>, Pool)>> = Mutex::new(None);
    *FORGOTTEN.lock().unwrap() = Some((task, pool));
    deadline(|| "for a forgotten task", || done.wait()).unwrap();
}
