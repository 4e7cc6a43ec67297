//! Plans that borrow their memory, and what they count against a limit.

use unsnag::CancelToken;
use unsnag_backend::{Constant, Device, Error, Graph, Optimizer, SharedPlan, Value, Workspace};

use crate::{Outcome, assert_refused, random};

const WEIGHTS: usize = 1000 * 1000 * 4;

fn layer(device: &Device, weights: &Constant, rows: usize) -> Outcome<(SharedPlan, Value)> {
    let mut graph = Graph::new();
    let (x, weights) = (graph.input("x", &[rows, 1000])?, graph.shared_constant(weights));
    let y = graph.matmul(x, weights).and_then(|it| graph.tanh(it))?;
    Ok((device.compile_shared(&graph, &[y])?, x))
}

#[test]
fn weights_count_once_however_many_plans_have_them() -> Outcome {
    let device = Device::builder().threads(1).memory_limit(WEIGHTS * 3 / 2).build()?;
    let [weights, others] = [1, 2].map(|seed| Constant::from(random(&[1000, 1000], seed)));
    let plans = (1..=20).map(|rows| layer(&device, &weights, rows)).collect::<Outcome<Vec<_>>>()?;
    assert!(matches!(layer(&device, &others, 1), Err(Error::MemoryLimit { .. })));
    drop(plans);
    layer(&device, &others, 1).map(drop)
}

#[test]
fn threads_run_one_plan_at_once_and_can_be_cancelled() -> Outcome {
    let (plan, x) =
        layer(&Device::builder().threads(2).build()?, &random(&[1000, 1000], 0).into(), 40)?;
    let run = |seed: u64| {
        plan.run(&mut Workspace::new(), &[(x, random(&[1000, 40], seed).view().t().into())])
    };
    std::thread::scope(|scope| {
        for (seed, thread) in (0..).zip([0, 1, 2, 3].map(|seed| scope.spawn(move || run(seed)))) {
            assert!(
                thread.join().unwrap().unwrap()[0].as_bytes() == run(seed).unwrap()[0].as_bytes()
            );
        }
    });
    let token = CancelToken::new();
    token.cancel();
    assert_refused(unsnag::with_cancel(&token, || run(0)), "cancelled");
    assert_refused(plan.run(&mut Workspace::new(), &[]), "\"x\" was not given");
    Ok(())
}

#[test]
fn outputs_that_are_inputs_constants_or_each_other_are_arrays_of_their_own() -> Outcome {
    let (device, mut graph, data) = (Device::builder().build()?, Graph::new(), random(&[2, 2], 0));
    let (x, fixed, parameter) = (
        graph.input("x", &[2, 2])?,
        graph.constant(data.clone()),
        device.parameter("w", data.clone())?,
    );
    let (w, same) = (graph.parameter(&parameter), graph.concat(&[x], 0)?);
    let plan = device.compile_shared(&graph, &[x, fixed, w, same, same])?;
    for output in plan.run(&mut Workspace::new(), &[(x, data.view().into())])? {
        assert_eq!(output.as_slice::<f32>()?, data.as_slice());
    }
    let step = graph.descend(w, x, Optimizer::sgd(1.0))?;
    assert_refused(device.compile_shared(&graph, &[step]), "cannot update");
    Ok(())
}

#[test]
fn room_that_an_earlier_plan_needed_is_given_up_for_a_later() -> Outcome {
    let (device, mut graph, mut workspace) = (
        Device::builder().threads(1).memory_limit(1 << 20).build()?,
        Graph::new(),
        Workspace::new(),
    );
    let one = graph.constant(random(&[], 0));
    let large = graph.broadcast(one, &[180_000]).and_then(|it| graph.tanh(it))?;
    let total = graph.max(large, &[0])?;
    for output in [total, large, total] {
        device.compile_shared(&graph, &[output])?.run(&mut workspace, &[])?;
    }
    Ok(())
}

#[test]
fn settled_values_are_not_computed_again() -> Outcome {
    let (device, mut graph, data) = (Device::builder().build()?, Graph::new(), random(&[2, 3], 0));
    let x = graph.input("x", &[2, 3])?;
    let turned = graph.permute(x, &[1, 0]).and_then(|it| graph.relu(it))?;
    let row = graph.slice(turned, 0, 1..2)?;
    let run = |graph: &Graph, outputs: &[Value]| {
        device
            .compile_shared(graph, outputs)?
            .run(&mut Workspace::new(), &[(x, data.view().into())])
    };
    let wanted = graph.settle(row, &[row], run)?;
    assert_eq!(
        crate::values::<f32>(&graph, row)?,
        wanted.as_slice::<f32>()?,
        "it needs no input now"
    );
    assert_eq!(wanted.as_slice::<f32>()?, [1, 4].map(|at| data.as_slice()[at].max(0.0)));
    Ok(())
}
