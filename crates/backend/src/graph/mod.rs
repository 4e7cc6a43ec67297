//! Describing a computation.

mod arithmetic;
mod einsum;
mod gradient;
mod images;
mod training;
mod views;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use images::Window;
pub use training::Optimiser;
use unsnag::{Layout, Tensor, View};

use crate::error::misuse;
use crate::op::{Id, Kernel, Node, Op};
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
    /// Of nodes that are no aliases.
    pub(crate) names: HashMap<Id, Arc<str>>,
    parameters: HashMap<usize, Id>,
}

impl Graph {
    /// A graph with no ops.
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (nodes, names, parameters) = Default::default();
        Self { id: NEXT.fetch_add(1, Relaxed), nodes, names, parameters }
    }

    /// A tensor that is given to each run. The name is for messages.
    pub fn input(&mut self, name: &str, shape: &[usize]) -> Result<Value, Error> {
        let input = self.push(Op::Input, &[], Layout::row_major(shape)?);
        self.name(input, name)
    }

    /// A parameter, as it is when a run begins.
    pub fn parameter(&mut self, parameter: &Parameter) -> Value {
        if let Some(&id) = self.parameters.get(&parameter.id()) {
            return self.value(id);
        }
        self.parameters.insert(parameter.id(), self.nodes.len());
        self.names.insert(self.nodes.len(), parameter.name().into());
        self.push(Op::Parameter(parameter.clone()), &[], parameter.layout().clone())
    }

    /// A tensor that never changes. Weights that are constant are packed when a plan is compiled.
    pub fn constant(&mut self, tensor: Tensor<f32>) -> Value {
        let layout = tensor.layout().clone();
        self.push(Op::Constant(Arc::new(tensor)), &[], layout)
    }

    /// Names the tensor that holds `value`, for messages and traces, and returns `value`.
    pub fn name(&mut self, value: Value, name: &str) -> Result<Value, Error> {
        self.layout(value)?;
        self.names.insert(self.nodes[value.id].root, name.into());
        Ok(value)
    }

    /// The extent of each axis of a value.
    pub fn shape(&self, value: Value) -> Result<&[usize], Error> {
        Ok(self.layout(value)?.shape())
    }

    pub(crate) fn value(&self, id: Id) -> Value {
        Value { graph: self.id, id }
    }

    fn layout(&self, value: Value) -> Result<&Layout, Error> {
        if value.graph != self.id {
            misuse!("a value of another graph was used");
        }
        Ok(&self.nodes[value.id].layout)
    }

    /// A view with the value's shape, for a kernel to check.
    fn stand_in(&self, value: Value) -> Result<View<'static, f32>, Error> {
        Ok(View::new(&[0f32], &[])?.broadcast(self.shape(value)?)?)
    }

    /// For each node, how often it is one of `values`, or an input on the way to them.
    pub(crate) fn uses(&self, values: &[Value]) -> Result<Vec<usize>, Error> {
        let mut uses = vec![0; self.nodes.len()];
        for &value in values {
            self.layout(value)?;
            uses[value.id] += 1;
        }
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if uses[id] > 0 {
                node.inputs.iter().for_each(|&input| uses[input] += 1);
            }
        }
        Ok(uses)
    }

    /// The inputs must have been checked.
    fn push(&mut self, op: Op, inputs: &[Value], layout: Layout) -> Value {
        let (id, inputs): (_, Vec<_>) =
            (self.nodes.len(), inputs.iter().map(|input| input.id).collect());
        let (root, offset) = match op {
            Op::Alias(_) => (self.nodes[inputs[0]].root, self.nodes[inputs[0]].offset),
            _ => (id, 0),
        };
        self.nodes.push(Node { op, inputs, layout, root, offset });
        self.value(id)
    }

    /// With a row-major result.
    fn kernel(
        &mut self,
        kernel: Kernel,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<Value, Error> {
        Ok(self.push(Op::Kernel(kernel), inputs, Layout::row_major(shape)?))
    }

    fn filled(&mut self, value: f32, shape: &[usize]) -> Result<Value, Error> {
        let scalar = self.constant(Tensor::from_vec(vec![value], &[])?);
        self.broadcast(scalar, shape)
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
