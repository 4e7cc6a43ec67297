//! Normalisations.

use unsnag::Padding;
use unsnag_backend::Operator::{Add, Equal, Multiply, Pow};
use unsnag_backend::{Moments, Value, Window};

use super::elementwise::abs;
use super::reductions::{keeping, length, mean, sum};
use super::shapes::axes_or_all;
use super::{Op, op};
use crate::error::{Result, invalid};
use crate::translate::{Call, Shape, size};

pub const OPS: &[Op] = &[
    op("LayerNormalization", [2, 3], |c| over_last_axes(c, true))
        .with("axis:i epsilon:f stash_type=1")
        .outputs(3)
        .floats(),
    op("RMSNormalization", [2, 2], |c| over_last_axes(c, false))
        .with("axis:i epsilon:f stash_type=1")
        .floats(),
    op("SimplifiedLayerNormalization", [2, 2], |c| over_last_axes(c, false))
        .with("axis:i epsilon:f stash_type=1")
        .floats(),
    op("BatchNormalization", [5, 5], batch_norm)
        .with("epsilon:f momentum:f training_mode=0 spatial=1")
        .floats(),
    op("InstanceNormalization", [3, 3], group_norm).with("epsilon:f").floats(),
    op("GroupNormalization", [3, 3], group_norm)
        .with("epsilon:f num_groups:i! stash_type=1")
        .floats(),
    op("LpNormalization", [1, 1], lp_norm).with("axis:i p=1|2").floats(),
    op("MeanVarianceNormalization", [1, 1], mean_variance_norm).with("axes:I epsilon:f").floats(),
    op("LRN", [1, 1], local_response_norm).with("alpha:f beta:f bias:f size:i!").floats(),
];

fn epsilon(c: &Call<'_, '_>) -> f32 {
    c.node.float("epsilon").unwrap_or(1e-5)
}

/// Normalises over the axes from this one on, with no scale.
fn normalized(c: &mut Call<'_, '_>, x: Value, axis: usize, centres: bool) -> Result<Value> {
    let (shape, epsilon, one) = (c.dims(x)?, epsilon(c), c.like(x, 1)?);
    let rows = c.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let rows = if centres {
        c.layer_norm(rows, one, None, epsilon)
    } else {
        c.rms_norm(rows, one, epsilon)
    }?;
    Ok(c.reshape(rows, &shape)?)
}

/// The mean, and the variance about it. Both keep their axes.
fn moments(c: &mut Call<'_, '_>, x: Value, along: &[usize]) -> Result<[Value; 2]> {
    let centre = keeping(c, mean, x, along)?;
    let squares = c.subtract(x, centre).and_then(|deviation| c.multiply(deviation, deviation))?;
    Ok([centre, keeping(c, mean, squares, along)?])
}

fn over_last_axes(c: &mut Call<'_, '_>, centres: bool) -> Result<Value> {
    let ([x, scale], shift, epsilon) = (c.inputs()?, c.optional(2)?, epsilon(c));
    let (axis, rank) = (c.axis(x, -1)?, c.rank(x)?);
    if c.wants(1) || c.wants(2) {
        let [centre, variance] = moments(c, x, &Shape::from_iter(axis..rank))?;
        let inverse = c.with(variance, Add, epsilon).and_then(|sum| c.with(sum, Pow, -0.5))?;
        c.set(1, centre).and_then(|()| c.set(2, inverse))?;
    }
    if axis + 1 == rank {
        return Ok(if centres {
            c.layer_norm(x, scale, shift, epsilon)
        } else {
            c.rms_norm(x, scale, epsilon)
        }?);
    }
    let normal = normalized(c, x, axis, centres)?;
    let scaled = c.multiply(normal, scale)?;
    Ok(shift.map_or(Ok(scaled), |shift| c.add(scaled, shift))?)
}

fn batch_norm(c: &mut Call<'_, '_>) -> Result<Value> {
    let ([x, scale, shift, mean, variance], epsilon) = (c.inputs()?, epsilon(c));
    Ok(c.batch_norm(x, Moments { mean, variance }, scale, shift, epsilon)?)
}

/// Without a number of groups, each channel is one.
fn group_norm(c: &mut Call<'_, '_>) -> Result<Value> {
    let [x, scale, shift] = c.inputs()?;
    let shape = c.dims(x)?;
    let [batch, channels, ref space @ ..] = shape[..] else {
        invalid!("shape {shape:?} has no channels")
    };
    let groups = c.node.int("num_groups").map_or(Ok(channels), size)?;
    let grouped = c.reshape(x, &[&[batch, groups, channels / groups.max(1)], space].concat())?;
    let mut normal = normalized(c, grouped, 2, true)?;
    // Before opset 21, the scale and the shift were for each group.
    if c.node.int("num_groups").is_none() || c.node.version >= 21 {
        normal = c.reshape(normal, &shape)?;
    }
    let rank = c.rank(normal)?;
    let (scale, shift) = (c.along(scale, 1, rank)?, c.along(shift, 1, rank)?);
    let result = c.multiply(normal, scale).and_then(|scaled| c.add(scaled, shift))?;
    Ok(c.reshape(result, &shape)?)
}

fn lp_norm(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let along = [c.axis(x, -1)?];
    let norm = match c.node.int("p") {
        Some(1) => abs(c, x).and_then(|sizes| keeping(c, sum, sizes, &along)),
        _ => keeping(c, length, x, &along),
    }?;
    let (is_zero, quotient) = (c.with(norm, Equal, 0)?, c.divide(x, norm)?);
    Ok(c.select(is_zero, norm, quotient)?)
}

fn mean_variance_norm(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let along = axes_or_all(
        Some(c.node.ints("axes").unwrap_or(&[0, 2, 3])).filter(|it| !it.is_empty()),
        c.rank(x)?,
    )?;
    let [centre, variance] = moments(c, x, &along)?;
    let (centred, deviation) = (c.subtract(x, centre)?, c.sqrt(variance)?);
    let deviation = c.with(deviation, Add, c.node.float("epsilon").unwrap_or(1e-9))?;
    Ok(c.divide(centred, deviation)?)
}

/// Its window is a pool along the channels.
fn local_response_norm(c: &mut Call<'_, '_>) -> Result<Value> {
    let (x, taps) = (c.input(0)?, size(c.node.int("size").unwrap_or(0))?);
    let [alpha, beta, bias] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)]
        .map(|(name, it)| c.node.float(name).unwrap_or(it));
    let shape = c.dims(x)?;
    let [batch, channels, ref space @ ..] = shape[..] else {
        invalid!("shape {shape:?} has no channels")
    };
    let squares = c
        .multiply(x, x)
        .and_then(|squares| c.reshape(squares, &[batch, channels, space.iter().product()]))?;
    let lines = c.permute(squares, &[0, 2, 1])?;
    let means = c.average_pool(lines, &[taps], &Window::new().padding(Padding::SameUpper))?;
    let means = c.permute(means, &[0, 2, 1]).and_then(|means| c.reshape(means, &shape))?;
    let below = [(Multiply, alpha), (Add, bias), (Pow, beta)]
        .into_iter()
        .try_fold(means, |x, (operator, it)| c.with(x, operator, it))?;
    Ok(c.divide(x, below)?)
}
