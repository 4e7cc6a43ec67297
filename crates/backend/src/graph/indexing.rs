//! Ops that pick elements of any type by their indices.

use crate::error::bad_shape;
use crate::op::{Kernel, Typed};
use crate::{Dtype, Error, Graph, Operator, Value, order};

/// What lies beyond the ends of an axis, for [`Graph::pad`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Border {
    /// This one element.
    Constant(Value),
    /// The element at that end.
    Edge,
    /// The mirror image, without the element at the end.
    Reflect,
    /// The other end.
    Wrap,
}

impl Graph {
    /// The parts of `x` at these `i64` or `i32` indices along an axis, whose place the indices' own axes take. It is
    /// NumPy's `take`, and with axis 0, an embedding. A negative index counts from the end, and one that is out of
    /// range makes the run fail.
    pub fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value, Error> {
        self.check_axes(x, &[axis])?;
        let indices = self.indices(indices)?;
        // Where the axes stay the same, so does their order in memory.
        let keeps_order = self.shape(indices)?.len() == 1 && !order::is_broadcast(self.layout(x)?);
        let rank = self.shape(x)?.len();
        let order = if keeps_order { order::of(self.layout(x)?) } else { (0..rank).collect() };
        let (back, x) = (order::inverse(&order), self.permute(x, &order)?);
        let (whole, axis) = (self.shape(x)?.to_vec(), back[axis]);
        let (before, after) = (&whole[..axis], &whole[axis + 1..]);
        let (shape, x) =
            ([before, self.shape(indices)?, after].concat(), self.contiguous(x, &whole)?);
        let extents = [before.iter().product(), whole[axis], after.iter().product()];
        let gathered = self.kernel(Kernel::Gather(extents), &[x, indices], &shape)?;
        if keeps_order { self.permute(gathered, &back) } else { Ok(gathered) }
    }

    /// `x`, where `updates` take the place of its parts at these indices along the first axis, or with an operator,
    /// are combined with them in order. They have the shape that [`gather`](Self::gather) would give.
    pub fn scatter(
        &mut self,
        x: Value,
        indices: Value,
        updates: Value,
        operator: Option<Operator>,
    ) -> Result<Value, Error> {
        self.check_axes(x, &[0])?;
        let (indices, shape) = (self.indices(indices)?, self.shape(x)?.to_vec());
        let (wanted, given) = ([self.shape(indices)?, &shape[1..]].concat(), self.shape(updates)?);
        if wanted != given {
            bad_shape!("the updates of shape {shape:?} must have shape {wanted:?}, not {given:?}");
        }
        let matrix = [shape[0], shape[1..].iter().product()];
        let inputs = [self.reshape(x, &matrix)?, indices, self.contiguous(updates, &wanted)?];
        let scattered = self.kernel(Kernel::Scatter(operator), &inputs, &matrix)?;
        self.reshape(scattered, &shape)
    }

    /// Indices into an axis of `len` as `i64` from 0, to compute others from. They are checked as by [`gather`](Self::gather).
    pub fn wrap_indices(&mut self, indices: Value, len: usize) -> Result<Value, Error> {
        let indices = self.indices(indices)?;
        self.broadcasting(Kernel::Typed(Typed::WrapIndices(len)), &[indices])
    }

    /// The parts of `x` along an axis that `index` gives for each position below `len`.
    pub fn gather_by(
        &mut self,
        x: Value,
        axis: usize,
        len: usize,
        index: impl FnMut(usize) -> i64,
    ) -> Result<Value, Error> {
        let indices = self.table(&[len], index)?;
        self.gather(x, indices, axis)
    }

    /// Adds so many elements before and after each axis.
    pub fn pad(
        &mut self,
        mut x: Value,
        widths: &[(usize, usize)],
        border: Border,
    ) -> Result<Value, Error> {
        if widths.len() != self.shape(x)?.len() {
            bad_shape!("shape {:?} cannot be padded by {widths:?}", self.shape(x)?);
        }
        for (axis, &(before, after)) in widths.iter().enumerate().filter(|it| *it.1 != (0, 0)) {
            let mut shape = self.shape(x)?.to_vec();
            let (len, padded) =
                (shape[axis] as i64, shape[axis].saturating_add(before).saturating_add(after));
            let place = |at: usize| (at as i64).wrapping_sub(before as i64);
            x = match border {
                Border::Constant(element) => {
                    let mut parts = vec![self.reshape(element, &[])?; 3];
                    for (part, width) in parts.iter_mut().step_by(2).zip([before, after]) {
                        shape[axis] = width;
                        *part = self.broadcast(*part, &shape)?;
                    }
                    parts[1] = x;
                    self.concat(&parts, axis)
                }
                _ if len == 0 => {
                    bad_shape!("axis {axis} of shape {shape:?} has nothing to pad with")
                }
                Border::Edge => self.gather_by(x, axis, padded, |at| place(at).clamp(0, len - 1)),
                Border::Wrap => self.gather_by(x, axis, padded, |at| place(at).rem_euclid(len)),
                Border::Reflect => self.gather_by(x, axis, padded, |at| {
                    let period = (len - 1).saturating_mul(2).max(1);
                    let phase = place(at).rem_euclid(period);
                    phase.min(period - phase)
                }),
            }?;
        }
        Ok(x)
    }

    /// Row-major, and widened if they are `i32`.
    pub(super) fn indices(&mut self, indices: Value) -> Result<Value, Error> {
        let shape = self.shape(indices)?.to_vec();
        let wide = if self.dtype(indices)? == Dtype::I32 {
            self.cast(indices, Dtype::I64)?
        } else {
            indices
        };
        self.contiguous(wide, &shape)
    }
}
