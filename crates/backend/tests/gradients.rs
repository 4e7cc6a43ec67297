//! Each op's gradient against finite differences.

use unsnag::{Padding, Tensor};
use unsnag_backend::{Device, Error, Graph, Value, Window};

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
    let axes: Vec<_> = (0..graph.shape(weighted).unwrap().len()).collect();
    let loss = graph.mean(weighted, &axes).unwrap();
    let outputs = [vec![loss], graph.gradients(loss, &inputs).unwrap()].concat();
    let mut plan = Device::builder().threads(2).build().unwrap().compile(&graph, &outputs).unwrap();

    let mut run = |data: &[Tensor<f32>]| -> Vec<Vec<f32>> {
        let feeds: Vec<_> = inputs.iter().copied().zip(data.iter().map(Tensor::view)).collect();
        plan.run(&feeds).unwrap().iter().map(|output| output.to_vec().unwrap()).collect()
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
    let pairs: [[&[usize]; 2]; 10] = [
        [&[2, 3, 4], &[4]],
        [&[1, 1, 4], &[3, 4, 1]],
        [&[3, 1], &[2, 1, 3]],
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
        check(&shapes, |graph, x| graph.subtract(x[0], x[1]));
        check(&shapes, |graph, x| {
            positive(graph, x[1]).and_then(|below| graph.divide(x[0], below))
        });
    }
}

#[test]
fn relu_sums_and_views() {
    check(&[&[4, 5]], |graph, x| graph.relu(x[0]));
    check(&[&[2, 3, 4]], |graph, x| graph.sum(x[0], &[1]));
    check(&[&[2, 3, 4]], |graph, x| graph.mean(x[0], &[2, 0]));
    check(&[&[2, 3, 2]], |graph, x| graph.max(x[0], &[1]));
    check(&[&[3, 5]], |graph, x| graph.slice(x[0], 1, 1..3));
    check(&[&[2, 3], &[2, 1]], |graph, x| graph.concat(&[x[0], x[1], x[0]], 1));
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

fn positive(graph: &mut Graph, x: Value) -> Result<Value, Error> {
    let two = graph.constant(Tensor::from_vec(vec![2.0], &[])?);
    graph.add(x, two)
}

#[test]
fn smooth_functions_and_their_gradients() {
    check(&[&[3, 7]], |graph, x| graph.tanh(x[0]));
    check(&[&[3, 7]], |graph, x| graph.sigmoid(x[0]));
    check(&[&[3, 7]], |graph, x| positive(graph, x[0]).and_then(|x| graph.sqrt(x)));
    check(&[&[2, 3, 4]], |graph, x| graph.softmax(x[0], 1));
    check(&[&[5]], |graph, x| {
        let (filter, gate) = (graph.tanh(x[0])?, graph.sigmoid(x[0])?);
        let gated = graph.multiply(filter, gate)?;
        let total = graph.sum(gated, &[0])?;
        Ok(graph.gradients(total, x)?[0])
    });
}

#[test]
fn einsums() {
    check(&[&[2, 3], &[3, 4], &[4, 2]], |graph, x| graph.einsum("ij,jk,kl->li", x));
    check(&[&[2, 1, 3], &[4, 3]], |graph, x| graph.einsum("...j,...j", x));
    check(&[&[3, 2, 3]], |graph, x| graph.einsum("iji->j", x));
    check(&[&[3, 3], &[3, 2]], |graph, x| graph.einsum("ii,ik->i", x));
    check(&[&[2, 1], &[2, 3]], |graph, x| graph.einsum("ij,ij->", x));
}

#[test]
fn convolutions() {
    check(&[&[2, 4, 5, 4], &[2, 2, 3, 2]], |graph, x| {
        graph.conv(x[0], x[1], &Window::new().groups(2).stride(&[2, 1]).padding(Padding::SameUpper))
    });
    check(&[&[1, 2, 7], &[3, 2, 2]], |graph, x| {
        graph.conv(x[0], x[1], &Window::new().dilation(&[3]).padding(Padding::Causal))
    });
    check(&[&[1, 2, 3], &[2, 3, 3]], |graph, x| {
        graph.conv_transposed(x[0], x[1], &Window::new().stride(&[2]), &[8])
    });
}

#[test]
fn pools() {
    check(&[&[1, 2, 5, 4]], |graph, x| {
        graph.average_pool(
            x[0],
            &[3, 2],
            &Window::new().stride(&[2, 2]).padding(Padding::SameLower),
        )
    });
    check(&[&[1, 2, 3, 2]], |graph, x| {
        graph.max_pool(x[0], &[3, 2], &Window::new().stride(&[2, 1]).padding(Padding::SameUpper))
    });
}

#[test]
fn batch_norm_with_its_own_statistics() {
    check(&[&[4, 2, 3], &[2], &[2]], |graph, x| {
        let moments = graph.moments(x[0])?;
        graph.batch_norm(x[0], moments, x[1], x[2], 1e-3)
    });
}

#[test]
fn slices_that_overlap_repeat_and_leave_gaps() {
    check(&[&[7, 3]], |graph, x| {
        let ranges = [1..3, 2..5, 1..3, 5..6, 4..4];
        let rows = ranges.map(|range| graph.slice(x[0], 0, range).unwrap());
        let (rows, column) = (graph.concat(&rows, 0)?, graph.slice(x[0], 1, 1..2)?);
        let column = graph.sum(column, &[0])?;
        graph.multiply(rows, column)
    });
}
