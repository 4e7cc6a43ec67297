//! Describing a computation.

mod arithmetic;
mod attention;
mod dropout;
mod einsum;
mod gradient;
mod images;
mod indexing;
mod losses;
mod normalize;
mod packed;
mod patterns;
mod pools;
mod quantized;
mod resize;
mod settle;
mod training;
mod typed;
mod views;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use attention::Attention;
pub use images::Moments;
pub use indexing::Border;
pub use quantized::Quantized;
pub use resize::{Interpolation, Resampling};
use smallvec::SmallVec;
use unsnag::{Layout, Tensor};

use crate::error::misuse;
use crate::op::{Id, Kernel, Node, Op};
use crate::{Array, Constant, Dtype, Error, Parameter};

/// About a gigabyte of nodes.
const MAX_NODES: usize = 1 << 22;
/// Of all the indices and weights that the graph computes as ops are added.
const MAX_TABLE: usize = 1 << 27;

/// A tensor in a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) graph: usize,
    pub(crate) id: Id,
    pub(crate) is_input: bool,
}

impl Value {
    pub(crate) fn check_is_input(self, graph: usize, position: usize) -> Result<(), Error> {
        if self.graph != graph || !self.is_input {
            misuse!("value {position} of those given is no input of the plan's graph");
        }
        Ok(())
    }
}

/// Ops on tensors of fixed shapes. They are of `f32`, unless a method says that it takes other [types](Dtype).
/// Arithmetic, views and joining take all.
///
/// Nothing is computed until a [`Plan`](crate::Plan) runs.
///
/// ```
/// use unsnag::View;
/// use unsnag_backend::{Device, Graph};
///
/// let mut graph = Graph::new();
/// let x = graph.input("x", &[2, 2])?;
/// let square = graph.matmul(x, x)?;
/// let sums = graph.sum(square, &[1])?;
///
/// let mut plan = Device::builder().build()?.compile(&graph, &[sums])?;
/// let outputs = plan.run(&[(x, View::new(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?)])?;
/// assert_eq!(outputs[0].to_vec()?, [17.0, 37.0]);
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
///
/// # Errors
/// Every method that returns a `Result` refuses a [`Value`] of another graph, shapes, types, axes or settings
/// that do not fit, and an op past the limit of 2²² nodes. The graph stays usable. A method with
/// other errors lists them.
pub struct Graph {
    pub(crate) id: usize,
    pub(crate) nodes: Vec<Node>,
    /// Of nodes that are no aliases.
    pub(crate) names: HashMap<Id, Arc<str>>,
    parameters: HashMap<usize, Id>,
    simplifies: bool,
    table_entries: usize,
    dropouts: u32,
}

impl Graph {
    /// A graph with no ops.
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (nodes, names, parameters) = Default::default();
        Self {
            id: NEXT.fetch_add(1, Relaxed),
            nodes,
            names,
            parameters,
            simplifies: false,
            table_entries: 0,
            dropouts: 0,
        }
    }

    /// One for inference, which knows the ways that exporters spell GELU, SiLU, layer and RMS normalisation, attention
    /// and scaled products of integers. When the last op of one is added, it gives the fused op in its place.
    /// That rounds differently, and the values inside it are then unused, so their gradients are 0.
    pub fn simplifying() -> Self {
        Self { simplifies: true, ..Self::new() }
    }

    /// A tensor that is given to each run. The name is for messages.
    pub fn input(&mut self, name: &str, shape: &[usize]) -> Result<Value, Error> {
        self.typed_input(name, Dtype::F32, shape)
    }

    /// The same of any type. A narrow float is widened as it is given.
    pub fn typed_input(
        &mut self,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<Value, Error> {
        let input = self.push(Op::Input, &[], Layout::row_major(shape)?)?;
        self.nodes[input.id].dtype = dtype.widened();
        self.name(input, name)
    }

    /// A parameter, as it is when a run begins.
    pub fn parameter(&mut self, parameter: &Parameter) -> Value {
        if let Some(&id) = self.parameters.get(&parameter.id()) {
            return self.value(id);
        }
        self.parameters.insert(parameter.id(), self.nodes.len());
        self.names.insert(self.nodes.len(), parameter.name().into());
        self.append(
            Op::Parameter(parameter.clone()),
            &[],
            (Dtype::F32, parameter.0.slot.layout.clone()),
        )
    }

    /// A tensor that never changes. Weights that are constant are packed when a plan is compiled.
    pub fn constant(&mut self, tensor: Tensor<f32>) -> Value {
        self.shared_constant(&tensor.into())
    }

    /// The same for one that other graphs may use too, and that may have any type.
    pub fn shared_constant(&mut self, constant: &Constant) -> Value {
        let array = constant.array();
        self.append(
            Op::Constant(constant.clone()),
            &[],
            (array.dtype().widened(), array.layout().clone()),
        )
    }

    /// Names the tensor that holds `value`, for messages and traces, and returns `value`.
    pub fn name(&mut self, value: Value, name: &str) -> Result<Value, Error> {
        self.layout(value)?;
        self.names.insert(self.nodes[value.id].root, name.into());
        Ok(value)
    }

    /// The same, unless that tensor has a name already.
    pub fn name_if_unnamed(&mut self, value: Value, name: &str) -> Result<Value, Error> {
        self.layout(value)?;
        self.names.entry(self.nodes[value.id].root).or_insert_with(|| name.into());
        Ok(value)
    }

    /// The extent of each axis of a value.
    pub fn shape(&self, value: Value) -> Result<&[usize], Error> {
        Ok(self.layout(value)?.shape())
    }

    /// The type of a value's elements. It is `F32` for a narrow constant.
    pub fn dtype(&self, value: Value) -> Result<Dtype, Error> {
        self.layout(value).map(|_| self.nodes[value.id].dtype)
    }

    /// One number of this type, which it is [cast](Self::cast) to.
    pub fn number(&mut self, dtype: Dtype, number: impl crate::Scalar) -> Result<Value, Error> {
        let array = crate::ArrayView::new(&[number], &[])?.cast(dtype.widened())?;
        Ok(self.shared_constant(&array.into()))
    }

    pub(crate) fn value(&self, id: Id) -> Value {
        Value { graph: self.id, id, is_input: matches!(self.nodes[id].op, Op::Input) }
    }

    fn layout(&self, value: Value) -> Result<&Layout, Error> {
        if value.graph != self.id {
            misuse!("a value of another graph was used");
        }
        Ok(&self.nodes[value.id].layout)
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
    fn push(&mut self, op: Op, inputs: &[Value], layout: Layout) -> Result<Value, Error> {
        if self.nodes.len() >= MAX_NODES {
            let cause = format!("the graph has reached the limit of {MAX_NODES} nodes");
            return Err(unsnag::Error::TooLarge(cause).into());
        }
        let dtypes: SmallVec<[_; 8]> =
            inputs.iter().map(|input| self.nodes[input.id].dtype).collect();
        let dtype = match &op {
            Op::Kernel(kernel) | Op::Update(kernel) => {
                let is_update = matches!(op, Op::Update(_));
                match kernel.result_type(&dtypes).filter(|&it| !is_update || it == Dtype::F32) {
                    Some(dtype) => dtype,
                    None => {
                        let names = Vec::from_iter(dtypes.iter().map(Dtype::to_string)).join(", ");
                        misuse!("{} does not take these types: {names}", kernel.name())
                    }
                }
            }
            _ => dtypes.first().copied().unwrap_or(Dtype::F32),
        };
        if let Some(known) = self.computed_now(&op, inputs, (dtype, &layout))? {
            return Ok(known);
        }
        Ok(self.append(op, inputs, (dtype, layout)))
    }

    fn append(&mut self, op: Op, inputs: &[Value], (dtype, layout): (Dtype, Layout)) -> Value {
        let (id, inputs) = (self.nodes.len(), Vec::from_iter(inputs.iter().map(|input| input.id)));
        let (root, offset) = match op {
            Op::Alias(_) => (self.nodes[inputs[0]].root, self.nodes[inputs[0]].offset),
            _ => (id, 0),
        };
        let is_fixed = match &op {
            Op::Input | Op::Parameter(_) => false,
            Op::Kernel(Kernel::Attention(it)) if it.cache.is_some() => false,
            _ => inputs.iter().all(|&input| self.nodes[input].is_fixed),
        };
        self.nodes.push(Node { op, inputs, layout, dtype, is_fixed, root, offset });
        self.value(id)
    }

    /// Adds an op with a row-major result.
    fn kernel(&mut self, op: Kernel, inputs: &[Value], shape: &[usize]) -> Result<Value, Error> {
        self.push(Op::Kernel(op), inputs, Layout::row_major(shape)?)
    }

    fn filled(&mut self, value: f32, shape: &[usize]) -> Result<Value, Error> {
        let scalar = self.constant(Tensor::from_vec(vec![value], &[])?);
        self.broadcast(scalar, shape)
    }

    /// A constant that `element` gives for each position in row-major order, such as indices.
    ///
    /// # Errors
    /// Also if the graph's tables, with those that other ops make, would have more than 2²⁷ entries in all.
    pub fn table<T: crate::Scalar>(
        &mut self,
        shape: &[usize],
        element: impl FnMut(usize) -> T,
    ) -> Result<Value, Error> {
        let entries = self.table_entries + Layout::row_major(shape)?.len();
        if entries > MAX_TABLE {
            let cause = format!(
                "a table of shape {shape:?} takes the graph past the limit of {MAX_TABLE} entries"
            );
            return Err(unsnag::Error::TooLarge(cause).into());
        }
        self.table_entries = entries;
        Ok(self.shared_constant(&Array::from_fn(shape, element)?.into()))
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
