//! Each rewrite, against the graph without it.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};
use std::sync::Arc;

use unsnag::{Isa, PackedIntegers, Tensor};
use unsnag_backend::Operator::{self, *};
use unsnag_backend::{Dtype, Graph, Value, Window};

use crate::{Outcome, constant, distance, random, traced};

const SHAPE: [usize; 4] = [2, 4, 19, 24];

fn with(graph: &mut Graph, x: Value, operator: Operator, number: f32) -> Outcome<Value> {
    let number = graph.number(Dtype::F32, number)?;
    graph.combine(operator, x, number)
}

/// Checks that a simplifying graph runs just these ops, and gives nearly the same as a plain one.
#[track_caller]
fn assert_becomes(wanted: &[&str], build: impl Fn(&mut Graph, Value) -> Outcome<Value>) -> f32 {
    let input = random(&SHAPE, 0);
    let [(plain, _), (simplified, ops)] = [Graph::new(), Graph::simplifying()].map(|mut graph| {
        let x = graph.input("x", &SHAPE).unwrap();
        let y = build(&mut graph, x).unwrap();
        traced(&graph, y, &[(x, input.view().into())]).unwrap()
    });
    assert_eq!(ops, wanted);
    let distance = distance(simplified.as_slice().unwrap(), plain.as_slice().unwrap());
    assert!(distance < 2e-6 && simplified.shape() == plain.shape(), "{distance}");
    distance
}

fn gate(graph: &mut Graph, x: Value, (operator, number): (Operator, f32)) -> Outcome<Value> {
    let erf = with(graph, x, operator, number).and_then(|it| graph.erf(it))?;
    with(graph, erf, Add, 1.0)
}

#[test]
fn gelu_in_each_order_and_silu() {
    assert_becomes(&["gelu"], |g, x| {
        gate(g, x, (Divide, SQRT_2))
            .and_then(|it| g.multiply(x, it))
            .and_then(|it| with(g, it, Multiply, 0.5))
    });
    assert_becomes(&["gelu"], |g, x| {
        let (half, gate) = (with(g, x, Multiply, 0.5)?, gate(g, x, (Multiply, FRAC_1_SQRT_2))?);
        g.multiply(gate, half)
    });
    assert_becomes(&["gelu"], |g, x| {
        gate(g, x, (Divide, SQRT_2))
            .and_then(|it| with(g, it, Divide, 2.0))
            .and_then(|it| g.multiply(x, it))
    });
    assert_becomes(&["gelu"], |g, x| {
        let cubic = with(g, x, Pow, 3.0)
            .and_then(|it| with(g, it, Multiply, 0.044715))
            .and_then(|it| g.add(x, it))?;
        let curve = with(g, cubic, Multiply, 0.797_884_6).and_then(|it| g.tanh(it))?;
        let (half, gate) = (with(g, x, Multiply, 0.5)?, with(g, curve, Add, 1.0)?);
        g.multiply(half, gate)
    });
    assert_becomes(&["silu"], |g, x| g.sigmoid(x).and_then(|it| g.multiply(it, x)));
    // Another constant makes another function.
    let near_miss = |g: &mut Graph, x| {
        gate(g, x, (Divide, 1.4))
            .and_then(|it| g.multiply(x, it))
            .and_then(|it| with(g, it, Multiply, 0.5))
    };
    assert_becomes(&["add", "divide", "erf", "multiply"], near_miss);
}

fn mean(graph: &mut Graph, x: Value, axis: usize) -> Outcome<Value> {
    let mut shape = graph.shape(x)?.to_vec();
    shape[axis] = 1;
    graph.mean(x, &[axis]).and_then(|it| graph.reshape(it, &shape))
}

fn deviation(graph: &mut Graph, x: Value, axis: usize) -> Outcome<Value> {
    let variance = with(graph, x, Pow, 2.0).and_then(|it| mean(graph, it, axis))?;
    with(graph, variance, Add, 1e-3).and_then(|it| graph.sqrt(it))
}

fn layer_norm(graph: &mut Graph, x: Value, axis: usize) -> Outcome<Value> {
    let (centred, row) = (
        mean(graph, x, axis).and_then(|it| graph.subtract(x, it))?,
        graph.constant(random(&SHAPE[3..], 1)),
    );
    let normal = deviation(graph, centred, axis).and_then(|it| graph.divide(centred, it))?;
    graph.multiply(row, normal).and_then(|it| graph.add(it, row))
}

#[test]
fn normalisations_along_the_last_axis() {
    assert_becomes(&["layer_norm"], |g, x| layer_norm(g, x, 3));
    assert_becomes(&["rms_norm"], |g, x| {
        let (one, deviation, row) =
            (g.number(Dtype::F32, 1)?, deviation(g, x, 3)?, g.constant(random(&SHAPE[3..], 1)));
        g.divide(one, deviation).and_then(|it| g.multiply(x, it)).and_then(|it| g.multiply(row, it))
    });
    assert_becomes(
        &["add", "contract", "divide", "multiply", "multiply_add", "sqrt", "subtract"],
        |g, x| layer_norm(g, x, 2),
    );
}

fn scores(graph: &mut Graph, queries: Value, keys: Value) -> Outcome<Value> {
    let rank = graph.shape(keys)?.len();
    let keys = graph.permute(keys, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))?;
    graph.matmul(queries, keys)
}

/// It hides the later keys of the first item, and all of the second.
fn padding(graph: &mut Graph, low: f32) -> Value {
    constant(
        graph,
        &Vec::from_iter((0..38).map(|at| if at < 11 { 0.0 } else { low })),
        &[2, 1, 1, 19],
    )
}

#[test]
fn attention_as_each_exporter_spells_it() {
    assert_becomes(&["attention"], |g, x| {
        let (scaled, mask) =
            (scores(g, x, x).and_then(|it| with(g, it, Divide, 5.0))?, padding(g, f32::MIN));
        let weights = g.add(scaled, mask).and_then(|it| g.softmax(it, 3))?;
        g.matmul(weights, x)
    });
    assert_becomes(&["attention"], |g, x| {
        let (scaled, mask, zero) =
            (with(g, x, Multiply, 0.4)?, padding(g, f32::NEG_INFINITY), g.number(Dtype::F32, 0)?);
        let keys = g.permute(x, &[0, 1, 3, 2]).and_then(|it| with(g, it, Multiply, 0.3))?;
        let weights = g
            .matmul(scaled, keys)
            .and_then(|it| g.add(mask, it))
            .and_then(|it| g.softmax(it, 3))?;
        let weights = g
            .combine(NotEqual, weights, weights)
            .and_then(|is_nan| g.select(is_nan, zero, weights))?;
        g.matmul(weights, x)
    });
    // The batch and the heads are merged, and a second mask replaces where the first adds.
    // The result has each token's heads together, so merging those with the batch takes a copy.
    assert_becomes(&["attention", "copy", "select"], |g, x| {
        let (merged, mask, low) =
            (g.reshape(x, &[8, 19, 24])?, padding(g, f32::MIN), g.number(Dtype::F32, f32::MIN)?);
        let is_later = g.table(&[19, 19], |at| at % 19 >= at / 19)?;
        let parted = scores(g, merged, merged)
            .and_then(|it| g.reshape(it, &[2, 4, 19, 19]))
            .and_then(|it| g.add(it, mask))?;
        let weights = g
            .select(is_later, low, parted)
            .and_then(|it| g.reshape(it, &[8, 19, 19]))
            .and_then(|it| g.softmax(it, 2))?;
        g.matmul(weights, merged).and_then(|it| g.reshape(it, &SHAPE))
    });
    // Two heads of keys serve four of queries, and are not copied.
    assert_becomes(&["attention"], |g, x| {
        let two = g.slice(x, 1, 1..3).and_then(|it| g.reshape(it, &[2, 2, 1, 19, 24]))?;
        let four = g.broadcast(two, &[2, 2, 2, 19, 24]).and_then(|it| g.reshape(it, &SHAPE))?;
        let weights = scores(g, x, four).and_then(|it| g.softmax(it, 3))?;
        g.matmul(weights, four)
    });
    assert_becomes(&["copy", "matmul", "softmax"], |g, x| {
        let over_queries = scores(g, x, x).and_then(|it| g.softmax(it, 2))?;
        g.matmul(over_queries, x)
    });
}

/// A bias, a residual and an activation, with a change of shape before each.
fn dense(graph: &mut Graph, product: Value, x: Value) -> Outcome<Value> {
    let bias = graph.constant(random(&[24], 2));
    let biased = graph.reshape(product, &[8, 19, 24]).and_then(|it| graph.add(it, bias))?;
    let sum = graph.reshape(biased, &SHAPE).and_then(|it| graph.add(x, it))?;
    graph.reshape(sum, &[152, 24]).and_then(|it| graph.gelu(it))
}

#[test]
fn scaled_integers_keep_their_bits() {
    let weights = Arc::new(
        PackedIntegers::new(&Tensor::from_fn(&[24, 24], |at| (at * 37) as i8).unwrap(), &[3])
            .unwrap(),
    );
    let distance = assert_becomes(
        &["cast", "exact_matmul", "multiply", "quantization_range", "quantize"],
        |g, x| {
            let (quantized, scales) = (g.quantize_dynamically(x)?, g.constant(random(&[24], 1)));
            let sums = g
                .exact_matmul(quantized.integers, quantized.zero_point, &weights)
                .and_then(|it| g.cast(it, Dtype::F32))?;
            let product =
                g.multiply(quantized.scale, scales).and_then(|it| g.multiply(sums, it))?;
            dense(g, product, x)
        },
    );
    assert_eq!(distance, 0.0);
}

#[test]
fn product_takes_in_what_follows_with_the_same_bits() -> Outcome {
    let input = random(&SHAPE, 0);
    let [fused, apart] = [true, false].map(|may_fuse| -> Outcome<_> {
        let mut graph = Graph::new();
        let (x, weights) = (graph.input("x", &SHAPE)?, graph.constant(random(&[24, 24], 1)));
        let mut product = graph.matmul(x, weights)?;
        if !may_fuse {
            product = graph.concat(&[product], 0)?;
        }
        let y = dense(&mut graph, product, x)?;
        traced(&graph, y, &[(x, input.view().into())])
    });
    let ((fused, ops), (apart, _)) = (fused?, apart?);
    assert!(ops == ["matmul"] && fused.as_bytes() == apart.as_bytes(), "{ops:?}");
    Ok(())
}

/// Each machine that runs this checks its CPU against the others.
#[test]
fn fused_ops_have_the_same_bits_on_every_instruction_set() -> Outcome {
    let mut graph = Graph::simplifying();
    let (images, filter) =
        (graph.constant(random(&[2, 20, 30, 32], 0)), graph.constant(random(&[48, 32, 3, 3], 1)));
    let features = graph
        .permute(images, &[0, 3, 1, 2])
        .and_then(|it| graph.conv(it, filter, &Window::new()))?;
    let tokens = graph
        .silu(features)
        .and_then(|it| graph.reshape(it, &[2, 2, 24, 504]))
        .and_then(|it| graph.permute(it, &[0, 1, 3, 2]))?;
    let normal = layer_norm(&mut graph, tokens, 3).and_then(|it| graph.gelu(it))?;
    let weights = scores(&mut graph, normal, normal).and_then(|it| graph.softmax(it, 3))?;
    let mixed =
        graph.matmul(weights, normal).and_then(|it| graph.exp(it)).and_then(|it| graph.log(it))?;
    let (result, ops) = traced(&graph, mixed, &[])?;
    assert!(
        ["attention", "conv_winograd", "layer_norm"].iter().all(|it| ops.contains(&it.to_string())),
        "{ops:?}"
    );
    let hash = xxhash_rust::xxh3::xxh3_64(result.as_bytes());
    assert_eq!(
        hash,
        if Isa::current() == Isa::Portable { 0xa853cc19f958780f } else { 0xc20c18295eb94392 },
        "{hash:#x}"
    );
    Ok(())
}
