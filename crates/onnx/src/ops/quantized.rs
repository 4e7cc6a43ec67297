//! Quantising, and products of 8-bit integers.

use std::sync::Arc;

use unsnag::PackedIntegers;
use unsnag_backend::{Array, Border, Dtype, Quantized, Value};

use super::convolution::{Slide, add_bias, slides, taps, window, windowed};
use super::shapes::repeat;
use super::{Op, op};
use crate::error::{Result, invalid};
use crate::node::{Node, Weights};
use crate::translate::{Call, Shape, size};

pub const OPS: &[Op] = &[
    op("QuantizeLinear", [2, 3], quantize)
        .with("axis:i block_size:i output_dtype:T saturate:i precision=0|1")
        .numbers()
        .refusing(|node, inputs| {
            let dtype = inputs.dtype(2).or(node.dtype("output_dtype"));
            dtype
                .filter(|dtype| !matches!(dtype, Dtype::U8 | Dtype::I8))
                .map(|_| "a result that is not u8 or i8")
        }),
    op("DequantizeLinear", [2, 3], dequantize).with("axis:i block_size:i output_dtype:T").numbers(),
    op("DynamicQuantizeLinear", [1, 1], quantize_dynamically).outputs(3).floats(),
    op("MatMulInteger", [2, 4], |c| exact_product(c, [0, 2, 1, 3])).bytes(),
    op("ConvInteger", [2, 4], |c| exact_product(c, [0, 2, 1, 3]))
        .with(windowed!("kernel_shape:I group:i"))
        .refusing(|node, inputs| too_many_taps(node, inputs.constant(1)?))
        .bytes(),
    op("QLinearMatMul", [8, 8], requantized_product).bytes(),
    op("QLinearConv", [8, 9], requantized_product)
        .with(windowed!("kernel_shape:I group:i"))
        .refusing(|node, inputs| too_many_taps(node, inputs.constant(3)?))
        .bytes(),
];

/// Products of bytes that `f32` adds exactly.
const EXACT_TERMS: usize = 256;

fn too_many_taps(node: &Node, filter: &Array) -> Option<&'static str> {
    let taps = filter.shape().iter().skip(2).fold(1usize, |taps, &len| taps.saturating_mul(len));
    (node.int("group")? > 1 && taps > EXACT_TERMS).then_some("groups and more than 256 taps")
}

/// A scale or a zero point, shaped to broadcast over `x`.
fn spread(c: &mut Call<'_, '_>, parameter: Value, x: Value) -> Result<Value> {
    let block = size(c.node.int("block_size").unwrap_or(0))?;
    if c.shape(parameter)?.iter().all(|&len| len == 1) {
        return Ok(c.reshape(parameter, &[])?);
    }
    let (axis, shape) = (c.axis(x, 1)?, c.dims(x)?);
    let spread = match block {
        1.. if c.rank(parameter)? == shape.len() => {
            let each = repeat(c, parameter, axis, block, true)?;
            c.slice(each, axis, 0..shape[axis])?
        }
        _ => c.along(parameter, axis, shape.len())?,
    };
    Ok(c.broadcast(spread, &shape)?)
}

/// The input at this position, or a zero of this type.
fn zero_point(c: &mut Call<'_, '_>, position: usize, dtype: Dtype) -> Result<Value> {
    c.optional(position)?.map_or_else(|| Ok(c.number(dtype, 0)?), Ok)
}

fn quantize(c: &mut Call<'_, '_>) -> Result<Value> {
    let ([x, scale], zero) =
        (c.inputs()?, zero_point(c, 2, c.node.dtype("output_dtype").unwrap_or(Dtype::U8))?);
    let (scale, zero, x) = (spread(c, scale, x)?, spread(c, zero, x)?, c.floats(x)?);
    Ok(c.quantize(x, scale, zero)?)
}

fn dequantize(c: &mut Call<'_, '_>) -> Result<Value> {
    let [integers, scale] = c.inputs()?;
    let zero = zero_point(c, 2, c.dtype(integers)?)?;
    let (scale, zero_point) = (spread(c, scale, integers)?, spread(c, zero, integers)?);
    Ok(c.dequantize(Quantized { integers, scale, zero_point })?)
}

fn quantize_dynamically(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let Quantized { integers, scale, zero_point } = c.quantize_dynamically(x)?;
    c.set(1, scale).and_then(|()| c.set(2, zero_point)).map(|()| integers)
}

fn is_convolution(c: &Call<'_, '_>) -> bool {
    c.node.op.name.contains("Conv")
}

/// With packed weights of this shape. A convolution's result has its channels last.
fn packed_product(
    c: &mut Call<'_, '_>,
    [x, zero]: [Value; 2],
    weights: &Arc<PackedIntegers>,
    shape: &[usize],
) -> Result<Value> {
    let rows =
        if is_convolution(c) { patches(c, [x, zero], &slides(c, x, taps(shape)?)?)? } else { x };
    let (lines, zeros) = (c.dims(rows)?, c.dims(zero)?);
    // Those of a matrix's rows hold for each matrix of a batch.
    let zero = match (&lines[..], &zeros[..]) {
        ([outer @ .., _], &[len]) if len > 1 => c.broadcast(zero, outer)?,
        _ => zero,
    };
    Ok(c.exact_matmul(rows, zero, weights)?)
}

/// Puts a convolution's channels back in their place.
fn channels_second(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    let last = c.rank(x)? - 1;
    Ok(if is_convolution(c) {
        c.permute(x, &Shape::from_iter([0, last].into_iter().chain(1..last)))?
    } else {
        x
    })
}

/// The taps and the channels of each window, as a row for each image and position.
fn patches(c: &mut Call<'_, '_>, [x, zero]: [Value; 2], slides: &[Slide]) -> Result<Value> {
    let widths = Vec::from_iter(
        [(0, 0)].into_iter().chain(slides.iter().map(|slide| slide.zeros)).chain([(0, 0)]),
    );
    let x = c.permute(x, &Shape::from_iter([0].into_iter().chain(2..widths.len()).chain([1])))?;
    let x = c.pad(x, &widths, Border::Constant(zero))?;
    if slides.iter().all(|slide| (slide.taps, slide.stride) == (1, 1)) {
        return Ok(x);
    }
    let (padded, axes) = (c.dims(x)?, slides.len());
    let (mut places, mut outputs, mut step) = (c.number(Dtype::I64, 0)?, Shape::new(), 1usize);
    for (axis, slide) in slides.iter().enumerate().rev() {
        let Some(room) = padded[1 + axis].checked_sub(slide.reach()) else {
            invalid!("the window is larger than the image")
        };
        outputs.insert(0, room / slide.stride + 1);
        let starts =
            c.counting(outputs[0], slide.stride.saturating_mul(step), 2 * axes - axis - 1)?;
        let offsets =
            c.counting(slide.taps, slide.dilation.saturating_mul(step), axes - axis - 1)?;
        places = c.add(starts, offsets).and_then(|own| c.add(places, own))?;
        step *= padded[1 + axis];
    }
    let (batch, channels) = (padded[0], padded[axes + 1]);
    let rows =
        c.reshape(x, &[batch, step, channels]).and_then(|pixels| c.gather(pixels, places, 1))?;
    let terms = c.shape(rows)?[1 + axes..].iter().product();
    Ok(c.reshape(rows, &[&[batch], &outputs[..], &[terms]].concat())?)
}

/// A product of floats, whose factors loading found to be dequantised.
pub fn dequantized_product(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    let Some(Weights::Integers { packed, shape, dequantizing: Some(settings) }) = &c.node.weights
    else {
        invalid!("its weights were packed for another op");
    };
    let (zero, scales) =
        (c.shared_constant(&settings.zero_point), c.shared_constant(&settings.scales));
    let sums = packed_product(c, [x, zero], packed, shape).and_then(|sums| c.floats(sums))?;
    let floats = c.multiply(sums, scales)?;
    channels_second(c, floats)
}

/// In `i32`, from the inputs at these positions: the first factor, its zero points, the second and its.
fn exact_product(
    c: &mut Call<'_, '_>,
    [x, x_zero, weights, weights_zero]: [usize; 4],
) -> Result<Value> {
    let x = c.input(x)?;
    let x_zero = zero_point(c, x_zero, c.dtype(x)?)?;
    if let Some(Weights::Integers { packed, shape, .. }) = &c.node.weights {
        return packed_product(c, [x, x_zero], packed, shape)
            .and_then(|sums| channels_second(c, sums));
    }
    // Weights that vary, or that have groups, take the kernels for floats, a few terms at a time.
    let weights = c.input(weights)?;
    let (weights_zero, shape) = (zero_point(c, weights_zero, c.dtype(weights)?)?, c.dims(weights)?);
    let x_zero =
        if c.rank(x_zero)? == 1 && c.rank(x)? > 1 { c.along(x_zero, 0, 2)? } else { x_zero };
    let weights_zero =
        if is_convolution(c) { c.along(weights_zero, 0, shape.len())? } else { weights_zero };
    let [x, weights] = [(x, x_zero), (weights, weights_zero)].map(|(integers, zero)| {
        let (floats, zero) = (c.floats(integers)?, c.floats(zero)?);
        Ok::<_, crate::Error>(c.subtract(floats, zero)?)
    });
    if is_convolution(c) {
        conv_in_pieces(c, x?, weights?)
    } else {
        matmul_in_pieces(c, x?, weights?)
    }
}

/// Adds in `i32` what `piece` gives for each range of so many of `len`.
fn sum_pieces(
    c: &mut Call<'_, '_>,
    [len, most]: [usize; 2],
    piece: impl Fn(&mut Call<'_, '_>, std::ops::Range<usize>) -> Result<Value>,
) -> Result<Value> {
    if len / most > 1 << 12 {
        invalid!("a sum of so many terms could overflow");
    }
    let mut total = c.number(Dtype::I32, 0)?;
    for start in (0..len.max(1)).step_by(most) {
        let floats = piece(c, start..len.min(start + most))?;
        let sums = c.cast(floats, Dtype::I32)?;
        total = if start == 0 { sums } else { c.add(total, sums)? };
    }
    Ok(total)
}

fn matmul_in_pieces(c: &mut Call<'_, '_>, a: Value, b: Value) -> Result<Value> {
    // The whole product checks the shapes, and is then dropped.
    c.matmul(a, b)?;
    let (in_a, in_b) = (c.rank(a)? - 1, c.rank(b)?.saturating_sub(2));
    sum_pieces(c, [c.shape(a)?[in_a], EXACT_TERMS], |c, terms| {
        let (a, b) = (c.slice(a, in_a, terms.clone())?, c.slice(b, in_b, terms)?);
        Ok(c.matmul(a, b)?)
    })
}

fn conv_in_pieces(c: &mut Call<'_, '_>, x: Value, filter: Value) -> Result<Value> {
    let (image, shape) = (c.dims(x)?, c.dims(filter)?);
    let window = window(c, &slides(c, x, taps(&shape)?)?)?;
    c.conv(x, filter, &window)?;
    let (groups, most) = (
        size(c.node.int("group").unwrap_or(1))?,
        EXACT_TERMS / shape[2..].iter().product::<usize>(),
    );
    if most == 0 {
        invalid!(
            "a filter of integers that varies or has groups may have at most {EXACT_TERMS} taps"
        );
    }
    let grouped = c.reshape(x, &[&[image[0], groups, shape[1]], &image[2..]].concat())?;
    sum_pieces(c, [shape[1], most], |c, channels| {
        let own = [&[image[0], groups * channels.len()], &image[2..]].concat();
        let x = c.slice(grouped, 2, channels.clone()).and_then(|x| c.reshape(x, &own))?;
        let filter = c.slice(filter, 1, channels)?;
        Ok(c.conv(x, filter, &window)?)
    })
}

fn requantized_product(c: &mut Call<'_, '_>) -> Result<Value> {
    let sums = exact_product(c, [0, 2, 3, 5]).and_then(|sums| add_bias(c, sums, 8))?;
    let (mut of_x, mut of_weights, scale, zero) =
        (c.input(1)?, c.input(4)?, c.input(6)?, c.input(7)?);
    if is_convolution(c) {
        of_weights = c.along(of_weights, 1, c.rank(sums)?)?;
    } else if c.rank(of_x)? == 1 && c.rank(sums)? > 1 {
        of_x = c.along(of_x, 0, 2)?;
    }
    let (floats, scales) = (c.floats(sums)?, c.multiply(of_x, of_weights)?);
    let floats = c.multiply(floats, scales)?;
    Ok(c.quantize(floats, scale, zero)?)
}
