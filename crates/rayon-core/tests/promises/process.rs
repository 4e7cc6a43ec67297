//! Forks, and the threads of the whole process.

use std::panic::catch_unwind;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rayon::prelude::*;
use unsnag::{CurrentPool, CurrentRayonPool, Executor, Matmul, Tensor};

use crate::{in_own_process, linger};

const THREE_THREADS: [(&str, &str); 1] = [("RAYON_NUM_THREADS", "3")];

fn compute_on_three_threads() {
    let all = Barrier::new(3);
    rayon::broadcast(|_| all.wait());
    assert_eq!((0..1000).into_par_iter().sum::<u32>(), 499_500);
}

#[test]
fn forked_child_can_use_the_global_pool() {
    let in_child = || {
        let mut status = 0;
        // SAFETY: the child leaves by `_exit`, and the status is valid to write.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(100);
                libc::_exit(catch_unwind(compute_on_three_threads).is_err().into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0, "the child failed or hung");
    };
    in_own_process(&THREE_THREADS, || {
        compute_on_three_threads();
        in_child();
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    (0..8).into_par_iter().for_each(|_| linger());
                }
            });
            (0..20).for_each(|_| in_child());
            is_over.store(true, SeqCst);
        });
    });
}

fn multiply(executor: &impl Executor) {
    let ones = Tensor::from_fn(&[200, 200], |_| 1.0f32).unwrap();
    let mut square = Tensor::zeros(&[200, 200]).unwrap();
    Matmul::new(&ones, &ones).run(executor, &mut square).unwrap();
    assert!(square.as_slice().iter().all(|&sum| sum == 200.0));
}

#[test]
fn kernels_run_on_rayons_workers_and_start_no_second_pool() {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    in_own_process(&THREE_THREADS, || {
        let (before, caller) = (threads(), std::thread::current().id());
        multiply(&CurrentPool);
        multiply(&CurrentRayonPool);
        (0..4).into_par_iter().for_each(|_| multiply(&CurrentPool));
        let both = Barrier::new(2);
        CurrentPool.run(1, &|| {
            assert!(
                rayon::current_thread_index().is_some() || std::thread::current().id() == caller
            );
            both.wait();
        });
        // The workers, and the monitor.
        assert!(threads() <= before + 4);
    });
}

#[test]
fn rayon_call_from_unsnags_pool_ends_while_every_worker_waits_there() {
    let printed = in_own_process(&THREE_THREADS, || {
        let pool = unsnag::Pool::builder().threads(8).build().unwrap();
        rayon::broadcast(|_| {
            let both = Barrier::new(2);
            let sum = || (both.wait(), (0..1000).into_par_iter().sum::<u32>()).1;
            assert_eq!(pool.join(sum, sum), (499_500, 499_500));
        });
    });
    assert_eq!(printed, "");
}

#[test]
fn worker_that_waits_in_unsnags_pool_runs_no_task_of_rayons() {
    in_own_process(&[("RAYON_NUM_THREADS", "1"), ("UNSNAG_STALL_TIME", "0.1")], || {
        let pool = unsnag::Pool::builder().threads(2).build().unwrap();
        let (both, (sender, receiver)) = (Barrier::new(2), std::sync::mpsc::channel());
        rayon::scope(|scope| {
            let spawn = || (scope.spawn(move |_| receiver.recv().unwrap()), both.wait());
            pool.join(spawn, || {
                (both.wait(), unsnag::blocking(|| (0..2500).for_each(|_| linger())))
            });
            sender.send(()).unwrap();
        });
    });
}

#[test]
fn unsnags_own_calls_keep_their_spares() {
    in_own_process(&[("RAYON_NUM_THREADS", "1")], || {
        rayon::scope(|_| {
            let latch = unsnag::Latch::new(1);
            unsnag::join(|| latch.wait().unwrap(), || latch.count_down());
        });
    });
}
