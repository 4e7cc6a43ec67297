//! Attention and rotary embeddings.

use unsnag_backend::{Border, Dtype, Operator, Value};

use super::shapes::{diagonals, rearrange, repeat};
use super::{Op, op};
use crate::error::{Result, invalid};
use crate::translate::{Call, size};

pub const OPS: &[Op] = &[
    op("Attention", [3, 7], attention)
        .with("is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode=0|1|2|3 scale:f softcap:f softmax_precision=1")
        .outputs(4)
        .refusing(|_, inputs| inputs.dtype(3).filter(|&it| !it.is_float() && it != Dtype::Bool).map(|_| "a mask of integers"))
        .floats(),
    op("RotaryEmbedding", [3, 4], rotary_embedding).with("interleaved:i num_heads:i rotary_embedding_dim:i").floats(),
];

/// With the axes batch, head, token and width. With three axes, the attribute says how many heads the last has.
fn by_heads(c: &mut Call<'_, '_>, x: Value, attribute: &str) -> Result<Value> {
    let [batch, tokens, width] = c.shape(x)?[..] else { return c.extents::<4>(x).map(|_| x) };
    let heads @ 1.. = size(c.node.int(attribute).unwrap_or(0))? else {
        invalid!("with three axes it needs {attribute}")
    };
    let split = c.reshape(x, &[batch, tokens, heads, width / heads])?;
    Ok(c.permute(split, &[0, 2, 1, 3])?)
}

/// Undoes that, if the first input had three axes.
fn as_given(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    let (shape @ [batch, heads, tokens, width], given) = (c.extents(x)?, c.input(0)?);
    if c.rank(given)? == 4 {
        Ok(x)
    } else {
        rearrange(c, x, &shape, &[0, 2, 1, 3], &[batch, tokens, heads * width])
    }
}

/// It is spelled in small ops, which the graph fuses unless there is a cap.
fn attention(c: &mut Call<'_, '_>) -> Result<Value> {
    let queries = c.input(0).and_then(|x| by_heads(c, x, "q_num_heads"))?;
    let [_, heads, len, width] = c.extents(queries)?;
    let (mut memory, mut past) = ([queries; 2], 0);
    for (at, all) in memory.iter_mut().enumerate() {
        *all = c.input(1 + at).and_then(|x| by_heads(c, x, "kv_num_heads"))?;
        if let Some(earlier) = c.optional(4 + at)? {
            (past, *all) = (c.extents::<4>(earlier)?[2], c.concat(&[earlier, *all], 2)?);
        }
        c.set(1 + at, *all)?;
        *all = repeat(c, *all, 1, heads / c.shape(*all)?[1].max(1), true)?;
    }
    let (keys, scale) = (
        c.permute(memory[0], &[0, 1, 3, 2])?,
        c.node.float("scale").unwrap_or(1.0 / (width as f32).sqrt()),
    );
    let products = c.matmul(queries, keys)?;
    let scores = c.with(products, Operator::Multiply, scale)?;
    let capped = match c.node.float("softcap").filter(|&cap| cap != 0.0) {
        Some(cap) => {
            let bent = c.with(scores, Operator::Divide, cap).and_then(|it| Ok(c.tanh(it)?))?;
            c.with(bent, Operator::Multiply, cap)?
        }
        None => scores,
    };
    let masked = masks(c, [len, c.shape(keys)?[3]], past)?
        .into_iter()
        .try_fold(capped, |scores, mask| c.add(scores, mask))?;
    let weights = c.softmax(masked, 3)?;
    c.set(
        3,
        [scores, capped, masked, weights]
            [c.node.int("qk_matmul_output_mode").unwrap_or(0) as usize],
    )?;
    // A query that sees no key gives zeros.
    let (is_nan, zero) = (c.combine(Operator::NotEqual, weights, weights)?, c.like(weights, 0)?);
    let weights = if c.has(3) || c.has(6) { c.select(is_nan, zero, weights)? } else { weights };
    let mixed = c.matmul(weights, memory[1])?;
    as_given(c, mixed)
}

/// What is added to the scores of so many queries and keys, of which some are past.
fn masks(c: &mut Call<'_, '_>, matrix @ [_, keys]: [usize; 2], past: usize) -> Result<Vec<Value>> {
    let (zero, hidden, mut all) =
        (c.number(Dtype::F32, 0)?, c.number(Dtype::F32, f32::NEG_INFINITY)?, Vec::new());
    if let Some(mut mask) = c.optional(3)? {
        if c.dtype(mask)? == Dtype::Bool {
            mask = c.select(mask, zero, hidden)?;
        }
        let mut widths = vec![(0, 0); c.rank(mask)?];
        if let (Some(last), Some(&own)) = (widths.last_mut(), c.shape(mask)?.last())
            && c.node.version >= 24
        {
            last.1 = keys.saturating_sub(own);
        }
        all.push(c.pad(mask, &widths, Border::Constant(hidden))?);
    }
    if c.node.flag("is_causal") {
        let is_seen =
            diagonals(c, matrix).and_then(|own| c.with(own, Operator::LessOrEqual, past as i64))?;
        all.push(c.select(is_seen, zero, hidden)?);
    }
    if let Some(lens) = c.optional(6)? {
        let (places, lens) = (c.counting(keys, 1, 0)?, c.along(lens, 0, 4)?);
        let is_seen = c.combine(Operator::Less, places, lens)?;
        all.push(c.select(is_seen, zero, hidden)?);
    }
    Ok(all)
}

fn rotary_embedding(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0).and_then(|x| by_heads(c, x, "num_heads"))?;
    let [batch, heads, tokens, width] = c.extents(x)?;
    let turned = Some(size(c.node.int("rotary_embedding_dim").unwrap_or(0))?)
        .filter(|&it| it > 0)
        .unwrap_or(width);
    let mut angles = [c.input(1)?, c.input(2)?];
    for table in &mut angles {
        if let Some(positions) = c.optional(3)? {
            *table = c.gather(*table, positions, 0)?;
        }
        let [batch, tokens, _] = c.extents(*table)?;
        *table = c
            .slice(*table, 2, 0..turned / 2)
            .and_then(|it| c.reshape(it, &[batch, 1, tokens, turned / 2]))?;
    }
    // The two numbers of a pair are along an axis of their own.
    let (axis, mut pairs) =
        (3 + usize::from(c.node.flag("interleaved")), vec![batch, heads, tokens, turned / 2]);
    pairs.insert(axis, 2);
    let (front, rest) = (
        c.slice(x, 3, 0..turned).and_then(|it| c.reshape(it, &pairs))?,
        c.slice(x, 3, turned..width)?,
    );
    let ([cos, sin], real, imaginary) = (angles, c.pick(front, axis, 0)?, c.pick(front, axis, 1)?);
    let [a, b, p, q] = [(real, cos), (imaginary, sin), (real, sin), (imaginary, cos)]
        .map(|(part, angle)| c.multiply(part, angle));
    pairs[axis] = 1;
    let parts = [c.subtract(a?, b?), c.add(p?, q?)].map(|part| c.reshape(part?, &pairs));
    let [real, imaginary] = parts;
    let front = c
        .concat(&[real?, imaginary?], axis)
        .and_then(|it| c.reshape(it, &[batch, heads, tokens, turned]))?;
    let whole = if turned < width { c.concat(&[front, rest], 3)? } else { front };
    as_given(c, whole)
}
