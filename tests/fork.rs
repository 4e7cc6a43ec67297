//! A forked child can use the pools that it inherits, whatever they were doing.
#![cfg(unix)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use unsnag::{Matmul, Pool, Tensor};
use unsnag_testkit::{deadline, eventually};

/// Runs `body` in a child, which an alarm ends if it hangs.
#[track_caller]
fn in_child(body: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the child leaves by `_exit`, and the status is valid to write.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(100);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the child failed or hung");
}

/// A team can meet only on threads that run at once.
fn compute_in_parallel(pool: &Pool) {
    assert_eq!(pool.team(3, |member| member.wait()), Ok(vec![Ok(()); 3]));
    let ones = Tensor::from_fn(&[150, 150], |_| 1.0f32).unwrap();
    let mut square = Tensor::zeros(&[150, 150]).unwrap();
    Matmul::new(&ones, &ones).run(pool, &mut square).unwrap();
    assert!(square.as_slice().iter().all(|&sum| sum == 150.0));
}

/// It is the only test, since another's thread could hold a lock of the harness at a fork.
#[test]
fn children_compute_in_parallel_with_their_parents_settings() {
    Pool::builder().threads(5).build_global().unwrap();
    let mut own = Some(Pool::builder().threads(2).build().unwrap());
    // The thread that forks must own the pool, since a child reuses or frees the others' stacks.
    let mut fork = move || {
        in_child(|| {
            assert_eq!(Pool::global().threads(), 5);
            assert_eq!(Pool::global().report().workers(), 0);
            compute_in_parallel(Pool::global());
            compute_in_parallel(own.as_ref().unwrap());
            in_child(|| compute_in_parallel(Pool::global()));
            drop(own.take());
        });
        compute_in_parallel(own.as_ref().unwrap());
    };
    let is_over = AtomicBool::new(false);
    let until_over = |work: fn()| {
        while !is_over.load(Relaxed) {
            work();
        }
    };
    deadline(
        || Pool::global().report(),
        || {
            // Unused, asleep, and then busy while other threads come and go.
            fork();
            compute_in_parallel(Pool::global());
            eventually(|| {
                let report = Pool::global().report();
                report.idle_workers() == report.workers()
            });
            fork();
            unfinished_task_stays_with_the_parent();
            std::thread::scope(|scope| {
                scope.spawn(|| until_over(|| compute_in_parallel(Pool::global())));
                scope.spawn(|| {
                    until_over(|| compute_in_parallel(&Pool::builder().build().unwrap()))
                });
                let forks = scope.spawn(move || (0..200).for_each(|_| fork())).join();
                is_over.store(true, Relaxed);
                forks.unwrap();
            });
        },
    );
}

fn unfinished_task_stays_with_the_parent() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut task = Some(unsnag::spawn(move || receiver.recv()));
    in_child(|| assert!(catch_unwind(AssertUnwindSafe(|| task.take().unwrap().join())).is_err()));
    sender.send(3).unwrap();
    assert_eq!(task.unwrap().join(), Ok(3));
}
