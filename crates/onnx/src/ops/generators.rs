//! Ops that make a tensor from a few numbers, or whose shape follows from the values of another.

use unsnag_backend::{Dtype, Operator, Value};

use super::shapes::{diagonals, sizes};
use super::{Op, op, small};
use crate::error::{Result, invalid};
use crate::translate::{Call, axis, size};

pub const OPS: &[Op] = &[
    op("ConstantOfShape", [1, 1], constant_of_shape)
        .with("value:t")
        .small(small::constant_of_shape),
    op("Range", [3, 3], range).with("stash_type=1").numbers(),
    op("EyeLike", [1, 1], eye_like).with("dtype:T k:i"),
    op("OneHot", [3, 3], one_hot).with("axis:i"),
    op("NonZero", [1, 1], non_zero),
    op("Compress", [2, 2], compress).with("axis:i"),
    op("NonMaxSuppression", [2, 5], non_max_suppression).with("center_point_box=0|1").floats(),
];

/// A graph has room for no more.
const MAX_PLACES: usize = 1 << 27;

fn constant_of_shape(c: &mut Call<'_, '_>) -> Result<Value> {
    let shape = sizes(&c.needed_list(0, "")?)?;
    let element = match c.node.tensor("value") {
        Some(value) => c.shared_constant(value),
        None => c.number(Dtype::F32, 0)?,
    };
    let element = c.reshape(element, &[])?;
    Ok(c.broadcast(element, &shape)?)
}

fn range(c: &mut Call<'_, '_>) -> Result<Value> {
    let dtype = c.input(0).and_then(|start| Ok(c.dtype(start)?))?;
    if dtype.is_float() {
        let [start, end, step] =
            [0, 1, 2].map(|position| c.known_one::<f32>(position).map(Option::unwrap_or_default));
        let (start, step) = (start?, step?);
        let len =
            size(((f64::from(end?) - f64::from(start)) / f64::from(step)).ceil().max(0.0) as i64)?;
        return Ok(c.table(&[len], |at| start + at as f32 * step)?);
    }
    let [start, end, step] =
        [0, 1, 2].map(|position| c.known_one::<i64>(position).map(Option::unwrap_or_default));
    let (start, end, step @ (..=-1 | 1..)) = (start?, end?, step?) else {
        invalid!("the step is 0")
    };
    let span = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
    let len = size(span.div_ceil(step.unsigned_abs()).try_into().unwrap_or(i64::MAX))?;
    let all = c.table(&[len], |at| start.wrapping_add(step.wrapping_mul(at as i64)))?;
    Ok(c.cast(all, dtype)?)
}

fn eye_like(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let dtype = c.node.dtype("dtype").unwrap_or(c.dtype(x)?);
    let own = diagonals(c, c.extents(x)?)?;
    let is_one = c.with(own, Operator::Equal, c.node.int("k").unwrap_or(0))?;
    Ok(c.cast(is_one, dtype)?)
}

/// Whether each place along a new axis of `len` is the index there. That axis must be of extent 1 in `indices`.
pub fn is_at(c: &mut Call<'_, '_>, indices: Value, axis: usize, len: usize) -> Result<Value> {
    let places = c.counting(len, 1, c.rank(indices)? - axis - 1)?;
    Ok(c.combine(Operator::Equal, indices, places)?)
}

fn one_hot(c: &mut Call<'_, '_>) -> Result<Value> {
    let depth = size(c.known_one(1)?.unwrap_or_default())?;
    let (indices, values) = (c.input(0)?, c.input(2)?);
    let mut shape = c.dims(indices)?;
    let axis = axis(c.node.int("axis").unwrap_or(-1), shape.len() + 1)?;
    shape.insert(axis, 1);
    let indices = c.cast(indices, Dtype::I64).and_then(|indices| c.reshape(indices, &shape))?;
    let from_end = c.with(indices, Operator::Add, depth as i64)?;
    let (is_negative, off, on) =
        (c.with(indices, Operator::Less, 0)?, c.pick(values, 0, 0)?, c.pick(values, 0, 1)?);
    let indices = c.select(is_negative, from_end, indices)?;
    let is_hot = is_at(c, indices, axis, depth)?;
    Ok(c.select(is_hot, on, off)?)
}

/// The places of an input's elements that are not 0, in row-major order.
fn true_places(c: &mut Call<'_, '_>, position: usize) -> Result<Vec<usize>> {
    let all = c.known_as::<bool>(position)?.unwrap_or_default();
    let places = Vec::from_iter((0..all.len()).filter(|&at| all[at]).take(MAX_PLACES + 1));
    if places.len() > MAX_PLACES {
        invalid!("more than the limit of {MAX_PLACES} elements are not 0");
    }
    Ok(places)
}

fn non_zero(c: &mut Call<'_, '_>) -> Result<Value> {
    let (places, x) = (true_places(c, 0)?, c.input(0)?);
    let shape = c.dims(x)?;
    let steps =
        Vec::<usize>::from_iter((0..shape.len()).map(|axis| shape[axis + 1..].iter().product()));
    Ok(c.table(&[shape.len(), places.len()], |at| {
        let (axis, place) = (at / places.len(), places[at % places.len()]);
        (place / steps[axis] % shape[axis]) as i64
    })?)
}

fn compress(c: &mut Call<'_, '_>) -> Result<Value> {
    let (places, mut x) = (true_places(c, 1)?, c.input(0)?);
    if c.node.int("axis").is_none() {
        let len = c.shape(x)?.iter().product();
        x = c.reshape(x, &[len])?;
    }
    let axis = c.axis(x, 0)?;
    Ok(c.gather_by(x, axis, places.len(), |at| places[at] as i64)?)
}

fn non_max_suppression(c: &mut Call<'_, '_>) -> Result<Value> {
    let (corners, scores) =
        (c.known_as::<f32>(0)?.unwrap_or_default(), c.known_as::<f32>(1)?.unwrap_or_default());
    let most = usize::try_from(c.known_one::<i64>(2)?.unwrap_or(0)).unwrap_or(0);
    let (most_overlap, least_score) =
        (c.known_one::<f32>(3)?.unwrap_or(0.0), c.known_one::<f32>(4)?);
    let [of_boxes, of_scores] = c.inputs()?;
    let (boxes, [batch, classes, len]) = (c.extents::<3>(of_boxes)?, c.extents(of_scores)?);
    if boxes != [batch, len, 4] {
        invalid!("boxes {boxes:?} do not fit scores {:?}", [batch, classes, len]);
    }
    let spans = |&[a, b, p, q]: &[f32; 4]| match c.node.flag("center_point_box") {
        true => [[a - p / 2.0, a + p / 2.0], [b - q / 2.0, b + q / 2.0]],
        false => [[a.min(p), a.max(p)], [b.min(q), b.max(q)]],
    };
    let boxes = Vec::from_iter(corners.as_chunks().0.iter().map(spans));
    let area = |spans: [[f32; 2]; 2]| {
        spans.map(|[low, high]| (high - low).max(0.0)).iter().product::<f32>()
    };
    let overlaps = |one: [[f32; 2]; 2], other: [[f32; 2]; 2]| {
        let both = area(
            [0, 1].map(|axis| [one[axis][0].max(other[axis][0]), one[axis][1].min(other[axis][1])]),
        );
        both / (area(one) + area(other) - both) > most_overlap
    };
    let mut chosen = Vec::new();
    for (line, scores) in scores.chunks(len.max(1)).enumerate() {
        let (boxes, first) = (&boxes[line / classes * len..], chosen.len());
        let mut order = Vec::from_iter(
            (0..len).filter(|&at| least_score.is_none_or(|least| scores[at] > least)),
        );
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        for at in order {
            let own: &[[usize; 3]] = &chosen[first..];
            if own.len() < most
                && !own.iter().any(|&[_, _, other]| overlaps(boxes[at], boxes[other]))
            {
                chosen.push([line / classes, line % classes, at]);
            }
        }
    }
    Ok(c.table(&[chosen.len(), 3], |at| chosen.as_flattened()[at] as i64)?)
}
