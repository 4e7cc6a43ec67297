//! Ops that pick elements by their indices, or find those.

use unsnag_backend::{Border, Dtype, Operator, Value};

use super::generators::is_at;
use super::reductions::{keep_axes, last_axes};
use super::{Op, op, small};
use crate::error::{Result, invalid};
use crate::translate::{Call, Small, axis, size};

pub const OPS: &[Op] = &[
    op("Gather", [2, 2], gather).with("axis:i").small(small::gather),
    op("GatherElements", [2, 2], |c| {
        c.inputs().and_then(|[x, indices]| gather_elements(c, x, indices, c.axis(x, 0)?))
    })
    .with("axis:i"),
    op("GatherND", [2, 2], gather_nd).with("batch_dims:i"),
    op("Scatter", [3, 3], scatter_elements).with("axis:i"),
    op("ScatterElements", [3, 3], scatter_elements).with("axis:i reduction=none|add|mul|min|max"),
    op("ScatterND", [3, 3], scatter_nd).with("reduction=none|add|mul|min|max"),
    op("TopK", [1, 2], top_k).with("axis:i k:i largest:i sorted:i").outputs(2),
    op("ArgMax", [1, 1], |c| extreme(c, true)).with("axis:i keepdims:i select_last_index:i"),
    op("ArgMin", [1, 1], |c| extreme(c, false)).with("axis:i keepdims:i select_last_index:i"),
    op("Hardmax", [1, 1], hardmax).with("axis:i").floats(),
    op("CumSum", [2, 2], |c| cumulate(c, Operator::Add, 0)).with("exclusive:i reverse:i").numbers(),
    op("CumProd", [2, 2], |c| cumulate(c, Operator::Multiply, 1))
        .with("exclusive:i reverse:i")
        .numbers(),
];

fn gather(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let along = c.axis(x, 0)?;
    if let Some(Small { is_scalar: true, values, .. }) = c.small(1)
        && let Ok(index) = axis(values[0], c.shape(x)?[along])
    {
        return c.pick(x, along, index);
    }
    let indices = c.input(1)?;
    Ok(c.gather(x, indices, along)?)
}

/// For each of `indices`, its place in a row-major tensor of this shape: the same, but for its value along one axis.
fn places(c: &mut Call<'_, '_>, shape: &[usize], indices: Value, along: usize) -> Result<Value> {
    let own = c.dims(indices)?;
    if own.len() != shape.len()
        || (0..own.len()).any(|axis| axis != along && own[axis] > shape[axis])
    {
        invalid!("indices of shape {own:?} do not fit shape {shape:?}");
    }
    let step = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    let indices = c.wrap_indices(indices, shape[along])?;
    let mut places = c.with(indices, Operator::Multiply, step(along) as i64)?;
    for axis in (0..own.len()).filter(|&axis| axis != along && own[axis] > 1) {
        let starts = c.counting(own[axis], step(axis), own.len() - axis - 1)?;
        places = c.add(places, starts)?;
    }
    Ok(places)
}

pub fn gather_elements(
    c: &mut Call<'_, '_>,
    x: Value,
    indices: Value,
    along: usize,
) -> Result<Value> {
    let shape = c.dims(x)?;
    let (places, flat) =
        (places(c, &shape, indices, along)?, c.reshape(x, &[shape.iter().product()])?);
    Ok(c.gather(flat, places, 0)?)
}

/// `x` with its first axes as one, and the place along that of each tuple of indices. `batch` axes are in both.
fn tuples(c: &mut Call<'_, '_>, x: Value, indices: Value, batch: usize) -> Result<[Value; 2]> {
    let (shape, own) = (c.dims(x)?, c.dims(indices)?);
    let fits = |&(&len, outer): &(&usize, &[usize])| {
        batch <= outer.len()
            && shape.starts_with(&outer[..batch])
            && (1..=shape.len() - batch).contains(&len)
    };
    let Some((&len, outer)) = own.split_last().filter(fits) else {
        invalid!("indices of shape {own:?} do not fit shape {shape:?}");
    };
    let (joined, rest) = shape.split_at(batch + len);
    let step = |axis: usize| joined[axis + 1..].iter().product::<usize>();
    let mut places = c.number(Dtype::I64, 0)?;
    for (axis, &extent) in joined.iter().enumerate() {
        let part = match axis.checked_sub(batch) {
            None => c.counting(extent, step(axis), outer.len() - axis - 1)?,
            Some(at) => {
                let own = c.pick(indices, outer.len(), at)?;
                let own = c.wrap_indices(own, extent)?;
                c.with(own, Operator::Multiply, step(axis) as i64)?
            }
        };
        places = if axis == 0 { part } else { c.add(places, part)? };
    }
    Ok([c.reshape(x, &[&[joined.iter().product()], rest].concat())?, places])
}

fn gather_nd(c: &mut Call<'_, '_>) -> Result<Value> {
    let [x, indices] = c.inputs()?;
    let [rows, places] = tuples(c, x, indices, size(c.node.int("batch_dims").unwrap_or(0))?)?;
    Ok(c.gather(rows, places, 0)?)
}

fn scatter(c: &mut Call<'_, '_>, shape: &[usize], [rows, places]: [Value; 2]) -> Result<Value> {
    let operator = match c.node.text("reduction") {
        Some("add") => Some(Operator::Add),
        Some("mul") => Some(Operator::Multiply),
        Some("min") => Some(Operator::Min),
        Some("max") => Some(Operator::Max),
        _ => None,
    };
    let updates = c.input(2)?;
    let scattered = c.scatter(rows, places, updates, operator)?;
    Ok(c.reshape(scattered, shape)?)
}

fn scatter_elements(c: &mut Call<'_, '_>) -> Result<Value> {
    let [x, indices] = c.inputs()?;
    let shape = c.dims(x)?;
    let parts =
        [c.reshape(x, &[shape.iter().product()])?, places(c, &shape, indices, c.axis(x, 0)?)?];
    scatter(c, &shape, parts)
}

fn scatter_nd(c: &mut Call<'_, '_>) -> Result<Value> {
    let [x, indices] = c.inputs()?;
    let parts = tuples(c, x, indices, 0)?;
    scatter(c, &c.dims(x)?, parts)
}

fn top_k(c: &mut Call<'_, '_>) -> Result<Value> {
    let Some(count) = c.known_one(1)?.or(c.node.int("k")) else { invalid!("it has no k") };
    let (x, count) = (c.input(0)?, size(count)?);
    let (axis, are_smallest) = (c.axis(x, -1)?, c.node.int("largest") == Some(0));
    let indices = if are_smallest {
        c.smallest_indices(x, axis, count)
    } else {
        c.largest_indices(x, axis, count)
    }?;
    c.set(1, indices)?;
    gather_elements(c, x, indices, axis)
}

pub fn reversed(c: &mut Call<'_, '_>, x: Value, axis: usize) -> Result<Value> {
    let len = c.shape(x)?[axis];
    Ok(c.gather_by(x, axis, len, |at| (len - 1 - at) as i64)?)
}

fn extreme(c: &mut Call<'_, '_>, is_largest: bool) -> Result<Value> {
    let x = c.input(0)?;
    let (axis, takes_last, shape) = (c.axis(x, 0)?, c.node.flag("select_last_index"), c.dims(x)?);
    let x = if takes_last { reversed(c, x, axis)? } else { x };
    let mut index =
        if is_largest { c.largest_indices(x, axis, 1) } else { c.smallest_indices(x, axis, 1) }?;
    if takes_last {
        let last = c.like(index, shape[axis] as i64 - 1)?;
        index = c.subtract(last, index)?;
    }
    let index = c.pick(index, axis, 0)?;
    keep_axes(c, index, &shape, &[axis])
}

fn hardmax(c: &mut Call<'_, '_>) -> Result<Value> {
    last_axes(c, |c, x, axis| {
        let index = c.largest_indices(x, axis, 1)?;
        let is_largest = is_at(c, index, axis, c.shape(x)?[axis])?;
        c.floats(is_largest)
    })
}

fn cumulate(c: &mut Call<'_, '_>, operator: Operator, neutral: i32) -> Result<Value> {
    let (along, x) = (c.known_one(1)?.unwrap_or_default(), c.input(0)?);
    let (along, is_reversed) = (axis(along, c.rank(x)?)?, c.node.flag("reverse"));
    let mut x = if is_reversed { reversed(c, x, along)? } else { x };
    if c.node.flag("exclusive") {
        let (mut widths, len, neutral) =
            (vec![(0, 0); c.rank(x)?], c.shape(x)?[along], c.like(x, neutral)?);
        widths[along].0 = 1;
        x = c
            .pad(x, &widths, Border::Constant(neutral))
            .and_then(|padded| c.slice(padded, along, 0..len))?;
    }
    let totals = c.cumulate(operator, x, along)?;
    if is_reversed { reversed(c, totals, along) } else { Ok(totals) }
}
