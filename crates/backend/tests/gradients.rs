//! Each op's gradient against finite differences.

use unsnag::{Activation, Padding, Tensor};
use unsnag_backend::{Attention, Border, Device, Dtype, Error, Graph, Operator, Value, Window};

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

#[test]
fn activations_and_choices() {
    fn stretched(graph: &mut Graph, x: Value) -> Result<Value, Error> {
        graph.number(Dtype::F32, 2.5f32).and_then(|factor| graph.multiply(x, factor))
    }
    check(&[&[20]], |graph, x| stretched(graph, x[0]).and_then(|x| graph.gelu(x)));
    check(&[&[20]], |graph, x| stretched(graph, x[0]).and_then(|x| graph.silu(x)));
    check(&[&[20]], |graph, x| {
        stretched(graph, x[0]).and_then(|x| graph.activate(Activation::GeluTanh, x))
    });
    check(&[&[20]], |graph, x| graph.erf(x[0]));
    check(&[&[5], &[5]], |graph, x| graph.combine(Operator::Max, x[0], x[1]));
    check(&[&[5], &[5]], |graph, x| graph.combine(Operator::Min, x[0], x[1]));
    check(&[&[2, 3], &[3]], |graph, x| {
        let is_odd = graph.table(&[2, 3], |at| at % 2 == 1)?;
        graph.select(is_odd, x[0], x[1])
    });
    check(&[&[3, 4]], |graph, x| {
        graph.number(Dtype::I64, 3).and_then(|step| graph.dropout(x[0], 0.3, 1, step))
    });
}

#[test]
fn normalisation_along_the_last_axis() {
    check(&[&[2, 3, 5], &[5], &[5]], |graph, x| graph.layer_norm(x[0], x[1], Some(x[2]), 0.01));
    check(&[&[5, 3], &[3, 1]], |graph, x| {
        graph.permute(x[0], &[1, 0]).and_then(|turned| graph.layer_norm(turned, x[1], None, 0.01))
    });
    check(&[&[3, 18], &[18]], |graph, x| graph.rms_norm(x[0], x[1], 0.01));
}

#[test]
fn gathers_and_labels() {
    fn indices(graph: &mut Graph, shape: &[usize]) -> Result<Value, Error> {
        graph.table(shape, |at| [2i64, 0, -1, 2][at])
    }
    check(&[&[4, 3]], |graph, x| indices(graph, &[2, 2]).and_then(|it| graph.gather(x[0], it, 0)));
    check(&[&[2, 70, 2]], |graph, x| indices(graph, &[4]).and_then(|it| graph.gather(x[0], it, 1)));
    check(&[&[3, 4]], |graph, x| graph.pad(x[0], &[(1, 0), (2, 2)], Border::Reflect));
    check(&[&[2, 3, 4]], |graph, x| {
        graph.table(&[2, 3], |at| at as i64 % 4).and_then(|labels| graph.label_losses(x[0], labels))
    });
}

#[test]
fn attention_with_groups_and_masks() {
    fn attend(graph: &mut Graph, x: &[Value], settings: Attention) -> Result<Value, Error> {
        graph.attention([x[0], x[1], x[2]], &settings.scale(1.5))
    }
    check(&[&[3, 2], &[4, 2], &[4, 3]], |graph, x| attend(graph, x, Attention::new()));
    check(&[&[2, 4, 2, 2], &[2, 3, 2], &[2, 2, 3, 1]], |graph, x| {
        attend(graph, x, Attention::new().causal())
    });
    // The first query sees no key.
    check(&[&[4, 2], &[3, 2], &[3, 2]], |graph, x| attend(graph, x, Attention::new().causal()));
    check(&[&[2, 3, 2], &[1, 3, 2], &[1, 3, 2], &[3, 3]], |graph, x| {
        attend(graph, x, Attention::new().mask(x[3]))
    });
    check(&[&[3, 2], &[3, 2], &[3, 2]], |graph, x| {
        let is_seen = graph.table(&[3, 3], |at| at > 3)?;
        attend(graph, x, Attention::new().mask(is_seen))
    });
    // From the first query all keys are hidden by a finite mask, so it weighs them alike.
    check(&[&[3, 2], &[3, 2], &[3, 2]], |graph, x| {
        let mask = graph.table(&[3, 3], |at| if at > 3 { 0.0 } else { f32::MIN })?;
        attend(graph, x, Attention::new().mask(mask))
    });
}
