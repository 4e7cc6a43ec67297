//! Ops that move elements, or only look at them another way.

use unsnag_backend::{Border, Operator, Value};

use super::{MANY, Op, op, small};
use crate::error::{Result, invalid};
use crate::translate::{Call, Ints, Shape, axis, size};

pub const OPS: &[Op] = &[
    op("Shape", [1, 1], |_| invalid!("its input is missing"))
        .with("start:i end:i")
        .small(small::shape),
    op("Size", [1, 1], |_| invalid!("its input is missing")).small(small::size),
    op("Reshape", [2, 2], reshape).with("allowzero:i").small(small::reshape),
    op("Unsqueeze", [1, 2], unsqueeze).with("axes:I").small(small::unsqueeze),
    op("Squeeze", [1, 2], squeeze).with("axes:I").small(small::squeeze),
    op("Concat", [1, MANY], concat).with("axis:i!").small(small::concat),
    op("Slice", [1, 5], slice).with("starts:I ends:I axes:I").small(small::slice),
    op("Transpose", [1, 1], transpose).with("perm:I"),
    op("Flatten", [1, 1], flatten).with("axis:i"),
    op("Split", [1, 2], split).with("axis:i split:I num_outputs:i").outputs(MANY),
    op("Expand", [2, 2], expand),
    op("Tile", [2, 2], tile),
    op("Pad", [1, 4], pad).with("mode=constant|reflect|edge|wrap pads:I value:f"),
    op("CenterCropPad", [2, 2], center_crop_pad).with("axes:I"),
    op("DepthToSpace", [1, 1], depth_to_space).with("blocksize:i! mode=DCR|CRD"),
    op("SpaceToDepth", [1, 1], space_to_depth).with("blocksize:i! mode=DCR|CRD"),
    op("Trilu", [1, 2], trilu).with("upper:i"),
];

/// Each counts from the last if it is negative, and none may repeat.
pub fn axes(numbers: &[i64], rank: usize) -> Result<Shape> {
    let mut all = Shape::new();
    for &number in numbers {
        let own = axis(number, rank)?;
        if all.contains(&own) {
            invalid!("{numbers:?} names axis {own} twice");
        }
        all.push(own);
    }
    Ok(all)
}

/// Those axes, or all.
pub fn axes_or_all(numbers: Option<&[i64]>, rank: usize) -> Result<Shape> {
    numbers.map_or_else(|| Ok((0..rank).collect()), |numbers| axes(numbers, rank))
}

pub fn sizes(numbers: &[i64]) -> Result<Shape> {
    numbers.iter().map(|&number| size(number)).collect()
}

fn reshape(c: &mut Call<'_, '_>) -> Result<Value> {
    let (wanted, x) = (c.needed_list(1, "")?, c.input(0)?);
    let old = c.dims(x)?;
    let extent = |(at, &len): (usize, &i64)| match len {
        0 if !c.node.flag("allowzero") => old.get(at).copied(),
        -1 => Some(1),
        _ => usize::try_from(len).ok(),
    };
    let shape = wanted.iter().enumerate().map(extent).collect::<Option<Shape>>();
    let known = shape
        .as_ref()
        .and_then(|shape| shape.iter().try_fold(1usize, |all, &len| all.checked_mul(len)));
    let (mut free, len) =
        ((0..wanted.len()).filter(|&at| wanted[at] == -1), old.iter().product::<usize>());
    match (shape, known, free.next(), free.next()) {
        (Some(shape), Some(known), None, _) if known == len => Ok(c.reshape(x, &shape)?),
        (Some(mut shape), Some(known @ 1..), Some(at), None) if len.is_multiple_of(known) => {
            shape[at] = len / known;
            Ok(c.reshape(x, &shape)?)
        }
        _ => invalid!("shape {old:?} cannot become {wanted:?}"),
    }
}

fn unsqueeze(c: &mut Call<'_, '_>) -> Result<Value> {
    let (new, x) = (c.needed_list(1, "axes")?, c.input(0)?);
    let mut shape = c.dims(x)?;
    if new.len() > 64 {
        invalid!("{} new axes are too many", new.len());
    }
    let mut new = axes(&new, shape.len() + new.len())?;
    new.sort_unstable();
    new.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(c.reshape(x, &shape)?)
}

fn squeeze(c: &mut Call<'_, '_>) -> Result<Value> {
    let (gone, x) = (c.list(1, "axes")?, c.input(0)?);
    let shape = c.dims(x)?;
    let gone = match gone.filter(|gone| !gone.is_empty()) {
        Some(gone) => axes(&gone, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    if gone.iter().any(|&axis| shape[axis] != 1) {
        invalid!("axes {gone:?} of shape {shape:?} are not all 1");
    }
    let kept = Shape::from_iter(
        (0..shape.len()).filter(|axis| !gone.contains(axis)).map(|axis| shape[axis]),
    );
    Ok(c.reshape(x, &kept)?)
}

fn concat(c: &mut Call<'_, '_>) -> Result<Value> {
    let mut parts = c.all_inputs()?;
    // PyTorch lets an empty vector join anything.
    if parts.iter().any(|&part| c.shape(part) != Ok(&[0])) {
        parts.retain(|&part| c.shape(part) != Ok(&[0]));
    }
    let axis = c.axis(parts[0], 0)?;
    Ok(if let [only] = parts[..] { only } else { c.concat(&parts, axis)? })
}

/// The first index, the count and the step of a slice of an axis of `len`. There is none for a step of 0.
pub fn steps(len: usize, start: i64, end: i64, step: i64) -> Option<(usize, usize, i64)> {
    let len = len as i64;
    let [start, end] = [start, end].map(|it| if it < 0 { it + len } else { it });
    let (first, span) = match step {
        0 => return None,
        _ if len == 0 => (0, 0),
        1.. => (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len)),
        _ => (start.clamp(0, len - 1), start.clamp(0, len - 1) - end.clamp(-1, len - 1)),
    };
    Some((first as usize, (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize, step))
}

fn slice(c: &mut Call<'_, '_>) -> Result<Value> {
    let (starts, ends) = (c.needed_list(1, "starts")?, c.needed_list(2, "ends")?);
    let along = c.list(3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let strides = c.list(4, "")?.unwrap_or_else(|| Ints::from_elem(1, starts.len()));
    let mut x = c.input(0)?;
    if [&ends, &along, &strides].iter().any(|list| list.len() != starts.len()) {
        invalid!(
            "starts {starts:?}, ends {ends:?}, axes {along:?} and steps {strides:?} differ in number"
        );
    }
    for (at, axis) in axes(&along, c.rank(x)?)?.into_iter().enumerate() {
        x = match steps(c.shape(x)?[axis], starts[at], ends[at], strides[at]) {
            None => invalid!("a step is 0"),
            Some((_, len, 1)) if len == c.shape(x)?[axis] => x,
            Some((first, len, 1)) => c.slice(x, axis, first..first + len)?,
            Some((first, len, step)) => {
                c.gather_by(x, axis, len, |at| first as i64 + at as i64 * step)?
            }
        };
    }
    Ok(x)
}

fn transpose(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let rank = c.rank(x)?;
    let order = c
        .node
        .ints("perm")
        .map_or_else(|| Ok((0..rank).rev().collect()), |order| axes(order, rank))?;
    Ok(c.permute(x, &order)?)
}

/// As a matrix whose rows have the axes from this one on.
pub fn as_matrix(c: &mut Call<'_, '_>, x: Value, axis: usize) -> Result<Value> {
    let shape = c.dims(x)?;
    Ok(c.reshape(x, &[&shape[..axis], &shape[axis..]].map(|axes| axes.iter().product()))?)
}

fn flatten(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let rank = c.rank(x)?;
    let axis = if c.node.int("axis").unwrap_or(1) == rank as i64 { rank } else { c.axis(x, 1)? };
    as_matrix(c, x, axis)
}

fn split(c: &mut Call<'_, '_>) -> Result<Value> {
    let (given, x) = (c.list(1, "split")?, c.input(0)?);
    let (axis, count) = (c.axis(x, 0)?, c.node.outputs.len());
    let (len, mut start, mut first) = (c.shape(x)?[axis], 0, x);
    let even = |part: usize| {
        len.saturating_sub(part.saturating_mul(len.div_ceil(count))).min(len.div_ceil(count))
    };
    let lens = given.map_or_else(|| Ok((0..count).map(even).collect()), |given| sizes(&given))?;
    if lens.len() != count
        || lens.iter().sum::<usize>() != len
        || c.node.int("num_outputs").is_some_and(|it| it != count as i64)
    {
        invalid!("an axis of {len} cannot be split into {count} parts of {lens:?}");
    }
    for (position, len) in lens.into_iter().enumerate() {
        let part = c.slice(x, axis, start..start + len)?;
        (start, first) = (start + len, if position == 0 { part } else { first });
        c.set(position, part)?;
    }
    Ok(first)
}

fn expand(c: &mut Call<'_, '_>) -> Result<Value> {
    let (mut shape, x) = (sizes(&c.needed_list(1, "")?)?, c.input(0)?);
    let own = c.dims(x)?;
    shape.insert_many(0, std::iter::repeat_n(1, own.len().saturating_sub(shape.len())));
    shape
        .iter_mut()
        .rev()
        .zip(own.iter().rev())
        .filter(|it| *it.0 == 1)
        .for_each(|(len, &own)| *len = own);
    Ok(c.broadcast(x, &shape)?)
}

/// Repeats the whole of an axis, or with `each`, each of its elements in its place.
pub fn repeat(
    c: &mut Call<'_, '_>,
    x: Value,
    axis: usize,
    times: usize,
    each: bool,
) -> Result<Value> {
    if times == 1 {
        return Ok(x);
    }
    let (mut shape, new) = (c.dims(x)?, axis + usize::from(each));
    shape.insert(new, 1);
    let x = c.reshape(x, &shape)?;
    shape[new] = times;
    let x = c.broadcast(x, &shape)?;
    shape.remove(new);
    shape[axis] *= times;
    Ok(c.reshape(x, &shape)?)
}

fn tile(c: &mut Call<'_, '_>) -> Result<Value> {
    let (times, x) = (sizes(&c.needed_list(1, "")?)?, c.input(0)?);
    if times.len() != c.rank(x)? {
        invalid!("shape {:?} cannot be repeated {times:?} times", c.shape(x)?);
    }
    times.into_iter().enumerate().try_fold(x, |x, (axis, times)| repeat(c, x, axis, times, false))
}

/// A negative width cuts elements off.
fn pad_or_crop(
    c: &mut Call<'_, '_>,
    mut x: Value,
    widths: impl Iterator<Item = (usize, [i64; 2])>,
    border: Border,
) -> Result<Value> {
    let mut all = vec![(0, 0); c.rank(x)?];
    for (axis, [before, after]) in widths {
        let [start, cut] = [before, after].map(|width| size(width.min(0).saturating_neg()));
        if before < 0 || after < 0 {
            let end = c.shape(x)?[axis].saturating_sub(cut?);
            x = c.slice(x, axis, start?..end)?;
        }
        all[axis] = (size(before.max(0))?, size(after.max(0))?);
    }
    Ok(c.pad(x, &all, border)?)
}

fn pad(c: &mut Call<'_, '_>) -> Result<Value> {
    let (widths, along, x) = (c.needed_list(1, "pads")?, c.list(3, "")?, c.input(0)?);
    let along = axes_or_all(along.as_deref(), c.rank(x)?)?;
    if widths.len() != 2 * along.len() {
        invalid!("{} axes cannot be padded by {widths:?}", along.len());
    }
    let border = match (c.node.text("mode"), c.optional(2)?) {
        (Some("reflect"), _) => Border::Reflect,
        (Some("edge"), _) => Border::Edge,
        (Some("wrap"), _) => Border::Wrap,
        (_, Some(element)) if c.shape(element)? != [0] => Border::Constant(element),
        _ => Border::Constant(c.like(x, c.node.float("value").unwrap_or(0.0))?),
    };
    let widths =
        along.iter().enumerate().map(|(at, &axis)| (axis, [widths[at], widths[along.len() + at]]));
    pad_or_crop(c, x, widths, border)
}

fn center_crop_pad(c: &mut Call<'_, '_>) -> Result<Value> {
    let (wanted, x) = (sizes(&c.needed_list(1, "")?)?, c.input(0)?);
    let (shape, zero) = (c.dims(x)?, c.like(x, 0)?);
    let along = axes_or_all(c.node.ints("axes"), shape.len())?;
    if along.len() != wanted.len() {
        invalid!("{} axes cannot become {wanted:?}", along.len());
    }
    let more =
        along.into_iter().zip(wanted).map(|(axis, len)| (axis, len as i64 - shape[axis] as i64));
    pad_or_crop(
        c,
        x,
        more.map(|(axis, more)| (axis, [more / 2, more - more / 2])),
        Border::Constant(zero),
    )
}

pub fn rearrange(
    c: &mut Call<'_, '_>,
    x: Value,
    split: &[usize],
    order: &[usize],
    joined: &[usize],
) -> Result<Value> {
    let x = c.reshape(x, split)?;
    let x = c.permute(x, order)?;
    Ok(c.reshape(x, joined)?)
}

fn block_size(c: &Call<'_, '_>) -> Result<usize> {
    match size(c.node.int("blocksize").unwrap_or(0))? {
        0 => invalid!("the block size is 0"),
        block => Ok(block),
    }
}

fn depth_to_space(c: &mut Call<'_, '_>) -> Result<Value> {
    let (x, block) = (c.input(0)?, block_size(c)?);
    let [batch, depth, height, width] = c.extents(x)?;
    let channels = depth / block / block;
    let joined = [batch, channels, height.saturating_mul(block), width.saturating_mul(block)];
    match c.node.text("mode") {
        Some("CRD") => rearrange(
            c,
            x,
            &[batch, channels, block, block, height, width],
            &[0, 1, 4, 2, 5, 3],
            &joined,
        ),
        _ => rearrange(
            c,
            x,
            &[batch, block, block, channels, height, width],
            &[0, 3, 4, 1, 5, 2],
            &joined,
        ),
    }
}

fn space_to_depth(c: &mut Call<'_, '_>) -> Result<Value> {
    let (x, block) = (c.input(0)?, block_size(c)?);
    let [batch, channels, height, width] = c.extents(x)?;
    let (split, depth) = (
        [batch, channels, height / block, block, width / block, block],
        channels.saturating_mul(block).saturating_mul(block),
    );
    let order =
        if c.node.text("mode") == Some("CRD") { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    rearrange(c, x, &split, &order, &[batch, depth, height / block, width / block])
}

/// For each place of a matrix, its column less its row.
pub fn diagonals(c: &mut Call<'_, '_>, [height, width]: [usize; 2]) -> Result<Value> {
    let (rows, columns) = (c.counting(height, 1, 1)?, c.counting(width, 1, 0)?);
    Ok(c.combine(Operator::Subtract, columns, rows)?)
}

fn trilu(c: &mut Call<'_, '_>) -> Result<Value> {
    let (x, edge) = (c.input(0)?, c.optional(1)?);
    let Some(&matrix) = c.shape(x)?.last_chunk() else { invalid!("it needs a matrix") };
    let (own, zero) = (diagonals(c, matrix)?, c.like(x, 0)?);
    let edge = edge.map_or_else(|| c.like(own, 0), Ok)?;
    let [low, high] = if c.node.int("upper") == Some(0) { [own, edge] } else { [edge, own] };
    let is_kept = c.combine(Operator::LessOrEqual, low, high)?;
    Ok(c.select(is_kept, x, zero)?)
}
