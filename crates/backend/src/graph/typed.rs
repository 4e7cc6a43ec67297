//! Ops on each element, and along an axis, for every type.

use crate::error::{bad_shape, misuse};
use crate::op::{Kernel, Map, Typed};
use crate::{Dtype, Error, Graph, Operator, Value, order};

impl Graph {
    /// A function of each pair of elements, with broadcasting. Both must have one type.
    ///
    /// ```
    /// use unsnag_backend::{ArrayView, Device, Dtype, Graph, Operator};
    ///
    /// let mut graph = Graph::new();
    /// let (tokens, padding) = (graph.typed_input("tokens", Dtype::I64, &[3])?, graph.number(Dtype::I64, 0)?);
    /// let is_real = graph.combine(Operator::NotEqual, tokens, padding)?;
    ///
    /// let mut plan = Device::builder().build()?.compile(&graph, &[is_real])?;
    /// let outputs = plan.run_arrays(&[(tokens, ArrayView::new(&[7i64, 9, 0], &[3])?)], None)?;
    /// assert_eq!(outputs[0].to_array()?.as_slice::<bool>()?, [true, true, false]);
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn combine(&mut self, operator: Operator, a: Value, b: Value) -> Result<Value, Error> {
        let shape = self.joint_shape(&[a, b])?;
        let are_floats = [a, b].map(|it| self.nodes[it.id].dtype) == [Dtype::F32; 2];
        if are_floats && let Some(fused) = self.simplified(operator, [a, b], &shape)? {
            return Ok(fused);
        }
        let map = match operator {
            _ if !are_floats => None,
            Operator::Add => Some(Map::Add),
            Operator::Subtract => Some(Map::Subtract),
            Operator::Multiply => Some(Map::Multiply),
            Operator::Divide => Some(Map::Divide),
            Operator::Min => Some(Map::Min),
            Operator::Max => Some(Map::Max),
            Operator::Pow if matches!(self.scalar(b), Some(2.0 | 3.0)) => {
                let square = self.multiply(a, a)?;
                let result =
                    if self.scalar(b) == Some(2.0) { square } else { self.multiply(square, a)? };
                return self.broadcast(result, &shape);
            }
            _ => None,
        };
        self.broadcasting(map.map_or(Kernel::Typed(Typed::Combine(operator)), Kernel::map), &[a, b])
    }

    /// `yes` where a boolean `condition` holds and `no` elsewhere, with broadcasting. It is NumPy's `where`.
    #[doc(alias = "where")]
    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Result<Value, Error> {
        self.broadcasting(Kernel::Typed(Typed::Select), &[condition, yes, no])
    }

    /// The elements as another type. A float is rounded towards 0, an integer that does not fit wraps around, and
    /// all but 0 are true. For a narrow float the elements are rounded to that, and stay `f32`.
    pub fn cast(&mut self, x: Value, dtype: Dtype) -> Result<Value, Error> {
        if self.dtype(x)? == dtype {
            return Ok(x);
        }
        self.broadcasting(Kernel::Typed(Typed::Cast(dtype)), &[x])
    }

    /// Joins the elements over some axes, which the result lacks. The operator must be `Add`, `Multiply`, `Min`
    /// or `Max`. No elements give the one that would change nothing.
    pub fn reduce(&mut self, operator: Operator, x: Value, axes: &[usize]) -> Result<Value, Error> {
        let ((order, [kept, len]), dtype) = (self.moving_last(x, axes)?, self.dtype(x)?);
        let neutral = self.neutral(operator, dtype)?;
        if (operator, dtype) == (Operator::Add, Dtype::F32) {
            return self.sum(x, axes);
        }
        let rows = self.permute(x, &order)?;
        let shape = self.shape(rows)?[..order.len() - axes.len()].to_vec();
        if len == 0 {
            return self.broadcast(neutral, &shape);
        }
        let rows = self.contiguous(rows, &[kept, len])?;
        self.kernel(Kernel::Reduce(operator), &[rows], &shape)
    }

    /// The running totals along an axis, by the same operators.
    pub fn cumulate(&mut self, operator: Operator, x: Value, axis: usize) -> Result<Value, Error> {
        self.neutral(operator, self.dtype(x)?)?;
        self.along(x, axis, |graph, rows, matrix| {
            graph.kernel(Kernel::Cumulate(operator), &[rows], &matrix)
        })
    }

    /// The `i64` indices of the `count` largest elements along an axis, from the largest on. NaN is the largest of
    /// all, and the first of equals comes first.
    pub fn largest_indices(&mut self, x: Value, axis: usize, count: usize) -> Result<Value, Error> {
        self.rank(x, axis, count, true)
    }

    /// The same for the smallest.
    pub fn smallest_indices(
        &mut self,
        x: Value,
        axis: usize,
        count: usize,
    ) -> Result<Value, Error> {
        self.rank(x, axis, count, false)
    }

    fn rank(
        &mut self,
        x: Value,
        axis: usize,
        count: usize,
        is_descending: bool,
    ) -> Result<Value, Error> {
        self.along(x, axis, |graph, rows, [height, len]| {
            if count > len {
                bad_shape!("an axis of {len} does not have {count} elements");
            }
            let shape = [height, if count == 1 { 1 } else { len }];
            let ranked = graph.kernel(Kernel::Rank { count, is_descending }, &[rows], &shape)?;
            graph.slice(ranked, 1, 0..count)
        })
    }

    /// Lets `op` change the rows of a row-major matrix, which has the lines of `x` along an axis.
    pub(super) fn along(
        &mut self,
        x: Value,
        axis: usize,
        op: impl FnOnce(&mut Self, Value, [usize; 2]) -> Result<Value, Error>,
    ) -> Result<Value, Error> {
        let (order, matrix) = self.moving_last(x, &[axis])?;
        let rows = self.permute(x, &order)?;
        let mut shape = self.shape(rows)?.to_vec();
        let rows = self.contiguous(rows, &matrix)?;
        let rows = op(self, rows, matrix)?;
        shape[order.len() - 1] = self.shape(rows)?[1];
        let rows = self.reshape(rows, &shape)?;
        self.permute(rows, &order::inverse(&order))
    }

    fn neutral(&mut self, operator: Operator, dtype: Dtype) -> Result<Value, Error> {
        let [least, most] = match dtype {
            Dtype::I64 => [i64::MIN, i64::MAX],
            Dtype::I32 => [i32::MIN, i32::MAX].map(i64::from),
            Dtype::I8 => [i8::MIN, i8::MAX].map(i64::from),
            _ => [u8::MIN, u8::MAX].map(i64::from),
        };
        match operator {
            Operator::Add => self.number(dtype, 0),
            Operator::Multiply => self.number(dtype, 1),
            Operator::Min if dtype.is_float() => self.number(dtype, f32::INFINITY),
            Operator::Max if dtype.is_float() => self.number(dtype, f32::NEG_INFINITY),
            Operator::Min => self.number(dtype, most),
            Operator::Max => self.number(dtype, least),
            _ => misuse!("{operator:?} cannot join a whole axis"),
        }
    }

    /// The shape that they all broadcast to.
    pub(super) fn joint_shape(&self, values: &[Value]) -> Result<Vec<usize>, Error> {
        let mut shape = Vec::new();
        for &value in values {
            shape = joint(&shape, self.shape(value)?)?;
        }
        Ok(shape)
    }

    pub(super) fn broadcasting(
        &mut self,
        kernel: Kernel,
        inputs: &[Value],
    ) -> Result<Value, Error> {
        let (shape, mut wide) = (self.joint_shape(inputs)?, [inputs[0]; 3]);
        for (wide, &input) in wide.iter_mut().zip(inputs) {
            *wide = self.broadcast(input, &shape)?;
        }
        self.kernel_like_inputs(kernel, &wide[..inputs.len()], &shape)
    }
}

pub(super) fn joint(left: &[usize], right: &[usize]) -> Result<Vec<usize>, Error> {
    let (longer, shorter) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut shape = longer.to_vec();
    for (len, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        match (*len, other) {
            (1, _) => *len = other,
            (len, _) if other == len || other == 1 => {}
            _ => bad_shape!("shapes {left:?} and {right:?} do not broadcast together"),
        }
    }
    Ok(shape)
}
