//! Compiling and running: fusion, updates, memory, threads and errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use unsnag::{CancelToken, Executor, Pool, Serial, Tensor, View};
use unsnag_backend::{Device, Error, Graph, Optimizer, Parameter, Value, Window};

type Outcome<T = ()> = Result<T, Error>;

fn wavy(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |i| (i as f32 * 0.7).sin() / 8.0).unwrap()
}

fn device() -> Device {
    Device::builder().threads(2).build().unwrap()
}

struct Network {
    graph: Graph,
    loss: Value,
    parameters: Vec<Parameter>,
    /// Every value on the way, so that asking for them all rules out fusion.
    between: Vec<Value>,
}

fn network(device: &Device, layers: usize, [batch, width]: [usize; 2]) -> Outcome<Network> {
    let (mut graph, mut parameters, mut between) = (Graph::new(), Vec::new(), Vec::new());
    let mut x = graph.constant(wavy(&[batch, width]));
    for layer in 0..layers {
        let weights = device.parameter(&format!("w{layer}"), wavy(&[width, width]))?;
        let bias = device.parameter(&format!("b{layer}"), wavy(&[width]))?;
        let (w, b) = (graph.parameter(&weights), graph.parameter(&bias));
        let product = graph.matmul(x, w)?;
        let sum = graph.add(b, product)?;
        x = graph.relu(sum)?;
        parameters.extend([weights, bias]);
        between.extend([product, sum]);
    }
    let targets =
        graph.constant(Tensor::from_fn(&[batch, width], |i| f32::from(i % (width + 1) == 0))?);
    let loss = graph.softmax_cross_entropy(x, targets)?;
    Ok(Network { graph, loss, parameters, between })
}

#[test]
fn fused_step_equals_subtracting_the_unfused_gradients() -> Outcome {
    let device = device();
    let Network { mut graph, loss, parameters, between } = network(&device, 3, [9, 21])?;
    let values: Vec<Value> =
        parameters.iter().map(|parameter| graph.parameter(parameter)).collect();
    let outputs = [graph.gradients(loss, &values)?, between].concat();
    let mut unfused = device.compile(&graph, &outputs)?;
    let gradients = unfused.run(&[])?;
    let before: Vec<_> = parameters.iter().map(Parameter::to_tensor).collect::<Outcome<_>>()?;

    let step = graph.minimize(loss, Optimizer::sgd(0.5))?;
    let mut plan = device.compile(&graph, &[step, values[0]])?;
    assert_eq!(
        plan.run(&[])?[1].to_vec()?,
        before[0].as_slice(),
        "ops see the parameters from before"
    );
    for ((parameter, before), gradient) in parameters.iter().zip(&before).zip(&gradients) {
        assert!(gradient.iter().any(|slope| slope.abs() > 1e-4));
        let wanted =
            before.view().iter().zip(gradient.iter()).map(|(weight, slope)| weight - 0.5 * slope);
        assert!(
            parameter
                .to_tensor()?
                .view()
                .iter()
                .zip(wanted)
                .all(|(got, wanted)| (got - wanted).abs() < 1e-6)
        );
    }
    Ok(())
}

#[test]
fn sgd_sums_the_gradient_of_a_filter_straight_into_it() -> Outcome {
    let (device, mut graph, before) = (device(), Graph::new(), wavy(&[48, 64, 3, 3]));
    let filter = device.parameter("filter", before.clone())?;
    let (image, weights) = (graph.constant(wavy(&[1, 64, 3, 4])), graph.parameter(&filter));
    let result = graph.conv(image, weights, &Window::new())?;
    let loss = graph.mean(result, &[0, 1, 2, 3])?;
    let gradient = graph.gradients(loss, &[weights])?;
    let gradient = device.compile(&graph, &gradient)?.run(&[])?[0].to_vec()?;
    assert!(gradient.iter().any(|slope| slope.abs() > 1e-4));

    let step = graph.minimize(loss, Optimizer::sgd(0.5))?;
    let mut plan = device.compile(&graph, &[step])?;
    // The forward pass may hold one copy of the filter. A stored gradient would take two.
    assert!(plan.memory().arena < size_of_val(before.as_slice()) * 3 / 2);
    plan.run(&[])?;
    let wanted = before.as_slice().iter().zip(gradient).map(|(weight, slope)| weight - 0.5 * slope);
    assert_eq!(filter.to_tensor()?.into_vec(), Vec::from_iter(wanted));
    Ok(())
}

#[test]
fn parameters_in_each_others_gradients_are_updated_from_their_old_values() -> Outcome {
    let (device, mut graph) = (device(), Graph::new());
    let a = device.parameter("a", Tensor::from_vec(vec![2.0], &[1, 1])?)?;
    let b = device.parameter("b", Tensor::from_vec(vec![3.0], &[1, 1])?)?;
    let factors = [graph.parameter(&a), graph.parameter(&b)];
    let loss = graph.matmul(factors[0], factors[1])?;
    let step = graph.minimize(loss, Optimizer::sgd(1.0))?;
    device.compile(&graph, &[step])?.run(&[])?;
    assert_eq!((a.to_tensor()?.into_vec(), b.to_tensor()?.into_vec()), (vec![-1.0], vec![1.0]));
    Ok(())
}

#[test]
fn training_gives_the_same_bits_on_any_executor() -> Outcome {
    let train = |device: Device| -> Outcome<Vec<Tensor<f32>>> {
        let Network { mut graph, loss, parameters, .. } = network(&device, 4, [131, 203])?;
        let step = graph.minimize(loss, Optimizer::sgd(0.1))?;
        let mut plan = device.compile(&graph, &[step])?;
        (0..3).try_for_each(|_| plan.run(&[]).map(drop))?;
        parameters.iter().map(Parameter::to_tensor).collect()
    };
    let wanted = train(Device::builder().executor(Serial).build()?)?;
    for threads in [2, 5, 48] {
        assert_eq!(train(Device::builder().threads(threads).build()?)?, wanted);
    }
    assert_eq!(
        train(Device::builder().executor(Arc::new(Pool::builder().threads(3).build()?)).build()?)?,
        wanted
    );
    Ok(())
}

#[test]
fn independent_ops_run_side_by_side_and_each_in_parallel() -> Outcome {
    #[derive(Default)]
    struct Nesting {
        depth: AtomicUsize,
        deepest: AtomicUsize,
    }
    impl Executor for Nesting {
        fn parallelism(&self) -> usize {
            4
        }
        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            self.deepest.fetch_max(self.depth.fetch_add(1, Relaxed) + 1, Relaxed);
            work();
            self.depth.fetch_sub(1, Relaxed);
        }
    }
    let nesting = Arc::new(Nesting::default());
    let device = Device::builder().executor(Arc::clone(&nesting)).build()?;
    let mut graph = Graph::new();
    let x = graph.constant(wavy(&[200, 200]));
    let products = [graph.matmul(x, x)?, graph.matmul(x, x)?];
    device.compile(&graph, &products)?.run(&[])?;
    assert_eq!(nesting.deepest.load(Relaxed), 2);
    Ok(())
}

#[test]
fn long_chain_works_in_place_and_takes_no_stack() -> Outcome {
    let mut graph = Graph::new();
    let (start, one) =
        (graph.input("start", &[64])?, graph.constant(Tensor::from_vec(vec![1.0], &[])?));
    let end = (0..100_000).try_fold(start, |x, _| graph.add(x, one))?;
    let mut plan = device().compile(&graph, &[end])?;
    assert_eq!(plan.memory().arena, 64 * 4);
    assert_eq!(plan.run(&[(start, View::new(&[7.0; 64], &[64])?)])?[0].to_vec()?, [100_007.0; 64]);
    Ok(())
}

#[test]
fn readers_never_see_half_of_a_step() -> Outcome {
    let (device, mut graph) = (device(), Graph::new());
    let weights = device.parameter("w", Tensor::zeros(&[1 << 17])?)?;
    let w = graph.parameter(&weights);
    let loss = graph.sum(w, &[0])?;
    let step = graph.minimize(loss, Optimizer::sgd(1.0))?;
    std::thread::scope(|scope| {
        for output in [w, w, step, step] {
            let mut plan = device.compile(&graph, &[output]).unwrap();
            scope.spawn(move || {
                for _ in 0..50 {
                    let seen = plan.run(&[]).unwrap()[0].to_vec().unwrap();
                    assert!(seen.iter().all(|&weight| weight == seen[0]));
                }
            });
        }
    });
    assert_eq!(weights.to_tensor()?.as_slice()[0], -100.0);
    Ok(())
}

#[test]
fn cancelled_step_happens_whole_or_not_at_all() -> Outcome {
    /// Cancels at a poll of its choice, through a token or by itself.
    struct CancelAfter(AtomicIsize, Option<CancelToken>);
    impl Executor for CancelAfter {
        fn parallelism(&self) -> usize {
            self.1
                .as_ref()
                .inspect(|it| _ = (self.0.fetch_sub(1, Relaxed) <= 0).then(|| it.cancel()));
            2
        }
        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            work();
        }
        fn is_cancelled(&self) -> bool {
            self.1.is_none() && self.0.fetch_sub(1, Relaxed) <= 0
        }
    }
    let step = |polls: isize, by_token: bool| -> Outcome<(bool, isize, Vec<Tensor<f32>>)> {
        let token = CancelToken::new();
        let executor = Arc::new(CancelAfter(isize::MAX.into(), by_token.then(|| token.clone())));
        let device = Device::builder().executor(Arc::clone(&executor)).build()?;
        let Network { mut graph, loss, parameters, .. } = network(&device, 3, [130, 130])?;
        let step = graph.minimize(loss, Optimizer::sgd(1.0))?;
        let mut plan = device.compile(&graph, &[step])?;
        executor.0.store(polls, Relaxed);
        let outcome = unsnag::with_cancel(&token, || plan.run(&[]).map(drop));
        assert!([Ok(()), Err(unsnag::Error::Cancelled.into())].contains(&outcome));
        let values = parameters.iter().map(Parameter::to_tensor).collect::<Outcome<_>>()?;
        Ok((outcome.is_ok(), polls - executor.0.load(Relaxed), values))
    };
    for by_token in [false, true] {
        let (_, polls, after) = step(isize::MAX, by_token)?;
        let before: Vec<_> = after.iter().map(|values| wavy(values.shape())).collect();
        let mut ended = 0;
        for poll in 0..polls {
            let (has_ended, _, values) = step(poll, by_token)?;
            assert!(values == *if has_ended { &after } else { &before }, "at poll {poll}");
            ended += isize::from(has_ended);
        }
        assert!(before != after && ended < polls && (ended > 0 || !by_token));
    }
    Ok(())
}

#[test]
fn settings_that_are_not_finite_are_refused() -> Outcome {
    let (device, mut graph) = (device(), Graph::new());
    let w = graph.parameter(&device.parameter("w", wavy(&[1]))?);
    let x = graph.input("x", &[1, 1])?;
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for (optimizer, cause) in [
            (Optimizer::sgd(bad), "learning rate"),
            (Optimizer::adam(bad), "learning rate"),
            (Optimizer::adam_with(0.1, [0.9, bad], 1e-8), "betas"),
            (Optimizer::adam_with(0.1, [0.9, 0.9], bad), "epsilon"),
        ] {
            assert!(graph.minimize(w, optimizer).unwrap_err().to_string().contains(cause));
            assert!(graph.descend(w, w, optimizer).unwrap_err().to_string().contains(cause));
        }
        let moments = unsnag_backend::Moments { mean: w, variance: w };
        assert!(
            graph.batch_norm(x, moments, w, w, bad).unwrap_err().to_string().contains("epsilon")
        );
    }
    Ok(())
}

#[test]
fn mistakes_are_named() -> Outcome {
    fn message<T>(outcome: Outcome<T>) -> String {
        outcome.map(drop).unwrap_err().to_string()
    }
    let (device, mut graph) = (device(), Graph::new());
    let (x, y) = (graph.input("x", &[2, 3])?, graph.input("y", &[4])?);
    assert!(message(graph.matmul(x, y)).contains("[2, 3] and [4]"));
    assert!(message(graph.add(x, y)).contains("[2, 3] and [4]"));
    assert!(message(graph.softmax_cross_entropy(x, y)).contains("[2, 3] and targets [4]"));
    assert!(message(graph.minimize(x, Optimizer::sgd(1.0))).contains("one element"));
    assert!(message(Graph::new().relu(x)).contains("another graph"));

    let mut plan = device.compile(&graph, &[x])?;
    assert_eq!(message(plan.run(&[])), r#"input "x" was not given"#);
    assert!(
        message(plan.run(&[(x, wavy(&[3, 2]).view())])).ends_with("[2, 3], but was given [3, 2]")
    );

    let weights = device.parameter("w", wavy(&[1]))?;
    assert!(message(device.parameter("w", wavy(&[1]))).contains("already"));
    let w = graph.parameter(&weights);
    assert!(message(self::device().compile(&graph, &[w])).contains("another device"));
    let steps = [graph.minimize(w, Optimizer::sgd(1.0))?, graph.minimize(w, Optimizer::sgd(2.0))?];
    assert!(message(device.compile(&graph, &steps)).contains("two steps"));
    let huge = graph.input("huge", &[1 << 55])?;
    assert!(message(device.compile(&graph, &[huge])).starts_with("cannot allocate"));
    Ok(())
}

/// A work-stealing host may start another job on a thread that is in the middle of a step.
#[test]
fn call_from_inside_a_step_is_refused_and_does_not_hang() -> Outcome {
    #[derive(Default)]
    struct Stealing {
        job: std::sync::Mutex<Option<Parameter>>,
        refusals: AtomicUsize,
    }
    impl Executor for Stealing {
        fn parallelism(&self) -> usize {
            2
        }
        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            let job = self.job.lock().unwrap().clone().unwrap();
            assert!(matches!(job.to_tensor(), Err(Error::Misuse(_))));
            self.refusals.fetch_add(1, Relaxed);
            std::thread::scope(|scope| drop(scope.spawn(work)));
        }
    }
    let host = Arc::new(Stealing::default());
    let device = Device::builder().executor(host.clone()).build()?;
    let Network { mut graph, loss, parameters, .. } = network(&device, 3, [200, 200])?;
    *host.job.lock().unwrap() = Some(parameters[0].clone());
    let step = graph.minimize(loss, Optimizer::sgd(0.1))?;
    device.compile(&graph, &[step])?.run(&[])?;
    assert!(host.refusals.load(Relaxed) > 0);
    // The parameter keeps its device, and so the host, alive.
    host.job.lock().unwrap().take();
    Ok(())
}

#[test]
fn only_inputs_of_the_graph_can_be_given() -> Outcome {
    let (device, mut graph, data) = (device(), Graph::new(), wavy(&[2]));
    let weights = graph.parameter(&device.parameter("w", wavy(&[2]))?);
    let (result, unused) = (graph.relu(weights)?, graph.input("unused", &[2])?);
    let mut plan = device.compile(&graph, &[result])?;
    plan.run(&[(unused, data.view())])?;
    for value in [weights, result, Graph::new().input("x", &[2])?] {
        assert!(matches!(plan.run(&[(value, data.view())]), Err(Error::Misuse(_))));
    }
    Ok(())
}

#[test]
fn input_that_a_panic_left_half_copied_is_not_taken_as_given() -> Outcome {
    struct Panics;
    impl Executor for Panics {
        fn parallelism(&self) -> usize {
            2
        }
        fn run(&self, _: usize, _: &(dyn Fn() + Sync)) {
            panic!("on purpose");
        }
    }
    let (mut graph, data) = (Graph::new(), wavy(&[1 << 20]));
    let x = graph.input("x", data.shape())?;
    let mut plan = Device::builder().executor(Panics).build()?.compile(&graph, &[x])?;
    let run = std::panic::AssertUnwindSafe(|| plan.run(&[(x, data.view())]).is_ok());
    assert!(std::panic::catch_unwind(run).is_err());
    assert!(plan.run(&[]).unwrap_err().to_string().contains("was not given"));
    Ok(())
}

#[test]
fn run_that_waits_for_its_turn_can_be_cancelled() -> Outcome {
    let device = device();
    let Network { mut graph, loss, .. } = network(&device, 1, [2, 2])?;
    let step = graph.minimize(loss, Optimizer::sgd(0.1).expose_gradients())?;
    let (mut reader, token) = (device.compile(&graph, &[loss])?, unsnag::CancelToken::new());
    let read = || unsnag::with_cancel(&token, || reader.run(&[]).map(drop));
    device.compile(&graph, &[step])?.run_with_gradients(&[], |_| {
        let waited =
            std::thread::scope(|scope| (scope.spawn(read), token.cancel()).0.join().unwrap());
        assert_eq!(waited, Err(unsnag::Error::Cancelled.into()));
        Ok::<_, Error>(())
    })?;
    Ok(())
}
