//! The nodes of a graph.

use std::sync::Arc;

use unsnag::{Activation, Layout, PackedFilter, PackedIntegers, PackedMatrix};

use crate::kernels::WinogradFilter;
use crate::optimizer::{Method, Rule};
use crate::pooling::Pooling;
use crate::{Constant, Dtype, Function, KeyValueCache, Operator, Parameter, Window};

/// A node's index. Its inputs always come before it.
pub type Id = usize;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    /// Dense in some order of its axes, unless the node is an alias.
    pub layout: Layout,
    /// Never a narrow float, since such a constant stands for its values as `f32`.
    pub dtype: Dtype,
    /// Whether it follows from constants alone.
    pub is_fixed: bool,
    /// The node that owns the memory: this one, unless it is an alias. `offset` is the index of the
    /// first element in that memory.
    pub root: Id,
    pub offset: usize,
}

impl Node {
    /// Whether a gradient of it could reach its inputs.
    pub fn passes_gradient(&self) -> bool {
        let is_opaque =
            matches!(self.op, Op::Alias(Alias::Detached) | Op::Kernel(Kernel::DropoutMask(_)));
        self.dtype.is_float() && !is_opaque
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Input,
    Parameter(Parameter),
    Constant(Constant),
    /// The elements of the first input, seen another way.
    Alias(Alias),
    Kernel(Kernel),
    /// Runs a kernel that writes to its inputs from [`Kernel::first_written`] on. They are parameters, and the last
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
    /// Unchanged, but no gradient goes through it.
    Detached,
}

#[derive(Clone, Debug)]
pub enum Kernel {
    /// Its inputs are the factors, less a packed one, and then any bias, scale and residual of the epilogue.
    Product(Product, Epilogue),
    /// Applies the map to inputs of the output's shape, and then the activation.
    Map(Map, Activation),
    /// A map that is not of `f32` alone.
    Typed(Typed),
    /// From elements with the axes before, along and after the one to index, and row-major indices.
    Gather([usize; 3]),
    /// From a matrix, indices of its rows, and rows that replace those or are combined with them.
    Scatter(Option<Operator>),
    /// Of each row of a matrix.
    Reduce(Operator),
    Cumulate(Operator),
    /// For each row of a matrix, the indices of so many of its first elements in order, and then of the rest,
    /// unless only one is wanted.
    Rank {
        count: usize,
        is_descending: bool,
    },
    /// Along the last axis. Any scale, and then any shift, are its other inputs.
    Normalize {
        centres: bool,
        epsilon: f32,
    },
    /// From queries, keys, values, any mask, and with a cache, the position.
    Attention(Arc<Attend>),
    /// The scale and the zero point that map the elements, and 0, to `u8`.
    QuantizationRange,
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
    /// From logits and labels, the loss of each row.
    LabelLoss,
    /// From logits, labels and the gradient of each row's loss, that of the logits.
    LabelLossGradient,
    /// From the input of a normalisation and the gradient of its result before any scale, that of the input.
    NormalizeGradient {
        centres: bool,
        epsilon: f32,
    },
    /// From the gradient of a gather with these extents and its wrapped indices, that of its elements.
    GatherGradient([usize; 3]),
    /// From one key, or one for each row.
    DropoutMask(Dropout),
    /// Copies one number, and fails unless it is finite. The text says what it is.
    CheckFinite(&'static str),
    /// From the gradient, a pair of the rate and a factor for the gradient, the method's state and the parameter.
    Descend(Rule),
}

#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    pub rate: f32,
    pub seed: u64,
    /// How many the graph had before.
    pub site: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typed {
    Cast(Dtype),
    Combine(Operator),
    /// From a condition, and the elements for where it holds and where not.
    Select,
    /// From floats, scales and zero points.
    Quantize(Dtype),
    /// Checks indices into so many, and makes negative ones count from the end.
    WrapIndices(usize),
}

#[derive(Debug)]
pub struct Attend {
    pub scale: f32,
    /// The last query sees all keys, and each before it one fewer.
    pub is_causal: bool,
    pub has_mask: bool,
    pub zeroes: ZeroedRows,
    pub cache: Option<KeyValueCache>,
}

/// Which queries give zeros, of those whose softmax is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroedRows {
    None,
    /// Those that see no key.
    Hidden,
    All,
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
    /// With the zeros before the first row and column.
    Winograd(Arc<WinogradFilter>, [usize; 2]),
    /// Its factors are a matrix of bytes, their zero points, and if it gives `f32`, the columns' scales.
    Integers {
        weights: Arc<PackedIntegers>,
        is_scaled: bool,
    },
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
    /// It has the layout of the output.
    pub has_residual: bool,
    pub activation: Activation,
}

impl Epilogue {
    pub const NONE: Self = Self {
        alpha: 1.0,
        beta: 0.0,
        has_bias: false,
        has_scale: false,
        has_residual: false,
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
    Function(Function),
    Min,
    Max,
    /// Each of these takes its function's result and the gradient of that.
    ReluGradient,
    TanhGradient,
    SigmoidGradient,
    /// From the input of an activation, and the gradient of its result.
    ActivationGradient(Activation),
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
            Self::Gather(_) => position == 0,
            _ => false,
        }
    }

    /// Of the inputs of an update.
    pub fn first_written(&self) -> usize {
        if let Self::Descend(_) = self { 2 } else { 1 }
    }

    /// Whether the values that a run gives it can make it fail.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Typed(Typed::WrapIndices(_)) | Self::Gather(_) | Self::Scatter(_) => true,
            Self::Typed(Typed::Combine(operator)) => operator.can_fail(),
            Self::LabelLoss | Self::LabelLossGradient | Self::CheckFinite(_) => true,
            Self::Attention(attend) => attend.cache.is_some(),
            _ => false,
        }
    }

    /// The type of its result, if its inputs have types that it takes.
    pub fn result_type(&self, inputs: &[Dtype]) -> Option<Dtype> {
        let is_index = |dtype: Dtype| dtype == Dtype::I64;
        let all_are = |wanted: Dtype, all: &[Dtype]| all.iter().all(|&dtype| dtype == wanted);
        let (result, fits) = match (self, inputs) {
            (Self::Map(Map::Copy, _) | Self::Concat(_), &[first, ..]) => {
                (first, all_are(first, inputs))
            }
            (&Self::Typed(Typed::Cast(to)), _) => (to.widened(), true),
            (&Self::Typed(Typed::Combine(operator)), &[a, b]) => {
                (if operator.compares() { Dtype::Bool } else { a }, a == b && operator.takes(a))
            }
            (Self::Typed(Typed::Select), &[condition, a, b]) => {
                (a, condition == Dtype::Bool && a == b)
            }
            (&Self::Typed(Typed::Quantize(to)), &[x, scale, _]) => {
                (to, matches!(to, Dtype::U8 | Dtype::I8) && all_are(Dtype::F32, &[x, scale]))
            }
            (Self::Typed(Typed::WrapIndices(_)), &[x]) => (x, is_index(x)),
            (Self::Gather(_), &[x, indices]) => (x, is_index(indices)),
            (
                Self::LabelLoss | Self::LabelLossGradient | Self::GatherGradient(_),
                &[x, indices, ..],
            ) => (Dtype::F32, x == Dtype::F32 && is_index(indices)),
            (Self::DropoutMask(_), &[keys]) => (Dtype::F32, is_index(keys)),
            (Self::Scatter(operator), &[x, indices, rows]) => {
                let combines = operator.is_none_or(|it| it.takes(x) && !it.compares());
                (x, is_index(indices) && rows == x && combines)
            }
            (Self::Reduce(operator) | Self::Cumulate(operator), &[x]) => (x, operator.takes(x)),
            (Self::Rank { .. }, _) => (Dtype::I64, true),
            (Self::Attention(it), [floats @ .., position]) if it.cache.is_some() => {
                (Dtype::F32, all_are(Dtype::F32, floats) && is_index(*position))
            }
            (
                &Self::Product(Product::Integers { is_scaled, .. }, _),
                &[x, zero, ref scales @ ..],
            ) => {
                let fits = matches!(x, Dtype::U8 | Dtype::I8) && zero == x;
                (
                    if is_scaled { Dtype::F32 } else { Dtype::I32 },
                    fits && all_are(Dtype::F32, scales),
                )
            }
            _ => (Dtype::F32, all_are(Dtype::F32, inputs)),
        };
        fits.then_some(result)
    }

    /// For messages and traces.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Product(Product::Matmul | Product::PackedMatmul(_), _) => "matmul",
            Self::Product(Product::Contract(_), _) => "contract",
            Self::Product(Product::Conv(Pass::Forward, _) | Product::PackedConv(..), _) => "conv",
            Self::Product(Product::Conv(Pass::Transposed, _), _) => "conv_transposed",
            Self::Product(Product::Conv(Pass::FilterGradient, _), _) => "conv_filter_gradient",
            Self::Product(Product::Winograd(..), _) => "conv_winograd",
            Self::Product(Product::Integers { .. }, _) => "exact_matmul",
            Self::Map(map, _) => match map {
                Map::Copy => "copy",
                Map::Add => "add",
                Map::Subtract => "subtract",
                Map::Multiply => "multiply",
                Map::Divide => "divide",
                Map::MultiplyAdd => "multiply_add",
                Map::Activate(Activation::Relu) => "relu",
                Map::Activate(Activation::Gelu | Activation::GeluTanh) => "gelu",
                Map::Activate(Activation::Silu) => "silu",
                Map::Activate(_) => "activation",
                Map::Tanh => "tanh",
                Map::Sigmoid => "sigmoid",
                Map::Sqrt => "sqrt",
                Map::Function(Function::Exp) => "exp",
                Map::Function(Function::Log) => "log",
                Map::Function(Function::Erf) => "erf",
                Map::Function(_) => "apply",
                Map::Min => "min",
                Map::Max => "max",
                Map::ReluGradient => "relu_gradient",
                Map::TanhGradient => "tanh_gradient",
                Map::SigmoidGradient => "sigmoid_gradient",
                Map::ActivationGradient(_) => "activation_gradient",
                Map::Accumulate(_) => "accumulate",
            },
            Self::Typed(Typed::Cast(_)) => "cast",
            Self::Typed(Typed::Combine(operator)) if operator.compares() => "compare",
            Self::Typed(Typed::Combine(_)) => "combine",
            Self::Typed(Typed::Select) => "select",
            Self::Typed(Typed::Quantize(_)) => "quantize",
            Self::Typed(Typed::WrapIndices(_)) => "wrap_indices",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Reduce(_) => "reduce",
            Self::Cumulate(_) => "cumulate",
            Self::Rank { .. } => "top_indices",
            Self::Normalize { centres: true, .. } => "layer_norm",
            Self::Normalize { centres: false, .. } => "rms_norm",
            Self::Attention(_) => "attention",
            Self::QuantizationRange => "quantization_range",
            Self::QuantizeRows => "quantize_rows",
            Self::IntegerMatmul(_) => "integer_matmul",
            Self::Concat(_) => "concat",
            Self::Softmax => "softmax",
            Self::CrossEntropy | Self::LabelLoss => "cross_entropy",
            Self::CrossEntropyGradient | Self::LabelLossGradient => "cross_entropy_gradient",
            Self::MaxPool(_) => "max_pool",
            Self::MaxPoolGradient(_) => "max_pool_gradient",
            Self::Expose => "copy",
            Self::NormalizeGradient { .. } => "norm_gradient",
            Self::GatherGradient(_) => "gather_gradient",
            Self::DropoutMask(_) => "dropout_mask",
            Self::CheckFinite(_) => "check_finite",
            Self::Descend(Rule { method: Method::Adam(_), .. }) => "adam",
            Self::Descend(_) => "descend",
        }
    }
}
