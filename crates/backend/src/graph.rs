//! Describing a computation.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use unsnag::{Layout, Matmul, Tensor, View};

use crate::error::{bad_shape, misuse};
use crate::op::{Alias, Id, Kernel, Map, Node, Op};
use crate::{Error, Parameter};

/// A tensor in a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) graph: usize,
    pub(crate) id: Id,
}

/// Ops on f32 tensors of fixed shapes.
///
/// Each method checks its shapes, and gives an error that names them. It also refuses a [`Value`]
/// of another graph. Nothing is computed until a [`Plan`](crate::Plan) runs.
pub struct Graph {
    id: usize,
    pub(crate) nodes: Vec<Node>,
    parameters: HashMap<usize, Id>,
}

impl Graph {
    /// A graph with no ops.
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self { id: NEXT.fetch_add(1, Relaxed), nodes: Vec::new(), parameters: HashMap::new() }
    }

    /// A tensor that is given to each run. The name is for messages.
    pub fn input(&mut self, name: &str, shape: &[usize]) -> Result<Value, Error> {
        Ok(self.push(Op::Input(name.to_owned()), &[], Layout::row_major(shape)?))
    }

    /// A parameter, as it is when a run begins.
    pub fn parameter(&mut self, parameter: &Parameter) -> Value {
        if let Some(&id) = self.parameters.get(&parameter.id()) {
            return self.value(id);
        }
        self.parameters.insert(parameter.id(), self.nodes.len());
        self.push(Op::Parameter(parameter.clone()), &[], parameter.layout().clone())
    }

    /// A tensor that never changes.
    pub fn constant(&mut self, tensor: Tensor<f32>) -> Value {
        let layout = tensor.layout().clone();
        self.push(Op::Constant(Arc::new(tensor)), &[], layout)
    }

    /// The extent of each axis of a value.
    pub fn shape(&self, value: Value) -> Result<&[usize], Error> {
        Ok(self.layout(value)?.shape())
    }

    /// The matrix product, batched and broadcast as by [`unsnag::Matmul`].
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        let like = |value| Ok::<_, Error>(View::new(&[0f32], &[])?.broadcast(self.shape(value)?)?);
        let shape = Matmul::new(like(a)?, like(b)?).output_shape()?;
        self.kernel(Kernel::PLAIN_MATMUL, &[a, b], &shape)
    }

    /// The sum of each pair of elements, with broadcasting.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.map_pairs(Map::Add, a, b)
    }

    /// The product of each pair of elements, with broadcasting.
    pub fn multiply(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.map_pairs(Map::Multiply, a, b)
    }

    /// `max(x, 0)` for each element.
    pub fn relu(&mut self, x: Value) -> Result<Value, Error> {
        self.map(Map::Relu, &[x])
    }

    /// Reorders the axes, without a copy: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value, Error> {
        let layout = self.layout(x)?.permute(order)?;
        Ok(self.push(Op::Alias(Alias::Permute(order.to_vec())), &[x], layout))
    }

    /// The same elements in the same order, with another shape. It copies only if it must.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        match self.layout(x)?.reshape(shape) {
            Ok(_) if self.shape(x)? == shape => Ok(x),
            Err(unsnag::Error::Strides(_)) => {
                self.map(Map::Copy, &[x]).and_then(|copy| self.reshape(copy, shape))
            }
            layout => Ok(self.push(Op::Alias(Alias::Reshape), &[x], layout?)),
        }
    }

    /// The sums along one axis, which the result lacks.
    pub fn sum(&mut self, x: Value, axis: usize) -> Result<Value, Error> {
        let shape = self.shape(x)?;
        let Some(&len) = shape.get(axis) else { bad_shape!("shape {shape:?} has no axis {axis}") };
        let order: Vec<usize> =
            (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
        let (rows, ones) = (self.permute(x, &order)?, self.filled(1.0, &[len])?);
        self.matmul(rows, ones)
    }

    /// The mean of all the elements, as a scalar.
    pub fn mean(&mut self, x: Value) -> Result<Value, Error> {
        let len = self.layout(x)?.len();
        let (flat, share) = (self.reshape(x, &[len])?, self.filled(1.0 / len as f32, &[])?);
        let total = self.sum(flat, 0)?;
        self.multiply(total, share)
    }

    /// The cross-entropy between `targets` and the softmax of `logits` along the last axis,
    /// averaged over the other axes. Targets are probabilities, such as one-hot rows.
    pub fn softmax_cross_entropy(&mut self, logits: Value, targets: Value) -> Result<Value, Error> {
        let (shape, target_shape) = (self.shape(logits)?, self.shape(targets)?);
        let (Some(&classes @ 1..), true) = (shape.last(), shape == target_shape) else {
            bad_shape!(
                "logits {shape:?} and targets {target_shape:?} need the same shape, with at least one class"
            );
        };
        let rows = self.layout(logits)?.len() / classes;
        let inputs = [
            self.contiguous(logits, &[rows, classes])?,
            self.contiguous(targets, &[rows, classes])?,
        ];
        let losses = self.kernel(Kernel::CrossEntropy, &inputs, &[rows])?;
        self.mean(losses)
    }

    /// A step of gradient descent on every parameter that the scalar `loss` depends on.
    ///
    /// The result is `loss`, and a plan that has it as an output also makes the update. Every op of
    /// that plan sees the parameters as they were before.
    pub fn sgd(&mut self, loss: Value, learning_rate: f32) -> Result<Value, Error> {
        let needed = self.needed_by(&[loss])?;
        let is_trained = |&id: &Id| needed[id] && matches!(self.nodes[id].op, Op::Parameter(_));
        let parameters: Vec<Value> =
            (0..needed.len()).filter(is_trained).map(|id| self.value(id)).collect();
        let mut inputs = vec![loss];
        for (gradient, &parameter) in
            self.gradients(loss, &parameters)?.into_iter().zip(&parameters)
        {
            let update = Op::Update(Kernel::Map(Map::Accumulate(-learning_rate)));
            inputs.push(self.push(update, &[gradient, parameter], self.layout(parameter)?.clone()));
        }
        Ok(self.push(Op::Alias(Alias::After), &inputs, self.layout(loss)?.clone()))
    }

    pub(crate) fn value(&self, id: Id) -> Value {
        Value { graph: self.id, id }
    }

    pub(crate) fn layout(&self, value: Value) -> Result<&Layout, Error> {
        if value.graph != self.id {
            misuse!("a value of another graph was used");
        }
        Ok(&self.nodes[value.id].layout)
    }

    /// For each node, whether any of `values` is it or depends on it.
    pub(crate) fn needed_by(&self, values: &[Value]) -> Result<Vec<bool>, Error> {
        let mut needed = vec![false; self.nodes.len()];
        for &value in values {
            self.layout(value)?;
            needed[value.id] = true;
        }
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if needed[id] {
                node.inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        Ok(needed)
    }

    /// The inputs must have been checked.
    fn push(&mut self, op: Op, inputs: &[Value], layout: Layout) -> Value {
        let id = self.nodes.len();
        let root = if let Op::Alias(_) = op { self.nodes[inputs[0].id].root } else { id };
        self.nodes.push(Node {
            op,
            inputs: inputs.iter().map(|input| input.id).collect(),
            layout,
            root,
        });
        self.value(id)
    }

    pub(crate) fn kernel(
        &mut self,
        kernel: Kernel,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<Value, Error> {
        Ok(self.push(Op::Kernel(kernel), inputs, Layout::row_major(shape)?))
    }

    /// The inputs must have one shape.
    pub(crate) fn map(&mut self, map: Map, inputs: &[Value]) -> Result<Value, Error> {
        let shape = self.shape(inputs[0])?.to_vec();
        self.kernel(Kernel::Map(map), inputs, &shape)
    }

    fn map_pairs(&mut self, map: Map, a: Value, b: Value) -> Result<Value, Error> {
        let (mut longer, mut shorter) = (self.shape(a)?, self.shape(b)?);
        if longer.len() < shorter.len() {
            (longer, shorter) = (shorter, longer);
        }
        let mut shape = longer.to_vec();
        for (len, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
            match (*len, other) {
                (1, _) => *len = other,
                (len, _) if other == len || other == 1 => {}
                _ => bad_shape!(
                    "shapes {:?} and {:?} do not broadcast together",
                    self.shape(a)?,
                    self.shape(b)?
                ),
            }
        }
        let inputs = [self.broadcast(a, &shape)?, self.broadcast(b, &shape)?];
        self.map(map, &inputs)
    }

    fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        let layout = self.layout(x)?.broadcast(shape)?;
        Ok(if self.shape(x)? == shape {
            x
        } else {
            self.push(Op::Alias(Alias::Broadcast), &[x], layout)
        })
    }

    pub(crate) fn filled(&mut self, value: f32, shape: &[usize]) -> Result<Value, Error> {
        let scalar = self.constant(Tensor::from_vec(vec![value], &[])?);
        self.broadcast(scalar, shape)
    }

    pub(crate) fn contiguous(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        let x = if self.layout(x)?.is_row_major() { x } else { self.map(Map::Copy, &[x])? };
        self.reshape(x, shape)
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("nodes", &self.nodes.len()).finish_non_exhaustive()
    }
}
