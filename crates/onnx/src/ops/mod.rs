//! ONNX's ops, each as some of the backend's. A file has one family, with a table of them at its top.

mod attention;
mod control;
mod convolution;
mod elementwise;
mod generators;
mod indexing;
mod losses;
mod norms;
mod products;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod small;

use unsnag_backend::{Array, Dtype, Value};

use crate::error::Result;
use crate::node::Node;
use crate::translate::{Call, Small};

/// Any number of inputs or outputs. None of such inputs may be left out.
pub const MANY: usize = usize::MAX;

type Refusal = fn(&Node, &Inputs<'_>) -> Option<&'static str>;

/// What loading knows of a node's inputs.
pub struct Inputs<'a> {
    pub dtypes: &'a [Option<Dtype>],
    pub constants: &'a [Option<&'a Array>],
}

impl Inputs<'_> {
    fn dtype(&self, position: usize) -> Option<Dtype> {
        *self.dtypes.get(position)?
    }

    fn constant(&self, position: usize) -> Option<&Array> {
        *self.constants.get(position)?
    }
}

pub struct Op {
    pub domain: &'static str,
    pub name: &'static str,
    /// How many it needs, and the most that it takes.
    pub inputs: [usize; 2],
    /// The most that it gives.
    pub outputs: usize,
    pub attributes: &'static str,
    /// Whether its first input may have a type.
    pub takes: fn(Dtype) -> bool,
    /// Anything else of a node that is unsupported, given what is known of its inputs.
    pub refuses: Refusal,
    /// Computes the one output at once, if it can. It leaves bad input to `translate`, for the error.
    pub on_small: fn(&Call<'_, '_>) -> Option<Small>,
    /// Returns the first output, and [sets](Call::set) any others.
    pub translate: fn(&mut Call<'_, '_>) -> Result<Value>,
}

/// An op with no attributes and one output, for any type.
const fn op(
    name: &'static str,
    inputs: [usize; 2],
    translate: fn(&mut Call<'_, '_>) -> Result<Value>,
) -> Op {
    Op {
        domain: "",
        name,
        inputs,
        outputs: 1,
        attributes: "",
        takes: |_| true,
        refuses: |_, _| None,
        on_small: |_| None,
        translate,
    }
}

impl Op {
    /// Its attributes, with spaces between. Any other is refused.
    ///
    /// `name:kind` has the kind `f`, `i` or `s` for a float, an integer or a string, and their capitals for lists; `t` for a
    /// tensor, `g` for a graph and `T` for a type. `name=a|b` lists the values that are supported. With `!` it is needed.
    pub const fn with(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    const fn floats(self) -> Self {
        Self { takes: Dtype::is_float, ..self }
    }

    const fn numbers(self) -> Self {
        Self { takes: |dtype| dtype != Dtype::Bool, ..self }
    }

    const fn bytes(self) -> Self {
        Self { takes: |dtype| matches!(dtype, Dtype::U8 | Dtype::I8), ..self }
    }

    const fn refusing(self, refuses: Refusal) -> Self {
        Self { refuses, ..self }
    }

    const fn small(self, on_small: fn(&Call<'_, '_>) -> Option<Small>) -> Self {
        Self { on_small, ..self }
    }

    const fn microsoft(self) -> Self {
        Self { domain: "com.microsoft", ..self }
    }
}

pub fn all() -> impl Iterator<Item = &'static Op> {
    let families = [
        shapes::OPS,
        elementwise::OPS,
        indexing::OPS,
        control::OPS,
        products::OPS,
        reductions::OPS,
        generators::OPS,
        norms::OPS,
        convolution::OPS,
        quantized::OPS,
        attention::OPS,
        resize::OPS,
        recurrent::OPS,
        losses::OPS,
    ];
    families.into_iter().flatten()
}

pub fn find(domain: &str, name: &str) -> Option<&'static Op> {
    all().find(|op| op.name == name && op.domain == domain)
}

/// The type of a node's output, from those of its inputs.
pub fn result_type(node: &Node, output: usize, inputs: &[Option<Dtype>]) -> Option<Dtype> {
    let input = |position: usize| inputs.get(position).copied().flatten();
    if let Some(dtype) =
        ["to", "dtype", "output_dtype"].into_iter().find_map(|name| node.dtype(name))
    {
        return Some(dtype);
    }
    Some(match (node.op.name, output) {
        (
            "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf",
            _,
        )
        | ("Dropout", 1) => Dtype::Bool,
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression", _)
        | ("TopK", 1) => Dtype::I64,
        ("MatMulInteger" | "ConvInteger", _) => Dtype::I32,
        ("ConstantOfShape", _) => {
            node.tensor("value").map_or(Dtype::F32, |value| value.array().dtype())
        }
        ("DynamicQuantizeLinear", 0 | 2) => Dtype::U8,
        ("QuantizeLinear", _) if node.input(2).is_none() => Dtype::U8,
        ("Where" | "CastLike" | "DequantizeLinear", _) => input(1)?,
        ("QuantizeLinear" | "OneHot", _) => input(2)?,
        ("QLinearMatMul" | "QLinearConv", _) => input(7)?,
        _ => input(0)?,
    })
}
