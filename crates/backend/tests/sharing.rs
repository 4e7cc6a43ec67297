//! One device among many threads, and across a fork.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use unsnag::Tensor;
use unsnag_backend::{Device, Error, Graph, Optimizer, Parameter, Plan, Value};

type Outcome<T = ()> = Result<T, Error>;

/// A parameter whose elements each step lowers by one, with the graph's read of it and its step.
fn counter(device: &Device) -> Outcome<(Parameter, Graph, [Value; 2])> {
    let (weights, mut graph) = (device.parameter("w", Tensor::zeros(&[1 << 15])?)?, Graph::new());
    let w = graph.parameter(&weights);
    let loss = graph.sum(w, &[0])?;
    let step = graph.minimize(loss, Optimizer::sgd(1.0))?;
    Ok((weights, graph, [w, step]))
}

#[test]
fn neither_training_nor_a_crowd_of_readers_starves() -> Outcome {
    const READERS: usize = 200;
    let device = Device::builder().threads(2).build()?;
    let (_weights, graph, [w, step]) = counter(&device)?;
    let mut training = device.compile(&graph, &[step])?;
    let (is_over, reads) = (AtomicBool::new(false), [(); READERS].map(|()| AtomicUsize::new(0)));
    std::thread::scope(|scope| {
        for reads in &reads {
            let (mut plan, is_over) = (device.compile(&graph, &[w]).unwrap(), &is_over);
            scope.spawn(move || {
                let mut last = f32::NAN;
                while !is_over.load(Relaxed) {
                    let seen = plan.run(&[]).unwrap()[0].get(&[0]).unwrap();
                    reads.fetch_add(usize::from(seen != last), Relaxed);
                    last = seen;
                }
            });
        }
        // Neither side starves: steps go on until every reader has seen twenty of them.
        while reads.iter().any(|reads| reads.load(Relaxed) < 20) {
            training.run(&[]).unwrap();
        }
        is_over.store(true, Relaxed);
    });
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn child_forked_during_calls_works_or_gets_an_error() -> Outcome {
    fn use_everything(device: &Device, weights: &Parameter, plans: &mut [Plan]) -> Outcome {
        let seen = weights.to_tensor()?.into_vec();
        assert!(seen.iter().all(|&weight| weight == seen[0]), "half a step was seen");
        plans.iter_mut().try_for_each(|plan| plan.run(&[]).map(drop))?;
        device.parameter("child's", Tensor::zeros(&[1])?).map(drop)
    }

    let device = Device::builder().threads(2).build()?;
    let (weights, graph, outputs) = counter(&device)?;
    let mut plans = outputs.map(|output| device.compile(&graph, &[output]).unwrap());
    let is_over = AtomicBool::new(false);
    let statuses: Vec<_> = std::thread::scope(|scope| {
        for output in outputs {
            let (device, graph, is_over) = (&device, &graph, &is_over);
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    device.compile(graph, &[output]).unwrap().run(&[]).unwrap();
                }
            });
        }
        // SAFETY: the child calls only the allocator and the backend, which both allow for a fork. It
        // ends in `_exit`, so it never unwinds into the scope of threads that it does not have.
        let fork = |_| unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(60);
                let trial =
                    std::panic::AssertUnwindSafe(|| use_everything(&device, &weights, &mut plans));
                libc::_exit(match std::panic::catch_unwind(trial) {
                    Ok(Ok(())) => 0,
                    Ok(Err(Error::Torn { .. })) => 1,
                    Ok(Err(error)) if error.to_string().contains("was forked") => 1,
                    _ => 2,
                });
            }
            libc::waitpid(child, &mut status, 0);
            libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status))
        };
        let statuses = (0..200).map(fork).collect();
        is_over.store(true, Relaxed);
        statuses
    });
    assert!(statuses.iter().all(|status| matches!(status, Some(0 | 1))), "{statuses:?}");
    assert!(statuses.contains(&Some(0)));
    Ok(())
}
