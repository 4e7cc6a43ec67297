//! The nodes of a graph.

use std::sync::Arc;

use unsnag::{Activation, Layout, PackedFilter, PackedIntegers, PackedMatrix};

use crate::pooling::Pooling;
use crate::{Constant, Optimizer, Parameter, Window};

/// A node's index. Its inputs always come before it.
pub type Id = usize;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    /// Dense in some order of its axes, unless the node is an alias.
    pub layout: Layout,
    /// The node that owns the memory: this one, unless it is an alias. `offset` is the index of the
    /// first element in that memory.
    pub root: Id,
    pub offset: usize,
}

#[derive(Clone, Debug)]
pub enum Op {
    Input,
    Parameter(Parameter),
    Constant(Constant),
    /// The elements of the first input, seen another way.
    Alias(Alias),
    Kernel(Kernel),
    /// Runs a kernel that writes to all its inputs but the first. They are parameters, and the last
    /// is its output. The node itself has no elements.
    Update(Kernel),
}

#[derive(Clone, Debug)]
pub enum Alias {
    Permute(Vec<usize>),
    Reshape,
    Broadcast,
    Slice {
        axis: usize,
        start: usize,
    },
    /// Unchanged, but needs the other inputs to have run.
    After,
}

#[derive(Clone, Debug)]
pub enum Kernel {
    /// Its inputs are the factors, less a packed one, and then any bias and scale of the epilogue.
    Product(Product, Epilogue),
    /// Applies the map to inputs of the output's shape, and then the activation.
    Map(Map, Activation),
    /// Of a whole constant that is bf16 or f16.
    Widen,
    /// A matrix becomes a scale for each row, and then the rows as `i8`, each padded to whole elements.
    QuantizeRows,
    /// Of such rows and these weights.
    IntegerMatmul(Arc<IntegerWeights>),
    /// Along this axis.
    Concat(usize),
    /// Of each row of a matrix.
    Softmax,
    /// From logits and targets, the loss of each row.
    CrossEntropy,
    /// From logits, targets and the gradient of each row's loss, that of the logits.
    CrossEntropyGradient,
    /// Of images with their channels last.
    MaxPool(Arc<Pooling>),
    /// From the input, the output and its gradient, that of the input.
    MaxPoolGradient(Arc<Pooling>),
    /// Puts a gradient where the host may change it: row-major, and shared with nothing else.
    Expose,
    /// From the gradient, its two running moments, the count of steps, and the parameter.
    Adam(Optimizer),
}

/// With the scales of their columns.
pub type IntegerWeights = (Arc<PackedIntegers>, Vec<f32>);

/// The labels of two factors and their product.
pub type Labels = [Vec<usize>; 3];

#[derive(Clone, Debug)]
pub enum Product {
    Matmul,
    Contract(Arc<Labels>),
    Conv(Pass, Arc<Window>),
    PackedMatmul(Arc<PackedMatrix<f32>>),
    PackedConv(Arc<PackedFilter<f32>>, Arc<Window>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    Transposed,
    FilterGradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue {
    pub alpha: f32,
    pub beta: f32,
    pub has_bias: bool,
    /// Whether the product is multiplied by a tensor. That needs a bias, and has the same layout.
    pub has_scale: bool,
    pub activation: Activation,
}

impl Epilogue {
    pub const NONE: Self = Self {
        alpha: 1.0,
        beta: 0.0,
        has_bias: false,
        has_scale: false,
        activation: Activation::Identity,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map {
    Copy,
    Add,
    Subtract,
    Multiply,
    Divide,
    MultiplyAdd,
    Activate(Activation),
    Tanh,
    Sigmoid,
    Sqrt,
    /// Each of these takes its function's result and the gradient of that.
    ReluGradient,
    TanhGradient,
    SigmoidGradient,
    /// This multiple of the first input, plus the second.
    Accumulate(f32),
}

impl Kernel {
    pub fn map(map: Map) -> Self {
        Self::Map(map, Activation::Identity)
    }

    pub fn product(product: Product) -> Self {
        Self::Product(product, Epilogue::NONE)
    }

    /// Whether the input at this position may be bf16 or f16.
    pub fn reads_narrow(&self, position: usize) -> bool {
        match self {
            Self::Product(Product::Matmul | Product::Contract(_), _) => position < 2,
            Self::Product(Product::Conv(Pass::Forward, _), _) => position == 1,
            _ => false,
        }
    }

    /// For messages and traces.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Product(Product::Matmul | Product::PackedMatmul(_), _) => "matmul",
            Self::Product(Product::Contract(_), _) => "contract",
            Self::Product(Product::Conv(Pass::Forward, _) | Product::PackedConv(..), _) => "conv",
            Self::Product(Product::Conv(Pass::Transposed, _), _) => "conv_transposed",
            Self::Product(Product::Conv(Pass::FilterGradient, _), _) => "conv_filter_gradient",
            Self::Map(map, _) => match map {
                Map::Copy => "copy",
                Map::Add => "add",
                Map::Subtract => "subtract",
                Map::Multiply => "multiply",
                Map::Divide => "divide",
                Map::MultiplyAdd => "multiply_add",
                Map::Activate(Activation::Relu) => "relu",
                Map::Activate(_) => "activation",
                Map::Tanh => "tanh",
                Map::Sigmoid => "sigmoid",
                Map::Sqrt => "sqrt",
                Map::ReluGradient => "relu_gradient",
                Map::TanhGradient => "tanh_gradient",
                Map::SigmoidGradient => "sigmoid_gradient",
                Map::Accumulate(_) => "accumulate",
            },
            Self::Widen => "widen",
            Self::QuantizeRows => "quantize_rows",
            Self::IntegerMatmul(_) => "integer_matmul",
            Self::Concat(_) => "concat",
            Self::Softmax => "softmax",
            Self::CrossEntropy => "cross_entropy",
            Self::CrossEntropyGradient => "cross_entropy_gradient",
            Self::MaxPool(_) => "max_pool",
            Self::MaxPoolGradient(_) => "max_pool_gradient",
            Self::Expose => "copy",
            Self::Adam(_) => "adam",
        }
    }
}
