//! Reductions and softmaxes.

use unsnag_backend::Operator::{self, Add, Max, Min, Multiply};
use unsnag_backend::{Dtype, Function, Value};

use super::elementwise::{abs, apply};
use super::shapes::{as_matrix, axes};
use super::{Op, op, small};
use crate::error::Result;
use crate::translate::{Call, Shape};

macro_rules! reduction {
    ($name:literal, $function:expr) => {
        op($name, [1, 2], |c| reduction(c, $function))
            .with("axes:I keepdims:i noop_with_empty_axes:i")
    };
}

pub const OPS: &[Op] = &[
    reduction!("ReduceMean", mean).numbers(),
    reduction!("ReduceSum", sum).numbers(),
    reduction!("ReduceMax", |c, x, axes| reduce(c, Max, x, axes)),
    reduction!("ReduceMin", |c, x, axes| reduce(c, Min, x, axes)),
    reduction!("ReduceProd", |c, x, axes| reduce(c, Multiply, x, axes))
        .numbers()
        .small(small::product),
    reduction!("ReduceL1", |c, x, axes| abs(c, x).and_then(|sizes| sum(c, sizes, axes))).numbers(),
    reduction!("ReduceL2", length).floats(),
    reduction!("ReduceSumSquare", sum_of_squares).numbers(),
    reduction!("ReduceLogSum", |c, x, axes| sum(c, x, axes).and_then(|sum| apply(
        c,
        Function::Log,
        sum
    )))
    .floats(),
    reduction!("ReduceLogSumExp", log_sum_exp).floats(),
    op("Softmax", [1, 1], |c| last_axes(c, |c, x, axis| Ok(c.softmax(x, axis)?)))
        .with("axis:i")
        .floats(),
    op("LogSoftmax", [1, 1], |c| last_axes(c, log_softmax)).with("axis:i").floats(),
];

/// It gives a result without those axes.
pub type Reduction = fn(&mut Call<'_, '_>, Value, &[usize]) -> Result<Value>;

fn reduction(c: &mut Call<'_, '_>, function: Reduction) -> Result<Value> {
    let (given, x) = (c.list(1, "axes")?.unwrap_or_default(), c.input(0)?);
    let shape = c.dims(x)?;
    let takes_all = given.is_empty() && !c.node.flag("noop_with_empty_axes");
    let along = if takes_all { (0..shape.len()).collect() } else { axes(&given, shape.len())? };
    let result = function(c, x, &along)?;
    keep_axes(c, result, &shape, &along)
}

/// Puts the reduced axes of a shape back with extent 1, unless the node says not to.
pub fn keep_axes(
    c: &mut Call<'_, '_>,
    result: Value,
    shape: &[usize],
    along: &[usize],
) -> Result<Value> {
    if c.node.int("keepdims") == Some(0) {
        Ok(result)
    } else {
        Ok(c.reshape(result, &flattened(shape, along))?)
    }
}

fn flattened(shape: &[usize], along: &[usize]) -> Shape {
    (0..shape.len()).map(|axis| if along.contains(&axis) { 1 } else { shape[axis] }).collect()
}

/// A reduction whose result broadcasts against `x`.
pub fn keeping(
    c: &mut Call<'_, '_>,
    function: Reduction,
    x: Value,
    along: &[usize],
) -> Result<Value> {
    let (shape, result) = (flattened(c.shape(x)?, along), function(c, x, along)?);
    Ok(c.reshape(result, &shape)?)
}

/// One axis at a time, since the bits of a sum over one depend on nothing but its terms.
fn reduce(c: &mut Call<'_, '_>, operator: Operator, x: Value, along: &[usize]) -> Result<Value> {
    let from_last = (0..c.rank(x)?).rev().filter(|axis| along.contains(axis));
    Ok(from_last.into_iter().try_fold(x, |x, axis| c.reduce(operator, x, &[axis]))?)
}

pub fn sum(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<Value> {
    reduce(c, Add, x, along)
}

pub fn largest(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<Value> {
    reduce(c, Max, x, along)
}

pub fn mean(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<Value> {
    if along.len() == 1 && c.dtype(x)? == Dtype::F32 {
        return Ok(c.mean(x, along)?);
    }
    let (shape, total) = (c.dims(x)?, sum(c, x, along)?);
    c.with(total, Operator::Divide, along.iter().map(|&axis| shape[axis]).product::<usize>() as i64)
}

fn sum_of_squares(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<Value> {
    let squares = c.multiply(x, x)?;
    sum(c, squares, along)
}

pub fn length(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<Value> {
    sum_of_squares(c, x, along).and_then(|squares| Ok(c.sqrt(squares)?))
}

/// `x` less its largest, the logarithm of the sum of those exponentials, and that largest. The last two keep their axes.
fn shifted(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<[Value; 3]> {
    // An infinite shift would give NaN.
    let shift = keeping(c, largest, x, along)?;
    let shift = c.with(shift, Max, f32::MIN).and_then(|shift| c.with(shift, Min, f32::MAX))?;
    let rest = c.subtract(x, shift)?;
    let powers = c.exp(rest)?;
    let total = keeping(c, sum, powers, along)?;
    Ok([rest, c.log(total)?, shift])
}

fn log_sum_exp(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<Value> {
    let ([_, logarithm, shift], shape) = (shifted(c, x, along)?, c.dims(x)?);
    let kept = Shape::from_iter(
        (0..shape.len()).filter(|axis| !along.contains(axis)).map(|axis| shape[axis]),
    );
    Ok(c.add(logarithm, shift).and_then(|sum| c.reshape(sum, &kept))?)
}

pub fn log_softmax(c: &mut Call<'_, '_>, x: Value, axis: usize) -> Result<Value> {
    let [rest, logarithm, _] = shifted(c, x, &[axis])?;
    Ok(c.subtract(rest, logarithm)?)
}

/// Applies a function along the node's axis. Before opset 13, that takes all the axes after it too.
pub fn last_axes(
    c: &mut Call<'_, '_>,
    function: fn(&mut Call<'_, '_>, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let (x, is_old) = (c.input(0)?, c.node.version < 13);
    let (axis, shape) = (c.axis(x, if is_old { 1 } else { -1 })?, c.dims(x)?);
    if !is_old || axis + 1 == shape.len() {
        return function(c, x, axis);
    }
    let rows = as_matrix(c, x, axis).and_then(|rows| function(c, rows, 1))?;
    Ok(c.reshape(rows, &shape)?)
}
