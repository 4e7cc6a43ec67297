//! The nodes of a graph.

use std::sync::Arc;

use unsnag::{Activation, Layout, Tensor};

use crate::Parameter;

/// A node's index. Its inputs always come before it.
pub type Id = usize;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    /// Row-major, unless the node is an alias.
    pub layout: Layout,
    /// The node whose memory holds the elements: itself, unless it is an alias.
    pub root: Id,
}

#[derive(Clone, Debug)]
pub enum Op {
    Input(String),
    Parameter(Parameter),
    Constant(Arc<Tensor<f32>>),
    /// The elements of the first input, seen another way.
    Alias(Alias),
    Kernel(Kernel),
    /// Runs a kernel with the parameter that is the last input as its output.
    Update(Kernel),
}

#[derive(Clone, Debug)]
pub enum Alias {
    Permute(Vec<usize>),
    Reshape,
    Broadcast,
    /// Unchanged, but needs the other inputs to have run.
    After,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// Of two factors, and a bias if there is a third input.
    Matmul { alpha: f32, beta: f32, activation: Activation },
    /// Of inputs that have the output's shape.
    Map(Map),
    /// From logits and targets, the loss of each row.
    CrossEntropy,
    /// From logits, targets and the gradient of each row's loss, that of the logits.
    CrossEntropyGradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map {
    Copy,
    Add,
    Multiply,
    Relu,
    /// The second input where the first is positive, and 0 elsewhere.
    WherePositive,
    /// Adds this multiple of the input to the output.
    Accumulate(f32),
}

impl Kernel {
    pub const PLAIN_MATMUL: Self =
        Self::Matmul { alpha: 1.0, beta: 0.0, activation: Activation::Identity };
}
