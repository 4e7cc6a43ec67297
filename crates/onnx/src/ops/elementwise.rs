//! Functions of each element.

use unsnag::Activation;
use unsnag_backend::Operator::{self, *};
use unsnag_backend::{Array, Dtype, Function, Value};

use super::{MANY, Op, op, small};
use crate::error::{Result, invalid};
use crate::translate::Call;

macro_rules! binary {
    ($name:literal, $operator:ident $(, $swapped:ident)?) => {{
        const IS_SWAPPED: bool = !stringify!($($swapped)?).is_empty();
        op($name, [2, 2], |c| combine(c, $operator, IS_SWAPPED)).small(|c| small::combine(c, $operator, IS_SWAPPED))
    }};
}

macro_rules! function {
    ($name:ident) => {
        op(stringify!($name), [1, 1], |c| unary(c, |c, x| apply(c, Function::$name, x))).floats()
    };
}

/// A function of a float, which may use these attributes with their defaults.
macro_rules! formula {
    ($name:literal, |$c:ident, $x:ident $(, $attribute:ident = $default:literal)*| $body:expr) => {
        op($name, [1, 1], |$c| {
            let $x = $c.input(0)?;
            $(let $attribute: f32 = $c.node.float(stringify!($attribute)).unwrap_or($default);)*
            $body
        })
        .floats()
        .with(concat!($(stringify!($attribute), ":f "),*))
    };
}

pub const OPS: &[Op] = &[
    binary!("Add", Add).numbers(),
    binary!("Sub", Subtract).numbers(),
    binary!("Mul", Multiply).numbers(),
    binary!("Div", Divide).numbers(),
    binary!("And", And),
    binary!("Or", Or),
    binary!("Xor", Xor),
    binary!("BitwiseAnd", And),
    binary!("BitwiseOr", Or),
    binary!("BitwiseXor", Xor),
    binary!("Equal", Equal),
    binary!("Less", Less),
    binary!("LessOrEqual", LessOrEqual),
    binary!("Greater", Less, swapped),
    binary!("GreaterOrEqual", LessOrEqual, swapped),
    op("Mod", [2, 2], |c| combine(c, modulo(c), false))
        .with("fmod:i")
        .numbers()
        .small(|c| small::combine(c, modulo(c), false)),
    op("BitShift", [2, 2], shift).with("direction=LEFT|RIGHT!"),
    op("Pow", [2, 2], pow).numbers(),
    op("Sum", [1, MANY], |c| fold(c, Add)).numbers(),
    op("Mean", [1, MANY], |c| {
        fold(c, Add).and_then(|sum| c.with(sum, Divide, c.node.inputs.len() as i64))
    })
    .floats(),
    op("Min", [1, MANY], |c| fold(c, Min)).small(|c| small::combine(c, Min, false)),
    op("Max", [1, MANY], |c| fold(c, Max)).small(|c| small::combine(c, Max, false)),
    op("Where", [3, 3], |c| {
        c.inputs().and_then(|[condition, yes, no]| Ok(c.select(condition, yes, no)?))
    })
    .small(small::select),
    op("Cast", [1, 1], cast).with("to:T! saturate:i round_mode:s").small(small::cast),
    op("CastLike", [2, 2], cast).with("saturate:i round_mode:s"),
    op("Not", [1, 1], |c| unary(c, |c, x| c.with(x, Xor, 1))).small(small::not),
    op("BitwiseNot", [1, 1], |c| unary(c, |c, x| c.with(x, Xor, -1))),
    op("Neg", [1, 1], |c| unary(c, negate)).numbers().small(small::negate),
    op("Abs", [1, 1], |c| unary(c, abs)).numbers(),
    op("Sign", [1, 1], |c| unary(c, sign)).numbers(),
    op("Relu", [1, 1], |c| unary(c, relu)).numbers(),
    op("Clip", [1, 3], clip).with("min:f max:f").numbers(),
    op("PRelu", [2, 2], |c| {
        c.inputs().and_then(|[x, slope]| below_zero(c, x, |c| Ok(c.multiply(x, slope)?)))
    })
    .numbers(),
    op("IsNaN", [1, 1], |c| unary(c, |c, x| Ok(c.combine(NotEqual, x, x)?))).floats(),
    op("IsInf", [1, 1], is_infinite).with("detect_negative:i detect_positive:i").floats(),
    op("Gelu", [1, 1], gelu).with("approximate=none|tanh").floats(),
    op("Dropout", [1, 3], dropout)
        .with("ratio:f seed:i")
        .refusing(|_, inputs| {
            let is_zero = |array: &Array| array.as_bytes().iter().all(|&byte| byte == 0);
            let drops = inputs.dtype(1).is_none() || !is_zero(inputs.constant(1)?);
            (drops && !is_zero(inputs.constant(2)?)).then_some("training mode")
        })
        .outputs(2)
        .floats(),
    function!(Exp),
    function!(Log),
    function!(Expm1),
    function!(Log1p),
    function!(Erf),
    function!(Floor),
    function!(Ceil),
    function!(Round),
    function!(Sin),
    function!(Cos),
    function!(Tan),
    function!(Asin),
    function!(Acos),
    function!(Atan),
    function!(Sinh),
    function!(Cosh),
    function!(Asinh),
    function!(Acosh),
    function!(Atanh),
    formula!("Sqrt", |c, x| Ok(c.sqrt(x)?)),
    formula!("Tanh", |c, x| Ok(c.tanh(x)?)),
    formula!("Sigmoid", |c, x| Ok(c.sigmoid(x)?)),
    formula!("Reciprocal", |c, x| c.like(x, 1).and_then(|one| Ok(c.divide(one, x)?))),
    formula!("Softplus", |c, x| softplus(c, x)),
    formula!("Softsign", |c, x| abs(c, x)
        .and_then(|size| c.with(size, Add, 1))
        .and_then(|below| Ok(c.divide(x, below)?))),
    formula!("Mish", |c, x| softplus(c, x)
        .and_then(|soft| Ok(c.tanh(soft).and_then(|gate| c.multiply(x, gate))?))),
    formula!("Swish", |c, x, alpha = 1.0| swish(c, x, alpha)),
    formula!("HardSigmoid", |c, x, alpha = 0.2, beta = 0.5| hard_sigmoid(c, x, alpha, beta)),
    formula!("HardSwish", |c, x| hard_sigmoid(c, x, 1.0 / 6.0, 0.5)
        .and_then(|gate| Ok(c.multiply(x, gate)?))),
    formula!("LeakyRelu", |c, x, alpha = 0.01| leaky_relu(c, x, alpha)),
    formula!("Elu", |c, x, alpha = 1.0| elu(c, x, alpha)),
    formula!("Selu", |c, x, alpha = 1.673_263_2, gamma = 1.050_701| elu(c, x, alpha).and_then(|it| c.with(it, Multiply, gamma))),
    formula!("Celu", |c, x, alpha = 1.0| celu(c, x, alpha)),
    formula!("ThresholdedRelu", |c, x, alpha = 1.0| above(c, x, alpha, x)),
    formula!("Shrink", |c, x, bias = 0.0, lambd = 0.5| shrink(c, x, bias, lambd)),
    op("Gelu", [1, 1], gelu).floats().microsoft(),
    op("BiasGelu", [2, 2], |c| biased(c, Activation::Gelu)).floats().microsoft(),
    op("FastGelu", [1, 2], |c| biased(c, Activation::GeluTanh)).floats().microsoft(),
    formula!("QuickGelu", |c, x, alpha = 1.702| swish(c, x, alpha)).microsoft(),
];

fn unary(
    c: &mut Call<'_, '_>,
    function: impl FnOnce(&mut Call<'_, '_>, Value) -> Result<Value>,
) -> Result<Value> {
    c.input(0).and_then(|x| function(c, x))
}

pub fn apply(c: &mut Call<'_, '_>, function: Function, x: Value) -> Result<Value> {
    Ok(c.apply(function, x)?)
}

fn combine(c: &mut Call<'_, '_>, operator: Operator, is_swapped: bool) -> Result<Value> {
    let [a, b] = c.inputs()?;
    Ok(if is_swapped { c.combine(operator, b, a) } else { c.combine(operator, a, b) }?)
}

fn modulo(c: &Call<'_, '_>) -> Operator {
    if c.node.flag("fmod") { Remainder } else { Modulo }
}

fn shift(c: &mut Call<'_, '_>) -> Result<Value> {
    combine(c, if c.node.text("direction") == Some("LEFT") { ShiftLeft } else { ShiftRight }, false)
}

fn pow(c: &mut Call<'_, '_>) -> Result<Value> {
    let [base, exponent] = c.inputs()?;
    let dtype = c.dtype(base)?;
    // Integers keep all their digits under a whole power.
    let is_whole = |all: Vec<f32>| all.iter().all(|it| it.fract() == 0.0 && *it >= 0.0);
    let stays = dtype.is_float() || c.is_fixed(exponent)? && c.known_few(1)?.is_some_and(is_whole);
    let common = if c.dtype(exponent)?.is_float() && !stays { Dtype::F32 } else { dtype };
    let (base, exponent) = (c.cast(base, common)?, c.cast(exponent, common)?);
    let power = c.pow(base, exponent)?;
    Ok(c.cast(power, dtype)?)
}

fn fold(c: &mut Call<'_, '_>, operator: Operator) -> Result<Value> {
    let all = c.all_inputs()?;
    Ok(all[1..].iter().try_fold(all[0], |total, &next| c.combine(operator, total, next))?)
}

fn cast(c: &mut Call<'_, '_>) -> Result<Value> {
    // Loading gives `CastLike` that attribute too.
    let Some(dtype) = c.node.dtype("to") else { invalid!("the type to cast to is not known") };
    let x = c.input(0)?;
    Ok(c.cast(x, dtype)?)
}

fn negate(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    if c.dtype(x)?.is_float() { apply(c, Function::Negate, x) } else { c.with(x, Multiply, -1) }
}

pub fn abs(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    if c.dtype(x)?.is_float() {
        apply(c, Function::Abs, x)
    } else {
        below_zero(c, x, |c| negate(c, x))
    }
}

fn sign(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    let (one, zero) = (c.like(x, 1)?, c.like(x, 0)?);
    let is_positive = c.combine(Less, zero, x)?;
    let signs = c.select(is_positive, one, x)?;
    below_zero(c, signs, |c| c.like(x, -1))
}

fn relu(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    if c.dtype(x)?.is_float() { Ok(c.relu(x)?) } else { c.with(x, Max, 0) }
}

/// `x`, but for a negative one what `other` gives.
fn below_zero(
    c: &mut Call<'_, '_>,
    x: Value,
    other: impl FnOnce(&mut Call<'_, '_>) -> Result<Value>,
) -> Result<Value> {
    let (is_negative, other) = (c.with(x, Less, 0)?, other(c)?);
    Ok(c.select(is_negative, other, x)?)
}

/// `value` where `x` is above a threshold, and 0 elsewhere.
fn above(c: &mut Call<'_, '_>, x: Value, threshold: f32, value: Value) -> Result<Value> {
    let (threshold, zero) = (c.like(x, threshold)?, c.like(x, 0)?);
    let is_above = c.combine(Less, threshold, x)?;
    Ok(c.select(is_above, value, zero)?)
}

fn clip(c: &mut Call<'_, '_>) -> Result<Value> {
    let mut x = c.input(0)?;
    for (position, name, operator) in [(1, "min", Max), (2, "max", Min)] {
        let old_form = c.node.float(name).map(|bound| c.like(x, bound)).transpose()?;
        if let Some(bound) = c.optional(position)?.or(old_form) {
            x = c.combine(operator, x, bound)?;
        }
    }
    Ok(x)
}

fn is_infinite(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0)?;
    // Nothing equals NaN.
    let ends = [("detect_negative", f32::NEG_INFINITY), ("detect_positive", f32::INFINITY)];
    let [low, high] = ends.map(|(name, end)| {
        c.with(x, Equal, if c.node.int(name) == Some(0) { f32::NAN } else { end })
    });
    Ok(c.combine(Or, low?, high?)?)
}

fn gelu(c: &mut Call<'_, '_>) -> Result<Value> {
    biased(
        c,
        if c.node.text("approximate") == Some("tanh") {
            Activation::GeluTanh
        } else {
            Activation::Gelu
        },
    )
}

fn biased(c: &mut Call<'_, '_>, activation: Activation) -> Result<Value> {
    let x = c.input(0)?;
    let x = c.optional(1)?.map_or(Ok(x), |bias| c.add(x, bias))?;
    Ok(c.activate(activation, x)?)
}

fn dropout(c: &mut Call<'_, '_>) -> Result<Value> {
    if c.known_one(2)? == Some(true) && c.known_one(1)? != Some(0f32) {
        invalid!("dropout in training mode is not supported; export the model for inference");
    }
    let x = c.input(0)?;
    if c.wants(1) {
        let (kept, shape) = (c.number(Dtype::Bool, true)?, c.dims(x)?);
        let mask = c.broadcast(kept, &shape)?;
        c.set(1, mask)?;
    }
    Ok(x)
}

/// `max(x, 0) + log(1 + exp(-|x|))`, which cannot overflow.
fn softplus(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    let functions = [Function::Abs, Function::Negate, Function::Exp, Function::Log1p];
    let (bend, line) =
        (functions.into_iter().try_fold(x, |x, function| c.apply(function, x))?, c.relu(x)?);
    Ok(c.add(line, bend)?)
}

fn swish(c: &mut Call<'_, '_>, x: Value, alpha: f32) -> Result<Value> {
    let scaled = if alpha == 1.0 { x } else { c.with(x, Multiply, alpha)? };
    let gate = c.sigmoid(scaled)?;
    Ok(c.multiply(x, gate)?)
}

fn hard_sigmoid(c: &mut Call<'_, '_>, x: Value, alpha: f32, beta: f32) -> Result<Value> {
    let line = c.with(x, Multiply, alpha).and_then(|it| c.with(it, Add, beta))?;
    relu(c, line).and_then(|it| c.with(it, Min, 1))
}

fn leaky_relu(c: &mut Call<'_, '_>, x: Value, alpha: f32) -> Result<Value> {
    let leak = c.with(x, Multiply, alpha)?;
    if 0.0 < alpha && alpha <= 1.0 {
        Ok(c.combine(Max, x, leak)?)
    } else {
        below_zero(c, x, |_| Ok(leak))
    }
}

fn elu(c: &mut Call<'_, '_>, x: Value, alpha: f32) -> Result<Value> {
    below_zero(c, x, |c| apply(c, Function::Expm1, x).and_then(|it| c.with(it, Multiply, alpha)))
}

fn celu(c: &mut Call<'_, '_>, x: Value, alpha: f32) -> Result<Value> {
    below_zero(c, x, |c| {
        let scaled = c.with(x, Divide, alpha)?;
        apply(c, Function::Expm1, scaled).and_then(|it| c.with(it, Multiply, alpha))
    })
}

fn shrink(c: &mut Call<'_, '_>, x: Value, bias: f32, lambda: f32) -> Result<Value> {
    let (lower, higher, is_low) =
        (c.with(x, Subtract, bias)?, c.with(x, Add, bias)?, c.with(x, Less, -lambda)?);
    let rest = above(c, x, lambda, lower)?;
    Ok(c.select(is_low, higher, rest)?)
}
