//! The ops and the plans that exported models need.

mod attention;
mod convolution;
mod patterns;
mod shared;
mod typed;

use unsnag::Tensor;
use unsnag_backend::{Array, ArrayView, Device, Error, Graph, Scalar, Trace, Value, Workspace};

type Outcome<T = ()> = Result<T, Error>;

/// From -1 to 1.
fn random(shape: &[usize], seed: u64) -> Tensor<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| 2.0 * random.f32() - 1.0).unwrap()
}

fn constant<T: Scalar>(graph: &mut Graph, elements: &[T], shape: &[usize]) -> Value {
    graph.shared_constant(&Array::new(elements, shape).unwrap().into())
}

/// An output, and the names of the ops that ran. Both kinds of plan must give the same bits, on different threads.
fn traced(
    graph: &Graph,
    output: Value,
    inputs: &[(Value, ArrayView<'_>)],
) -> Outcome<(Array, Vec<String>)> {
    let ([one, several], trace) =
        ([1, 3].map(|threads| Device::builder().threads(threads).build().unwrap()), Trace::new());
    let array =
        several.compile_shared(graph, &[output])?.run(&mut Workspace::new(), inputs)?.remove(0);
    let again = one.compile(graph, &[output])?.run_arrays(inputs, Some(&trace))?[0].to_array()?;
    assert!(array.as_bytes() == again.as_bytes() && array.shape() == again.shape());
    let mut ops = Vec::from_iter(
        trace.to_string().lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()),
    );
    ops.sort();
    Ok((array, ops))
}

fn values<T: Scalar>(graph: &Graph, output: Value) -> Outcome<Vec<T>> {
    Ok(traced(graph, output, &[])?.0.as_slice()?.to_vec())
}

/// As a part of the norm of what is wanted.
fn distance(got: &[f32], wanted: &[f32]) -> f32 {
    assert_eq!(got.len(), wanted.len());
    let squares = got.iter().zip(wanted).map(|(got, wanted)| (got - wanted).powi(2)).sum::<f32>();
    (squares / wanted.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Outcome<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}
