//! Each op's gradient against finite differences.

use unsnag::Tensor;
use unsnag_backend::{Device, Error, Graph, Value};

type Build = fn(&mut Graph, &[Value]) -> Result<Value, Error>;

fn wavy(shape: &[usize], phase: usize) -> Tensor<f32> {
    // Away from 0, where ReLU has no derivative.
    let away = |x: f32| x + 0.1 * x.signum();
    Tensor::from_fn(shape, |i| away(((i + 1) as f32 * 2.3 + phase as f32).sin())).unwrap()
}

#[track_caller]
fn check(shapes: &[&[usize]], build: Build) {
    const STEP: f32 = 1.0 / 128.0;
    let mut graph = Graph::new();
    let inputs: Vec<Value> = shapes.iter().map(|shape| graph.input("x", shape).unwrap()).collect();
    let result = build(&mut graph, &inputs).unwrap();
    // Uneven weights, so that a gradient in the wrong place shows.
    let weights = graph.constant(wavy(graph.shape(result).unwrap(), 9));
    let weighted = graph.multiply(result, weights).unwrap();
    let loss = graph.mean(weighted).unwrap();
    let outputs = [vec![loss], graph.gradients(loss, &inputs).unwrap()].concat();
    let mut plan = Device::builder().threads(2).build().unwrap().compile(&graph, &outputs).unwrap();

    let mut run = |data: &[Tensor<f32>]| -> Vec<Vec<f32>> {
        let feeds: Vec<_> = inputs.iter().copied().zip(data.iter().map(Tensor::view)).collect();
        plan.run(&feeds).unwrap().iter().map(|output| output.to_vec()).collect()
    };
    let data: Vec<_> = shapes.iter().zip(0..).map(|(shape, phase)| wavy(shape, phase)).collect();
    for (input, gradient) in run(&data)[1..].iter().enumerate() {
        assert_eq!(gradient.len(), data[input].as_slice().len());
        assert!(gradient.iter().any(|slope| slope.abs() > 1e-3), "the test would pass with zeros");
        for (index, &slope) in gradient.iter().enumerate() {
            let mut loss_at = |step| {
                let mut moved = data.clone();
                moved[input].as_mut_slice()[index] += step;
                run(&moved)[0][0]
            };
            let measured = (loss_at(STEP) - loss_at(-STEP)) / (2.0 * STEP);
            assert!(
                (slope - measured).abs() < 1e-4,
                "input {input}[{index}]: {slope}, not {measured}"
            );
        }
    }
}

#[test]
fn matmul_of_every_rank() {
    let pairs: [[&[usize]; 2]; 7] = [
        [&[3, 4], &[4, 5]],
        [&[4], &[4, 5]],
        [&[3, 4], &[4]],
        [&[4], &[4]],
        [&[2, 3, 4], &[4, 2]],
        [&[2, 1, 3, 2], &[3, 2, 2]],
        [&[3], &[2, 3, 2]],
    ];
    for shapes in pairs {
        check(&shapes, |graph, x| graph.matmul(x[0], x[1]));
    }
}

#[test]
fn broadcasting_arithmetic() {
    for shapes in [[&[3, 4][..], &[4]], [&[3, 1], &[2, 1, 4]], [&[], &[5]]] {
        check(&shapes, |graph, x| graph.add(x[0], x[1]));
        check(&shapes, |graph, x| graph.multiply(x[0], x[1]));
    }
}

#[test]
fn relu_sums_and_views() {
    check(&[&[4, 5]], |graph, x| graph.relu(x[0]));
    check(&[&[2, 3, 4]], |graph, x| graph.sum(x[0], 1));
    check(&[&[2, 3, 4]], |graph, x| {
        graph.permute(x[0], &[2, 0, 1]).and_then(|x| graph.reshape(x, &[8, 3]))
    });
}

#[test]
fn cross_entropy_with_soft_targets() {
    check(&[&[2, 3, 4]], |graph, x| {
        let targets = graph.constant(Tensor::from_fn(&[2, 3, 4], |i| (i % 3) as f32 / 3.0)?);
        graph.softmax_cross_entropy(x[0], targets)
    });
}

#[test]
fn value_used_several_times_sums_its_gradients() {
    check(&[&[3, 3], &[3]], |graph, x| {
        let square = graph.matmul(x[0], x[0])?;
        let dense = graph.add(square, x[1])?;
        let scaled = graph.multiply(dense, x[0])?;
        graph.add(scaled, dense)
    });
}
