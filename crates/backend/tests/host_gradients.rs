//! The host reads and replaces gradients between the backward pass and the update.

use unsnag::Tensor;
use unsnag_backend::{Device, Error, Graph, Optimizer, Parameter, Plan, Trace, Window};

type Outcome<T = ()> = Result<T, Error>;

fn wavy(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |i| (i as f32 * 0.7).sin() / 4.0).unwrap()
}

fn values(parameters: &[Parameter]) -> Vec<Vec<f32>> {
    parameters.iter().map(|it| it.to_tensor().unwrap().into_vec()).collect()
}

/// Its gradients are of every awkward kind: in another order, shared by two parameters, broadcast,
/// constant and empty. The second plan gives them as outputs.
fn awkward(optimizer: Optimizer) -> Outcome<(Vec<Parameter>, [Plan; 2])> {
    let (device, mut graph) = (Device::builder().threads(2).build()?, Graph::new());
    let shapes: [&[usize]; 7] = [&[4, 3, 2], &[6, 5], &[2, 4, 5], &[2, 4, 5], &[9], &[3], &[0, 2]];
    let make = |index: usize| device.parameter(&index.to_string(), wavy(shapes[index]));
    let parameters = (0..shapes.len()).map(make).collect::<Outcome<Vec<_>>>()?;
    let all @ [filter, weights, one, other, summed, ..] =
        std::array::from_fn::<_, 7, _>(|index| graph.parameter(&parameters[index]));

    let x = graph.constant(wavy(&[2, 3, 7]));
    let x = graph.conv(x, filter, &Window::new())?;
    let (x, shift) = (graph.matmul(x, weights)?, graph.add(one, other)?);
    let x = graph.add(x, shift).and_then(|x| graph.tanh(x))?;
    let (x, rest) = (graph.sum(x, &[0, 1, 2])?, graph.sum(summed, &[0])?);
    let loss = graph.add(x, rest)?;
    let gradients = graph.gradients(loss, &all)?;
    let descend = |(&parameter, &gradient)| graph.descend(parameter, gradient, optimizer);
    let updates = all.iter().zip(&gradients).map(descend).collect::<Outcome<Vec<_>>>()?;
    Ok((parameters, [device.compile(&graph, &updates)?, device.compile(&graph, &gradients)?]))
}

#[test]
fn each_gradient_is_seen_once_and_its_replacement_is_what_counts() -> Outcome {
    let (parameters, [mut step, mut gradients]) = awkward(Optimizer::sgd(0.5).expose_gradients())?;
    let wanted: Vec<_> = gradients.run(&[])?.iter().map(|it| it.to_vec().unwrap()).collect();
    let before = values(&parameters);
    step.run_with_gradients(&[], |gradients| {
        assert_eq!(gradients.len(), wanted.len());
        for (index, (parameter, gradient)) in gradients.iter_mut().enumerate() {
            assert_eq!((parameter.name(), &**gradient), (&*index.to_string(), &*wanted[index]));
            gradient.fill(2.0 * index as f32);
        }
        Outcome::Ok(())
    })?;
    for (index, (before, after)) in before.iter().zip(values(&parameters)).enumerate() {
        assert_eq!(after, Vec::from_iter(before.iter().map(|it| it - index as f32)));
    }
    Ok(())
}

#[test]
fn gradients_left_alone_give_the_plain_steps() -> Outcome {
    let adam = Optimizer::adam(0.1);
    let (plain, [mut plain_step, _]) = awkward(adam)?;
    let (exposed, [mut step, _]) = awkward(adam.expose_gradients())?;
    plain_step.run(&[])?;
    plain_step.run(&[])?;
    step.run(&[])?;
    step.run_with_gradients(&[], |_| Outcome::Ok(()))?;
    assert_eq!(values(&exposed), values(&plain));

    let refusal = plain_step.run_with_gradients(&[], |_| Outcome::Ok(())).unwrap_err();
    assert!(refusal.to_string().contains("expose_gradients"));
    Ok(())
}

#[test]
fn reviser_that_fails_changes_nothing() -> Outcome {
    let (parameters, [mut step, _]) = awkward(Optimizer::adam(0.1).expose_gradients())?;
    let before = values(&parameters);
    let uses_the_device = step.run_with_gradients(&[], |all| all[0].0.to_tensor().map(drop));
    assert!(uses_the_device.unwrap_err().to_string().contains("must not use any device"));
    let panics = || step.run_with_gradients::<Error>(&[], |_| panic!("on purpose")).is_ok();
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    assert_eq!(values(&parameters), before);
    step.run(&[])?;
    assert_ne!(values(&parameters), before);
    Ok(())
}

#[test]
fn reviser_that_reads_a_parameter_on_another_thread_gets_an_error() -> Outcome {
    let (parameters, [mut step, _]) = awkward(Optimizer::sgd(0.1).expose_gradients())?;
    let pool = unsnag::Pool::builder().threads(2).build()?;
    let read = || parameters[0].to_tensor().map(drop);
    let on_a_worker = || pool.team(2, |member| if member.index() == 1 { read() } else { Ok(()) });
    let refusal = step.run_with_gradients(&[], |_| on_a_worker().unwrap().remove(1));
    assert!(refusal.unwrap_err().to_string().contains("began in the middle of a plan"));

    let on_a_thread = || std::thread::scope(|scope| scope.spawn(read).join().unwrap());
    let refusal = step.run_with_gradients(&[], |_| on_a_thread());
    assert!(refusal.unwrap_err().to_string().contains("nor wait for a thread that does"));
    read()
}

#[test]
fn gradients_of_dense_layers_are_not_copied() -> Outcome {
    let (device, mut graph) = (Device::builder().threads(1).build()?, Graph::new());
    let mut x = graph.input("x", &[8, 20])?;
    let input = x;
    for layer in 0..3 {
        let weights = graph.parameter(&device.parameter(&format!("w{layer}"), wavy(&[20, 20]))?);
        let bias = graph.parameter(&device.parameter(&format!("b{layer}"), wavy(&[20]))?);
        x = graph.matmul(x, weights).and_then(|x| graph.add(x, bias))?;
    }
    let loss = graph.softmax_cross_entropy(x, input)?;
    let mut calls = |optimizer: Optimizer, op: &str| -> Outcome<usize> {
        let (step, trace) = (graph.minimize(loss, optimizer)?, Trace::new());
        device.compile(&graph, &[step])?.run_traced(&[(input, wavy(&[8, 20]).view())], &trace)?;
        let count = |line: &str| line.strip_prefix(op)?.split_whitespace().next()?.parse().ok();
        Ok(trace.to_string().lines().find_map(count).unwrap_or(0))
    };
    let (plain, exposing) = (Optimizer::sgd(0.1), Optimizer::sgd(0.1).expose_gradients());
    assert_eq!(calls(exposing, "accumulate")?, 6);
    assert_eq!(calls(exposing, "copy")?, calls(plain, "copy")?);
    Ok(())
}
