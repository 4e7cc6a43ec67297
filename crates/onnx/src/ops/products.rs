//! Matrix products and einsum.

use unsnag_backend::{Operator, Value};

use super::quantized::dequantized_product;
use super::{MANY, Op, op};
use crate::error::{Result, invalid};
use crate::node::Weights;
use crate::prepare;
use crate::translate::{Call, Shape};

pub const OPS: &[Op] = &[
    op("MatMul", [2, 2], |c| c.input(0).and_then(|x| times_weights(c, x))).floats(),
    op("Gemm", [2, 3], gemm).with("alpha:f beta:f transA:i transB:i").floats(),
    op("Einsum", [1, MANY], einsum).with("equation:s!").floats(),
    op("MatMulNBits", [3, 6], matmul_in_blocks)
        .with("K:i! N:i! bits=4|8 block_size=16|32|64|128|256! accuracy_level:i")
        .floats()
        .refusing(|node, inputs| match inputs.dtype(3) {
            Some(dtype) if dtype.is_float() => Some("zero points that are floats"),
            _ => node.input(4).map(|_| "an index of groups"),
        })
        .microsoft(),
];

fn transposed_if(c: &mut Call<'_, '_>, x: Value, flag: &str) -> Result<Value> {
    let (Some(rows), true) = (c.rank(x)?.checked_sub(2), c.node.flag(flag)) else { return Ok(x) };
    Ok(c.permute(x, &Shape::from_iter((0..rows).chain([rows + 1, rows])))?)
}

/// By the second input, or by what it was packed as.
fn times_weights(c: &mut Call<'_, '_>, x: Value) -> Result<Value> {
    match &c.node.weights {
        Some(Weights::Matrix(weights)) => Ok(c.packed_matmul(x, weights)?),
        Some(_) => dequantized_product(c, x),
        None => {
            let weights = c.input(1).and_then(|weights| transposed_if(c, weights, "transB"))?;
            Ok(c.matmul(x, weights)?)
        }
    }
}

fn scaled(c: &mut Call<'_, '_>, x: Value, factor: &str) -> Result<Value> {
    c.node
        .float(factor)
        .filter(|&it| it != 1.0)
        .map_or(Ok(x), |factor| c.with(x, Operator::Multiply, factor))
}

fn gemm(c: &mut Call<'_, '_>) -> Result<Value> {
    let x = c.input(0).and_then(|x| transposed_if(c, x, "transA"))?;
    let product = times_weights(c, x).and_then(|product| scaled(c, product, "alpha"))?;
    let shape = c.dims(product)?;
    let Some(addend) = c.optional(2)?.filter(|_| c.node.float("beta") != Some(0.0)) else {
        return Ok(product);
    };
    let addend = scaled(c, addend, "beta")?;
    let addend = c.broadcast(addend, &shape)?;
    Ok(c.add(product, addend)?)
}

fn einsum(c: &mut Call<'_, '_>) -> Result<Value> {
    let (operands, spec) = (c.all_inputs()?, c.node.text("equation").unwrap_or_default());
    Ok(c.einsum(spec, &operands)?)
}

fn matmul_in_blocks(c: &mut Call<'_, '_>) -> Result<Value> {
    let weights = match &c.node.weights {
        Some(Weights::Matrix(weights)) => weights.clone(),
        _ => {
            let [data, scales, zero_points] = [c.known(1)?, c.known(2)?, c.known(3)?];
            let Some(data) = data else { invalid!("it has no weights") };
            let [scales, zero_points] =
                [&scales, &zero_points].map(|it| it.as_ref().map(|it| it.array()));
            prepare::blocks(c.node.into(), data.array(), scales, zero_points)?
        }
    };
    let x = c.input(0)?;
    let product = c.packed_matmul(x, &weights)?;
    Ok(c.optional(5)?.map_or(Ok(product), |bias| c.add(product, bias))?)
}
