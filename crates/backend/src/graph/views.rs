//! Ops that move elements, or only look at them another way.

use std::ops::Range;

use unsnag::{Layout, View};

use crate::error::bad_shape;
use crate::op::{Alias, Kernel, Map, Op};
use crate::{Error, Graph, Value, order};

impl Graph {
    /// Reorders the axes, without a copy: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value, Error> {
        let layout = self.layout(x)?.permute(order)?;
        if order.is_sorted() {
            return Ok(x);
        }
        self.push(Op::Alias(Alias::Permute(order.to_vec())), &[x], layout)
    }

    /// The same elements in the same order, with another shape. It copies only if it must.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        match self.layout(x)?.reshape(shape) {
            Ok(_) if self.shape(x)? == shape => Ok(x),
            Err(unsnag::Error::Strides(_)) => self.contiguous(x, shape),
            layout => self.push(Op::Alias(Alias::Reshape), &[x], layout?),
        }
    }

    /// A range of one axis, without a copy.
    pub fn slice(&mut self, x: Value, axis: usize, range: Range<usize>) -> Result<Value, Error> {
        let (whole, start) = (self.layout(x)?, range.start);
        // A view of one repeated element checks the range, and gives the new shape.
        let sliced = View::new(&[0f32], &[])?.broadcast(whole.shape())?.slice(axis, range)?;
        let layout = Layout::strided(sliced.shape(), whole.strides())?;
        let offset = if layout.is_empty() { 0 } else { start * whole.strides()[axis] as usize };
        let slice = self.push(Op::Alias(Alias::Slice { axis, start }), &[x], layout)?;
        self.nodes[slice.id].offset += offset;
        Ok(slice)
    }

    /// Repeats `x` to fill a shape, as NumPy does, without a copy.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        let layout = self.layout(x)?.broadcast(shape)?;
        if self.shape(x)? == shape {
            return Ok(x);
        }
        self.push(Op::Alias(Alias::Broadcast), &[x], layout)
    }

    /// The parts one after another along an axis. Their other extents must agree.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value, Error> {
        let Some((&first, rest)) = parts.split_first() else {
            bad_shape!("there is nothing to concatenate")
        };
        let mut shape = self.shape(first)?.to_vec();
        self.check_axes(first, &[axis])?;
        for &part in rest {
            let (first, own) = (self.shape(first)?, self.shape(part)?);
            let differs = |other: usize| other != axis && own[other] != first[other];
            if own.len() != first.len() || (0..own.len()).any(differs) {
                bad_shape!("cannot concatenate shapes {first:?} and {own:?} along axis {axis}");
            }
            shape[axis] = shape[axis].saturating_add(own[axis]);
        }
        self.kernel_like_inputs(Kernel::Concat(axis), parts, &shape)
    }

    /// With its last two axes swapped.
    pub(super) fn turned(&mut self, x: Value) -> Result<Value, Error> {
        let rank = self.shape(x)?.len();
        let mut order = Vec::from_iter(0..rank);
        order.swap(rank - 2, rank - 1);
        self.permute(x, &order)
    }

    pub(super) fn check_axes(&self, x: Value, axes: &[usize]) -> Result<(), Error> {
        let shape = self.shape(x)?;
        for (index, axis) in axes.iter().enumerate() {
            if *axis >= shape.len() {
                bad_shape!("shape {shape:?} has no axis {axis}");
            }
            if axes[..index].contains(axis) {
                bad_shape!("{axes:?} names axis {axis} twice");
            }
        }
        Ok(())
    }

    /// The result's axes lie as those of the first input that is not broadcast.
    pub(super) fn kernel_like_inputs(
        &mut self,
        kernel: Kernel,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<Value, Error> {
        let mut layouts = inputs.iter().map(|input| &self.nodes[input.id].layout);
        let layout = match layouts.find(|layout| !order::is_broadcast(layout)) {
            Some(layout) if !layout.is_row_major() => order::dense(shape, &order::of(layout)),
            _ => Layout::row_major(shape),
        };
        self.push(Op::Kernel(kernel), inputs, layout?)
    }

    /// `x`, or a copy of it, with no gaps and its axes in this order in memory.
    pub(super) fn in_order(&mut self, x: Value, order: &[usize]) -> Result<Value, Error> {
        if self.layout(x)?.permute(order)?.is_row_major() {
            return Ok(x);
        }
        let layout = order::dense(self.shape(x)?, order)?;
        self.push(Op::Kernel(Kernel::map(Map::Copy)), &[x], layout)
    }

    /// Row-major, with this shape.
    pub(super) fn contiguous(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        let x = self.in_order(x, &(0..self.shape(x)?.len()).collect::<Vec<_>>())?;
        self.reshape(x, shape)
    }

    /// A permutation that puts `axes` last, and the element counts of the other axes and of `axes`.
    pub(super) fn moving_last(
        &self,
        x: Value,
        axes: &[usize],
    ) -> Result<(Vec<usize>, [usize; 2]), Error> {
        self.check_axes(x, axes)?;
        let shape = self.shape(x)?;
        let others: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let lens = [&others[..], axes].map(|axes| axes.iter().map(|&axis| shape[axis]).product());
        Ok(([&others, axes].concat(), lens))
    }
}
