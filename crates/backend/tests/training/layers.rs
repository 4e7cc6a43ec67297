//! Dropout, labels, and a transformer that has all the layers.

use unsnag::{Tensor, View};
use unsnag_backend::{ArrayView, Attention, Device, Dtype, Graph, Optimizer, Parameter, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Outcome, assert_refused, device, random};

/// Those of two dropouts, for a row of ones at each step.
fn masks(threads: usize, seed: u64, steps: &[f32]) -> Outcome<Vec<Vec<f32>>> {
    let (mut graph, shape) = (Graph::new(), [steps.len(), 40_000]);
    let (ones, step) =
        (graph.constant(Tensor::from_fn(&shape, |_| 1.0)?), graph.input("step", &shape[..1])?);
    let both = [graph.dropout(ones, 0.25, seed, step)?, graph.dropout(ones, 0.25, seed, step)?];
    let mut plan = device(threads).compile(&graph, &both)?;
    Ok(plan
        .run(&[(step, View::new(steps, &shape[..1])?)])?
        .iter()
        .map(|it| it.iter().collect())
        .collect())
}

#[test]
fn dropout_follows_from_the_seed_the_step_and_its_place() -> Outcome {
    let (alone, batch) = (masks(1, 7, &[3.0])?, masks(4, 7, &[2.0, 3.0])?);
    assert!(alone[0] == batch[0][40_000..] && alone[1] == batch[1][40_000..]);
    assert!(alone[0].iter().all(|&it| it == 0.0 || it == 1.0 / 0.75));
    // A quarter are dropped, and a sixteenth by both of two masks that are independent.
    let shifted = [&alone[0][1..], &[1.0]].concat();
    for (other, wanted) in [
        (&alone[0], 10_000),
        (&alone[1], 2500),
        (&batch[0], 2500),
        (&masks(1, 8, &[3.0])?[0], 2500),
        (&shifted, 2500),
    ] {
        let dropped = alone[0].iter().zip(other).filter(|(a, b)| **a + **b == 0.0).count();
        assert!(dropped.abs_diff(wanted) < 300, "{dropped}, not {wanted}");
    }
    let mut graph = Graph::new();
    let (x, step) = (graph.input("x", &[4, 2])?, graph.input("step", &[2])?);
    assert_refused(graph.dropout(x, 0.5, 0, step), "one for each row");
    assert_refused(graph.dropout(step, 1.0, 0, step), "below 1");
    Ok(())
}

#[test]
fn labels_give_what_one_hot_rows_do() -> Outcome {
    let (mut graph, labels) = (Graph::new(), [299i32, 0, 17, 256, 3, 3]);
    let (logits, given) =
        (graph.input("logits", &[2, 3, 300])?, graph.typed_input("labels", Dtype::I32, &[2, 3])?);
    let rows = graph.constant(Tensor::from_fn(&[2, 3, 300], |at| {
        f32::from(at % 300 == labels[at / 300] as usize)
    })?);
    let mut outputs = Vec::new();
    for targets in [given, rows] {
        let loss = graph.softmax_cross_entropy(logits, targets)?;
        outputs.extend([loss, graph.gradients(loss, &[logits])?[0]]);
    }
    assert_refused(graph.label_losses(rows, logits), "need labels of shape [2, 3]");
    let (mut plan, data) = (device(2).compile(&graph, &outputs)?, random(&[2, 3, 300], 9.0, 0));
    let mut run = |labels: &[i32]| -> Outcome<Vec<Vec<f32>>> {
        let outputs = plan.run_arrays(
            &[(logits, data.view().into()), (given, ArrayView::new(labels, &[2, 3])?)],
            None,
        )?;
        outputs.iter().map(|it| Ok(it.typed::<f32>()?.to_vec()?)).collect()
    };
    let outputs = run(&labels)?;
    assert_eq!(outputs[..2], outputs[2..]);
    assert_refused(run(&[0, 0, 300, 0, 0, 0]), "label 300 is none of the 300 classes");
    assert_refused(run(&[0, 0, -1, 0, 0, 0]), "label -1");
    Ok(())
}

#[test]
fn index_that_fails_late_in_a_graph_changes_no_parameter() -> Outcome {
    let (device, mut graph) = (device(1), Graph::new());
    let weights = device.parameter("w", Tensor::from_fn(&[2], |_| 1.0)?)?;
    let (w, x, index) = (
        graph.parameter(&weights),
        graph.input("x", &[2])?,
        graph.typed_input("index", Dtype::I64, &[])?,
    );
    let far = (0..9).try_fold(x, |x, _| graph.tanh(x))?;
    let outputs = [graph.accumulate(w, x)?, graph.gather(far, index, 0)?];
    let inputs = [(x, ArrayView::new(&[1f32; 2], &[2])?), (index, ArrayView::new(&[2i64], &[])?)];
    assert_refused(device.compile(&graph, &outputs)?.run_arrays(&inputs, None), "out of range");
    assert_eq!(weights.to_tensor()?.as_slice(), [1.0; 2]);
    Ok(())
}

#[test]
fn bad_index_or_label_changes_no_parameter_though_the_loss_is_no_output() -> Outcome {
    for is_label in [false, true] {
        let (device, mut graph) = (device(1), Graph::new());
        let stored =
            ["w", "b"].map(|name| device.parameter(name, Tensor::zeros(&[3]).unwrap()).unwrap());
        let [w, b] = stored.each_ref().map(|it| graph.parameter(it));
        let (x, index) = (graph.input("x", &[3])?, graph.typed_input("index", Dtype::I64, &[])?);
        let scaled = (0..4).try_fold(w, |w, _| graph.multiply(w, x))?;
        let own = if is_label {
            graph.label_losses(scaled, index)
        } else {
            graph.gather(scaled, index, 0)
        }?;
        let loss = (0..4).try_fold(own, |own, _| graph.add(own, own))?;
        assert_refused(graph.gradients(loss, &[index]), "a value of i64 has no gradient");
        let gradient = graph.gradients(loss, &[w])?[0];
        let outputs = [graph.accumulate(w, gradient)?, graph.assign(b, x)?];
        let inputs =
            [(x, ArrayView::new(&[1f32; 3], &[3])?), (index, ArrayView::new(&[7i64], &[])?)];
        assert_refused(device.compile(&graph, &outputs)?.run_arrays(&inputs, None), " 7 is ");
        assert_eq!(stored[1].to_tensor()?.as_slice(), [0.0; 3]);
    }
    Ok(())
}

#[test]
fn simplifying_keeps_a_stop_gradient() -> Outcome {
    let (mut graph, data) = (Graph::simplifying(), random(&[1, 2, 1, 3, 4], 1.0, 0));
    let (x, queries) =
        (graph.input("x", data.shape())?, graph.constant(random(&[1, 4, 3, 4], 1.0, 1)));
    let repeated =
        graph.broadcast(x, &[1, 2, 2, 3, 4]).and_then(|it| graph.reshape(it, &[1, 4, 3, 4]))?;
    let shared = graph.stop_gradient(repeated)?;
    let scores =
        graph.permute(shared, &[0, 1, 3, 2]).and_then(|keys| graph.matmul(queries, keys))?;
    let mixed = graph.softmax(scores, 3).and_then(|weights| graph.matmul(weights, shared))?;
    let gradient = graph.sum(mixed, &[0, 1, 2, 3]).and_then(|loss| graph.gradients(loss, &[x]))?;
    assert!(
        device(1).compile(&graph, &gradient)?.run(&[(x, data.view())])?[0]
            .iter()
            .all(|it| it == 0.0)
    );
    Ok(())
}

const BATCH: usize = 16;
const LENGTH: usize = 8;
const WIDTH: usize = 32;
const WORDS: usize = 12;

/// Two causal layers of four heads that share two of keys and values.
fn transformer(
    device: &Device,
    graph: &mut Graph,
    [tokens, step]: [Value; 2],
    all: &mut Vec<Parameter>,
) -> Outcome<Value> {
    let mut new = |graph: &mut Graph, shape: &[usize], bound: f32| {
        let tensor = if shape.len() == 1 {
            Tensor::from_fn(shape, |_| bound)?
        } else {
            random(shape, bound, all.len() as u64)
        };
        all.push(device.parameter(&all.len().to_string(), tensor)?);
        Outcome::Ok(graph.parameter(&all[all.len() - 1]))
    };
    let (table, places) = (new(graph, &[WORDS, WIDTH], 1.0)?, new(graph, &[LENGTH, WIDTH], 1.0)?);
    let mut x = graph.gather(table, tokens, 0).and_then(|it| graph.add(it, places))?;
    for _ in 0..2 {
        let (scale, shift) = (new(graph, &[WIDTH], 1.0)?, new(graph, &[WIDTH], 0.0)?);
        let (normal, mut operands) = (graph.layer_norm(x, scale, Some(shift), 1e-5)?, [x; 3]);
        for (operand, heads) in operands.iter_mut().zip([4, 2, 2]) {
            let projected =
                new(graph, &[WIDTH, heads * 8], 0.2).and_then(|it| graph.matmul(normal, it))?;
            *operand = graph
                .reshape(projected, &[BATCH, LENGTH, heads, 8])
                .and_then(|it| graph.permute(it, &[0, 2, 1, 3]))?;
        }
        let mixed = graph
            .attention(operands, &Attention::new().causal())
            .and_then(|it| graph.permute(it, &[0, 2, 1, 3]))?;
        x = graph.reshape(mixed, &[BATCH, LENGTH, WIDTH]).and_then(|it| graph.add(x, it))?;
        let normal = new(graph, &[WIDTH], 1.0).and_then(|scale| graph.rms_norm(x, scale, 1e-5))?;
        let wide = new(graph, &[WIDTH, 64], 0.2)
            .and_then(|it| graph.matmul(normal, it))
            .and_then(|it| graph.gelu(it))?;
        let thinned = graph.dropout(wide, 0.1, 5, step)?;
        x = new(graph, &[64, WIDTH], 0.1)
            .and_then(|it| graph.matmul(thinned, it))
            .and_then(|it| graph.add(x, it))?;
    }
    new(graph, &[WIDTH, WORDS], 0.1).and_then(|head| graph.matmul(x, head))
}

/// It learns to say the token before. Gives the last loss, a hash of the weights, and what its plan needs.
fn train(
    device: &Device,
    steps: std::ops::Range<i64>,
    file: Option<&std::path::Path>,
) -> Outcome<(f32, u64, unsnag_backend::Memory)> {
    let (mut graph, mut parameters, shape) = (Graph::new(), Vec::new(), [BATCH, LENGTH]);
    let [tokens, labels] =
        ["tokens", "labels"].map(|name| graph.typed_input(name, Dtype::I64, &shape).unwrap());
    let (step, rate) = (graph.typed_input("step", Dtype::I64, &[])?, graph.input("rate", &[])?);
    let logits = transformer(device, &mut graph, [tokens, step], &mut parameters)?;
    let loss = graph.softmax_cross_entropy(logits, labels)?;
    let trained =
        graph.minimize(loss, Optimizer::adamw(0.02, 0.01).scale_rate_by(rate).clip_norm(1.0))?;
    let (mut plan, mut loss) = (device.compile(&graph, &[trained])?, f32::NAN);
    file.filter(|_| steps.start > 0).map_or(Ok(()), |file| device.load(file))?;
    for number in steps {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let words = Vec::from_iter((0..BATCH * LENGTH).map(|_| random.i64(0..WORDS as i64)));
        let earlier =
            Vec::from_iter((0..words.len()).map(|at| words[at - usize::from(at % LENGTH > 0)]));
        let (numbers, falling) = ([number], [1.0 - number as f32 / 160.0]);
        let inputs = [
            (tokens, ArrayView::new(&words, &shape)?),
            (labels, ArrayView::new(&earlier, &shape)?),
            (step, ArrayView::new(&numbers, &[])?),
            (rate, ArrayView::new(&falling, &[])?),
        ];
        loss = plan.run_arrays(&inputs, None)?[0].typed::<f32>()?.iter().sum();
    }
    file.map_or(Ok(()), |file| device.save(file))?;
    let weights = Vec::from_iter(
        parameters.iter().flat_map(|it| it.to_tensor().unwrap().as_slice().to_vec()),
    );
    Ok((loss, xxh3_64(bytemuck::cast_slice(&weights)), plan.memory()))
}

#[test]
fn transformer_learns_with_the_same_bits_on_any_threads_resumed_and_under_a_limit() -> Outcome {
    let (loss, hash, memory) = train(&device(1), 0..150, None)?;
    assert!(loss < 0.05, "{loss}");
    if unsnag::Isa::current() != unsnag::Isa::Portable {
        assert_eq!(hash, 13046492547370514155);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    train(&device(5), 0..70, Some(file.path()))?;
    let tight =
        Device::builder().threads(1).memory_limit(memory.total() - memory.arena * 2 / 5).build()?;
    let (_, resumed, less) = train(&tight, 70..150, Some(file.path()))?;
    assert!(resumed == hash && less.repeated_percent > 0, "{less:?}");
    Ok(())
}
