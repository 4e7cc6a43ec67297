//! Convolutions and pools.

use unsnag::Padding;
use unsnag_backend::{Dtype, Operator, Value, Window};

use super::elementwise::abs;
use super::quantized::dequantized_product;
use super::reductions::{Reduction, keeping, largest, mean};
use super::shapes::sizes;
use super::{Op, op};
use crate::error::{Result, invalid};
use crate::node::Weights;
use crate::translate::{Call, Shape, size};

/// The attributes of every op with a window, and some more.
macro_rules! windowed {
    ($more:literal) => {
        concat!("auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations:I pads:I strides:I ", $more)
    };
}
pub(super) use windowed;

pub const OPS: &[Op] = &[
    op("Conv", [2, 3], conv).with(windowed!("kernel_shape:I group:i")).floats(),
    op("ConvTranspose", [2, 3], conv_transposed)
        .with(windowed!("kernel_shape:I group:i output_padding:I output_shape:I"))
        .floats(),
    Op {
        takes: |dtype| dtype.is_float() || matches!(dtype, Dtype::U8 | Dtype::I8),
        ..op("MaxPool", [1, 1], max_pool)
    }
    .with(windowed!("kernel_shape:I! ceil_mode:i storage_order:i")),
    op("AveragePool", [1, 1], average_pool)
        .with(windowed!("kernel_shape:I! ceil_mode:i count_include_pad:i"))
        .floats(),
    op("LpPool", [1, 1], lp_pool).with(windowed!("kernel_shape:I! ceil_mode=0 p:i")).floats(),
    op("GlobalAveragePool", [1, 1], |c| over_space(c, mean)).floats(),
    op("GlobalMaxPool", [1, 1], |c| over_space(c, largest)).floats(),
];

/// A node's window along one axis of space.
#[derive(Clone, Copy)]
pub struct Slide {
    pub len: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub zeros: (usize, usize),
}

impl Slide {
    pub fn reach(&self) -> usize {
        self.taps.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1)
    }
}

/// A list with so many sizes for each axis of space.
fn setting(c: &Call<'_, '_>, name: &str, len: usize, default: usize) -> Result<Shape> {
    match c.node.ints(name).filter(|given| !given.is_empty()) {
        Some(given) if given.len() != len => {
            invalid!("{name} must have {len} numbers, not {given:?}")
        }
        Some(given) => sizes(given),
        None => Ok(Shape::from_elem(default, len)),
    }
}

/// Parts so many zeros between the two ends.
fn halves(c: &Call<'_, '_>, zeros: usize) -> (usize, usize) {
    let before =
        if c.node.text("auto_pad") == Some("SAME_UPPER") { zeros / 2 } else { zeros.div_ceil(2) };
    (before, zeros - before)
}

fn is_same(c: &Call<'_, '_>) -> bool {
    c.node.text("auto_pad").is_some_and(|rule| rule.starts_with("SAME"))
}

/// Of a window of this size over `x`.
pub fn slides(c: &Call<'_, '_>, x: Value, taps: &[usize]) -> Result<Vec<Slide>> {
    let (shape, axes) = (c.shape(x)?, taps.len());
    if shape.len() != axes + 2
        || c.node.ints("kernel_shape").is_some_and(|given| sizes(given).as_deref() != Ok(taps))
    {
        invalid!("a window of {taps:?} does not fit shape {shape:?}, or the node's kernel_shape");
    }
    let (strides, dilations) = (setting(c, "strides", axes, 1)?, setting(c, "dilations", axes, 1)?);
    let pads = setting(c, "pads", 2 * axes, 0)?;
    if strides.contains(&0) || dilations.contains(&0) || taps.contains(&0) {
        invalid!(
            "a window of {taps:?} with strides {strides:?} and dilations {dilations:?} has a 0"
        );
    }
    let slide = |axis: usize| {
        let (len, stride, zeros) =
            (shape[2 + axis], strides[axis], (pads[axis], pads[axes + axis]));
        let given = Slide { len, taps: taps[axis], stride, dilation: dilations[axis], zeros };
        let needed = (len.saturating_sub(1) / stride * stride).saturating_add(given.reach());
        if is_same(c) {
            Slide { zeros: halves(c, needed.saturating_sub(len)), ..given }
        } else {
            given
        }
    };
    Ok((0..axes).map(slide).collect())
}

pub fn window(c: &Call<'_, '_>, slides: &[Slide]) -> Result<Window> {
    let [strides, dilations] = [|it: &Slide| it.stride, |it: &Slide| it.dilation]
        .map(|of| Shape::from_iter(slides.iter().map(of)));
    let zeros = Vec::from_iter(slides.iter().map(|slide| slide.zeros));
    let window =
        Window::new().stride(&strides).dilation(&dilations).padding(Padding::Explicit(&zeros));
    Ok(window.groups(size(c.node.int("group").unwrap_or(1))?).ceil_mode(c.node.flag("ceil_mode")))
}

/// The taps of a filter of this shape.
pub fn taps(filter: &[usize]) -> Result<&[usize]> {
    filter
        .get(2..)
        .filter(|taps| !taps.is_empty())
        .map_or_else(|| invalid!("shape {filter:?} is no filter's"), Ok)
}

/// Adds any input at this position, which has a value for each channel.
pub fn add_bias(c: &mut Call<'_, '_>, x: Value, position: usize) -> Result<Value> {
    let Some(bias) = c.optional(position)? else { return Ok(x) };
    let (shape, bias) = (c.dims(x)?, c.along(bias, 1, c.rank(x)?)?);
    let bias = c.broadcast(bias, &shape)?;
    Ok(c.add(x, bias)?)
}

fn conv(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let product = match &c.node.weights {
        Some(Weights::Filter(filter)) => {
            let window = window(c, &slides(c, x, taps(filter.shape())?)?)?;
            c.packed_conv(x, filter, &window)?
        }
        Some(_) => dequantized_product(c, x)?,
        None => {
            let filter = c.input(1)?;
            let window = window(c, &slides(c, x, taps(c.shape(filter)?)?)?)?;
            c.conv(x, filter, &window)?
        }
    };
    add_bias(c, product, 2)
}

fn conv_transposed(c: &mut Call<'_, '_>) -> Result<Value> {
    let [x, filter] = c.inputs()?;
    let mut slides = slides(c, x, taps(c.shape(filter)?)?)?;
    let (extra, mut space) = (setting(c, "output_padding", slides.len(), 0)?, Shape::new());
    let given = c
        .node
        .ints("output_shape")
        .map(|all| sizes(&all[all.len().saturating_sub(slides.len())..]))
        .transpose()?;
    for (axis, slide) in slides.iter_mut().enumerate() {
        let whole = slide
            .len
            .saturating_sub(1)
            .saturating_mul(slide.stride)
            .saturating_add(slide.reach())
            .saturating_add(extra[axis]);
        let wanted = given.as_ref().and_then(|all| all.get(axis).copied());
        let wanted = wanted.or(is_same(c).then(|| slide.len.saturating_mul(slide.stride)));
        if let Some(wanted) = wanted {
            slide.zeros = halves(c, whole.saturating_sub(wanted));
        }
        space.push(wanted.unwrap_or(whole.saturating_sub(slide.zeros.0 + slide.zeros.1)));
    }
    let window = window(c, &slides)?;
    let product = c.conv_transposed(x, filter, &window, &space)?;
    add_bias(c, product, 2)
}

fn pool_of(c: &Call<'_, '_>, x: Value) -> Result<(Shape, Window)> {
    let size = sizes(c.node.ints("kernel_shape").unwrap_or_default())?;
    let window = window(c, &slides(c, x, &size)?)?;
    Ok((size, window))
}

fn max_pool(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let ((size, window), dtype, floats) = (pool_of(c, x)?, c.dtype(x)?, c.floats(x)?);
    let largest = c.max_pool(floats, &size, &window)?;
    Ok(c.cast(largest, dtype)?)
}

fn average_pool(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    let (size, window) = pool_of(c, x)?;
    let window = window.count_include_pad(c.node.flag("count_include_pad"));
    Ok(c.average_pool(x, &size, &window)?)
}

fn lp_pool(c: &mut Call<'_, '_>) -> Result<Value> {
    let (x, p) = (c.input(0)?, c.node.int("p").unwrap_or(2) as f32);
    let (size, window) = pool_of(c, x)?;
    let powers = abs(c, x).and_then(|sizes| c.with(sizes, Operator::Pow, p))?;
    let means = c.average_pool(powers, &size, &window)?;
    let sums =
        c.with(means, Operator::Multiply, size.iter().map(|&taps| taps as f32).product::<f32>())?;
    c.with(sums, Operator::Pow, 1.0 / p)
}

fn over_space(c: &mut Call<'_, '_>, function: Reduction) -> Result<Value> {
    let x = c.input(0)?;
    keeping(c, function, x, &Shape::from_iter(2..c.rank(x)?))
}
