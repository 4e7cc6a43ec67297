//! Losses, which a model that scores text may end in.

use unsnag_backend::{Dtype, Function, Operator, Value};

use super::indexing::gather_elements;
use super::reductions::{log_softmax, sum};
use super::{Op, op};
use crate::error::Result;
use crate::translate::{Call, Shape, axis};

const ATTRIBUTES: &str = "ignore_index:i reduction=none|sum|mean";

pub const OPS: &[Op] = &[
    op("NegativeLogLikelihoodLoss", [2, 3], |c| c.input(0).and_then(|x| likelihood_loss(c, x)))
        .with(ATTRIBUTES)
        .floats(),
    op("SoftmaxCrossEntropyLoss", [2, 3], cross_entropy).with(ATTRIBUTES).outputs(2).floats(),
];

fn cross_entropy(c: &mut Call<'_, '_>) -> Result<Value> {
    let logits = c.input(0)?;
    let logarithms = log_softmax(c, logits, axis(1, c.rank(logits)?)?)?;
    c.set(1, logarithms)?;
    likelihood_loss(c, logarithms)
}

fn likelihood_loss(c: &mut Call<'_, '_>, logarithms: Value) -> Result<Value> {
    let labels = c.input(1).and_then(|labels| Ok(c.cast(labels, Dtype::I64)?))?;
    let is_ignored = match c.node.int("ignore_index") {
        Some(ignored) => c.with(labels, Operator::Equal, ignored)?,
        None => c.number(Dtype::Bool, false)?,
    };
    let (first, zero, shape) = (c.like(labels, 0)?, c.like(logarithms, 0)?, c.dims(labels)?);
    let (labels, classes, mut column) =
        (c.select(is_ignored, first, labels)?, axis(1, shape.len() + 1)?, shape.clone());
    column.insert(classes, 1);
    let indices = c.reshape(labels, &column)?;
    let picked =
        gather_elements(c, logarithms, indices, classes).and_then(|it| c.pick(it, classes, 0))?;
    let weights = match c.optional(2)? {
        Some(weights) => c.gather(weights, labels, 0)?,
        None => c.like(zero, 1).and_then(|one| Ok(c.broadcast(one, &shape)?))?,
    };
    let losses = c.multiply(picked, weights).and_then(|it| c.apply(Function::Negate, it))?;
    let (losses, weights) =
        (c.select(is_ignored, zero, losses)?, c.select(is_ignored, zero, weights)?);
    let all = Shape::from_iter(0..shape.len());
    match c.node.text("reduction") {
        Some("none") => Ok(losses),
        Some("sum") => sum(c, losses, &all),
        _ => {
            let (total, count) = (sum(c, losses, &all)?, sum(c, weights, &all)?);
            Ok(c.divide(total, count)?)
        }
    }
}
