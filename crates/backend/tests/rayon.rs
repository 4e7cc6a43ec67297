//! On rayon's pools, and beside them.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use unsnag::{CurrentRayonPool, Executor, Latch, Matmul, Pool, Serial, Tensor};
use unsnag_backend::{Device, Error, Graph, Optimizer, Window};
use unsnag_testkit::deadline;

fn rayon_pool(threads: usize) -> Arc<ThreadPool> {
    Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
}

fn wavy(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |i| (i as f32 * 0.7).sin() / 8.0).unwrap()
}

fn product(executor: &dyn Executor) -> Result<Tensor<f32>, unsnag::Error> {
    let mut out = Tensor::zeros(&[190, 170])?;
    Matmul::new(&wavy(&[190, 300]), &wavy(&[300, 170])).run(executor, &mut out).map(|()| out)
}

fn trained(executor: impl Executor + Send + 'static) -> Result<[Tensor<f32>; 2], Error> {
    let (device, mut graph) = (Device::builder().executor(executor).build()?, Graph::new());
    let filter = device.parameter("filter", wavy(&[32, 16, 3, 3]))?;
    let weights = device.parameter("weights", wavy(&[30, 90]))?;
    let (x, f, w) = (
        graph.constant(wavy(&[2, 16, 32, 32])),
        graph.parameter(&filter),
        graph.parameter(&weights),
    );
    let x = graph.conv(x, f, &Window::new())?;
    let x = graph.matmul(x, w).and_then(|x| graph.tanh(x))?;
    let loss = graph.mean(x, &[0, 1, 2, 3])?;
    let step = graph.minimize(loss, Optimizer::adam(0.01))?;
    let mut plan = device.compile(&graph, &[step])?;
    (0..3).try_for_each(|_| plan.run(&[]).map(drop))?;
    Ok([filter.to_tensor()?, weights.to_tensor()?])
}

#[test]
fn kernels_and_plans_keep_their_bits_and_make_no_pool_of_ours() {
    let wanted = (product(&Serial), trained(Serial));
    let here = || (product(&CurrentRayonPool), trained(CurrentRayonPool));
    deadline(
        || "on rayon",
        || {
            assert!(here() == wanted);
            for pool in [1, 2, 7].map(rayon_pool) {
                assert!((product(&pool), trained(Arc::clone(&pool))) == wanted);
                assert!(pool.install(|| (0..8).into_par_iter().all(|_| here() == wanted)));
            }
        },
    );
    assert_eq!(Pool::builder().build_global(), Ok(()));
}

#[test]
fn calls_from_every_rayon_worker_end_even_with_a_lock_held() {
    for (theirs, ours) in [(1, 1), (4, 1), (2, 2), (8, 3)] {
        let (pool, lock) = (Pool::builder().threads(ours).build().unwrap(), Mutex::new(0));
        let call = |_| {
            assert_eq!(pool.team(3, |member| member.wait()), Ok(vec![Ok(()); 3]));
            let mut held = lock.lock().unwrap();
            *held +=
                pool.map_reduce(0..4, |_| product(&pool).map_or(0, |_| 1), |a, b| a + b).unwrap();
        };
        deadline(
            || pool.report(),
            || rayon_pool(theirs).install(|| (0..20).into_par_iter().for_each(call)),
        );
        assert_eq!(lock.into_inner().unwrap(), 80);
    }
}

#[test]
fn call_back_into_a_rayon_pool_with_no_free_worker_is_reported() {
    let (host, (sender, reports)) = (rayon_pool(1), mpsc::channel());
    let builder = Pool::builder().threads(2).stall_time(Duration::from_millis(300));
    let pool = builder.on_stall(move |report| _ = sender.send(report.to_string())).build().unwrap();
    // These threads stay stuck until the process ends.
    Arc::clone(&host).spawn(move || {
        let stolen = Latch::new(1);
        _ = pool.join(|| stolen.wait(), || (stolen.count_down(), host.install(|| ())));
    });
    let is_it = |report: &String| {
        report.contains("is blocked on something that the pool does not know")
            && report.contains("waits in join at crates/backend/tests/rayon.rs")
    };
    assert!(deadline(|| "no report came", || reports.iter().any(|report| is_it(&report))));
}
