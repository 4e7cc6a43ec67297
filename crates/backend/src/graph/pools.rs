//! Pools, over tensors whose axes are batch, channel and space. Their results lie with the channels last.

use std::sync::Arc;

use unsnag::{Conv, Layout, Padding};

use crate::error::bad_shape;
use crate::op::{Kernel, Op};
use crate::pooling::{Dimension, Pooling};
use crate::{Error, Graph, Value, Window, order};

/// A pool as the depthwise convolution that has the same windows.
struct Windows {
    window: Window,
    filter: Layout,
    output: Vec<usize>,
    dims: Vec<Dimension>,
    /// The padding after each axis, without any overhang.
    after: Vec<usize>,
}

impl Graph {
    /// The largest element of each window of this size. The first of equals gets the gradient.
    pub fn max_pool(&mut self, x: Value, size: &[usize], window: &Window) -> Result<Value, Error> {
        let Windows { output, dims, .. } = self.windows(x, size, window)?;
        let dims = [3, 2, 1]
            .map(|back| dims.len().checked_sub(back).map_or(Dimension::POINT, |at| dims[at]));
        let pooling = Arc::new(Pooling { channels: output[1], dims });
        let order = order::channels_last(output.len());
        let x = self.in_order(x, &order)?;
        self.push(Op::Kernel(Kernel::MaxPool(pooling)), &[x], order::dense(&output, &order)?)
    }

    /// The mean of each window of this size. The zeros of any padding count, unless the window says otherwise.
    pub fn average_pool(
        &mut self,
        x: Value,
        size: &[usize],
        pool: &Window,
    ) -> Result<Value, Error> {
        let Windows { window, filter, output, dims, after } = self.windows(x, size, pool)?;
        // The part of an axis that counts, from the start of its padding.
        let counted = |axis: usize| match dims[axis] {
            dim if pool.count_include_pad => 0..dim.before + dim.len + after[axis],
            dim => dim.before..dim.before + dim.len,
        };
        let count = |axis: usize, output: usize| {
            let Dimension { taps, stride, dilation, .. } = dims[axis];
            let taps_before =
                |end: usize| end.saturating_sub(output * stride).div_ceil(dilation).min(taps);
            taps_before(counted(axis).end) - taps_before(counted(axis).start)
        };
        let is_whole = |axis: usize| {
            [0, dims[axis].outputs.saturating_sub(1)].map(|at| count(axis, at)) == [size[axis]; 2]
        };
        let are_whole = (0..size.len()).all(is_whole);
        let share = if are_whole { 1.0 / size.iter().product::<usize>() as f32 } else { 1.0 };
        let filter = self.table(filter.shape(), |_| share)?;
        let sums = self.conv(x, filter, &window)?;
        if are_whole {
            return Ok(sums);
        }
        let counts = self.table(&output[2..], |mut at| {
            let along = |axis: usize| {
                let (outputs, place) = (dims[axis].outputs, at % dims[axis].outputs);
                at /= outputs;
                count(axis, place)
            };
            (0..size.len()).rev().map(along).product::<usize>() as f32
        })?;
        self.divide(sums, counts)
    }

    fn windows(&self, x: Value, size: &[usize], pool: &Window) -> Result<Windows, Error> {
        let input = self.layout(x)?;
        let (channels, space) = match input.shape() {
            &[_, channels @ (1..), ref space @ ..] if space.len() == size.len() => {
                (channels, space)
            }
            shape => bad_shape!(
                "a pool of size {size:?} needs a batch, some channels and {} more axes, not shape {shape:?}",
                size.len()
            ),
        };
        let (filter, mut window) =
            (Layout::row_major(&[&[channels, 1], size].concat())?, pool.clone().groups(channels));
        let step = |all: &Option<Vec<usize>>, axis: usize| {
            all.as_ref().and_then(|all| all.get(axis)).map_or(1, |&it| it)
        };
        let given = pool
            .explicit
            .clone()
            .or_else(|| pool.is_valid_rule().then(|| vec![(0, 0); size.len()]));
        if let Some(mut zeros) = given.clone().filter(|_| pool.ceil_mode) {
            for (axis, ((before, after), (&len, &taps))) in
                zeros.iter_mut().zip(space.iter().zip(size)).enumerate()
            {
                let (stride, start) = (step(&pool.stride, axis).max(1), before.saturating_add(len));
                let reach = taps
                    .saturating_sub(1)
                    .saturating_mul(step(&pool.dilation, axis))
                    .saturating_add(1);
                let Some(span) =
                    start.saturating_add(*after).saturating_add(stride - 1).checked_sub(reach)
                else {
                    continue;
                };
                let last = (span / stride).min(start.saturating_sub(1) / stride) * stride;
                *after = last.saturating_add(reach).saturating_sub(start);
            }
            window = window.padding(Padding::Explicit(&zeros));
        }
        let conv = window.apply(Conv::new(input, &filter));
        let (output, zeros) = (conv.output_shape()?, conv.resolved_padding()?);
        let dim = |axis: usize| Dimension {
            len: space[axis],
            outputs: output[2 + axis],
            taps: size[axis],
            stride: step(&pool.stride, axis),
            dilation: step(&pool.dilation, axis),
            before: zeros[axis].0,
        };
        let dims = (0..size.len()).map(dim).collect();
        let after = given.as_ref().unwrap_or(&zeros).iter().map(|zeros| zeros.1).collect();
        Ok(Windows { window, filter, output, dims, after })
    }
}
