//! What a device really holds, against what its plans report. Allocations are counted by thread.

use allocation_counter::measure;
use unsnag::{Serial, Tensor};
use unsnag_backend::{Device, Error, Graph, Optimizer, Value};

type Outcome<T = ()> = Result<T, Error>;

fn ones(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |_| 1.0).unwrap()
}

/// Checks that the report is above the peak of compiling, and what stays; and not by half.
fn assert_reported(device: &Device, graph: &Graph, output: Value) {
    let mut plan = None;
    let used = measure(|| plan = Some(device.compile(graph, &[output]).unwrap()));
    let memory = plan.unwrap().memory();
    let peak = memory.total() - memory.parameters;
    for (reported, used) in
        [(peak, used.bytes_max as usize), (peak - memory.compiling, used.bytes_current as usize)]
    {
        assert!(used <= reported && reported <= 2 * used + (1 << 20), "{used} for {memory:?}");
    }
}

#[test]
fn lists_of_a_deep_graph_are_counted() -> Outcome {
    for shape in [&[2, 4][..], &[2, 1, 2, 4], &[2, 1, 2, 1, 2, 2, 4]] {
        let (device, mut graph) = (Device::builder().executor(Serial).build()?, Graph::new());
        let mut x = graph.input("x", shape)?;
        for layer in 0..3000 {
            let weights = graph.parameter(&device.parameter(&format!("w{layer}"), ones(&[4]))?);
            x = graph.multiply(x, weights).and_then(|x| graph.tanh(x))?;
        }
        assert_reported(&device, &graph, x);
        let loss = graph.sum(x, &Vec::from_iter(0..shape.len()))?;
        let step = graph.minimize(loss, Optimizer::sgd(0.1))?;
        assert_reported(&device, &graph, step);
    }
    Ok(())
}

#[test]
fn temporaries_of_folding_are_counted_and_given_back() -> Outcome {
    const BYTES: usize = 1 << 20;
    let mut graph = Graph::new();
    let start = graph.constant(ones(&[BYTES / 4]));
    let terms: Vec<_> = (0..20).map(|_| graph.tanh(start).unwrap()).collect();
    let sum = terms.into_iter().try_fold(start, |sum, term| graph.subtract(sum, term))?;
    assert_reported(&Device::builder().executor(Serial).build()?, &graph, sum);

    let limited = |bytes| Device::builder().threads(1).memory_limit(bytes).build().unwrap();
    assert!(matches!(limited(10 * BYTES).compile(&graph, &[sum]), Err(Error::MemoryLimit { .. })));
    let device = limited(25 * BYTES);
    let _plans = [device.compile(&graph, &[sum])?, device.compile(&graph, &[sum])?];
    Ok(())
}

#[test]
fn threads_that_take_turns_at_a_plan_keep_no_scratch() -> Outcome {
    let (device, mut graph) = (Device::builder().threads(1).build()?, Graph::new());
    let w = graph.parameter(&device.parameter("w", ones(&[500, 500]))?);
    let square = graph.matmul(w, w)?;
    let mut plan = device.compile(&graph, &[square])?;
    assert!(plan.memory().scratch > 100_000);
    plan.run(&[])?;
    for _ in 0..3 {
        let run = || measure(|| _ = plan.run(&[]).unwrap());
        let used = std::thread::scope(|scope| scope.spawn(run).join().unwrap());
        assert!(used.bytes_current < 1000, "{used:?}");
    }
    Ok(())
}

#[test]
fn load_holds_no_copy_of_the_file_and_keeps_to_the_limit() -> Outcome {
    const LEN: usize = 1 << 20;
    let (path, limit) = (tempfile::NamedTempFile::new().unwrap(), 5 * LEN);
    let [trained, limited] =
        [usize::MAX, limit].map(|bytes| Device::builder().memory_limit(bytes).build().unwrap());
    let [weights, _others] =
        [&trained, &limited].map(|it| it.parameter("w", ones(&[LEN])).unwrap());
    trained.save(&path)?;
    assert!(measure(|| limited.load(&path).unwrap()).bytes_max < 200_000);

    let mut graph = Graph::new();
    let w = graph.parameter(&weights);
    let step = graph.descend(w, w, Optimizer::adam(0.1))?;
    trained.compile(&graph, &[step])?;
    trained.save(&path)?;
    assert!(
        limited.load(&path).unwrap_err().to_string().contains("the file's state of the optimizer")
    );
    Ok(())
}

#[test]
fn graph_whose_lists_are_past_the_limit_is_refused_before_they_are_made() -> Outcome {
    const LIMIT: usize = 4 << 20;
    let (device, mut graph) = (Device::builder().memory_limit(LIMIT).build()?, Graph::new());
    let start = graph.input("x", &[4])?;
    let end = (0..100_000).try_fold(start, |x, _| graph.tanh(x))?;
    let refuse =
        || assert!(matches!(device.compile(&graph, &[end]), Err(Error::MemoryLimit { .. })));
    assert!(measure(refuse).bytes_max < LIMIT as u64);
    Ok(())
}
