//! Products whose factors are both dequantised become products of the integers.

use std::collections::HashMap;

use unsnag_backend::{Array, Constant, Dtype};

use super::{for_each_node, integers};
use crate::error::Result;
use crate::file::tensors::elements;
use crate::node::{Body, Dequantizing, Id, Node, Weights};
use crate::translate::{Item, axis};

/// The inputs of a `DequantizeLinear` of bytes with constant scales and no blocks.
struct Source {
    integers: Id,
    scales: Vec<f32>,
    zero_points: Constant,
    axis: i64,
}

pub fn rewire(body: &mut Body, items: &[Item], dtypes: &[Option<Dtype>]) -> Result<()> {
    let mut sources = HashMap::new();
    for_each_node(body, &mut |node| {
        if let ("DequantizeLinear", Some(output)) = (node.op.name, node.output(0)) {
            sources.extend(source(node, items, dtypes)?.map(|source| (output, source)));
        }
        let [Some(x), Some(weights)] = [0, 1].map(|position| sources.get(&node.input(position)?))
        else {
            return Ok(());
        };
        let (Item::Constant(constant), &[scale]) = (&items[weights.integers], &x.scales[..]) else {
            return Ok(());
        };
        // The axis of the weights that has the result's columns or channels.
        let columns = match (node.op.name, constant.shape().len()) {
            ("MatMul", 2) => 1,
            ("Gemm", 2) => usize::from(!node.flag("transB")),
            ("Conv", 3..) if node.int("group").unwrap_or(1) == 1 => 0,
            _ => return Ok(()),
        };
        let is_by_column = axis(weights.axis, constant.shape().len()) == Ok(columns)
            && weights.scales.len() == constant.shape()[columns];
        if (is_by_column || weights.scales.len() == 1) && x.zero_points.bytes() == 1 {
            // What cannot be packed is left to the floats, and to their errors.
            let Ok(packed) = integers(constant.array(), Some(weights.zero_points.array()), columns)
            else {
                return Ok(());
            };
            let scales =
                Array::from_fn(&[weights.scales.len()], |at| scale * weights.scales[at])?.into();
            let dequantizing = Some(Dequantizing { zero_point: x.zero_points.clone(), scales });
            node.weights =
                Some(Weights::Integers { packed, shape: constant.shape().to_vec(), dequantizing });
            (node.inputs[0], node.inputs[1]) = (Some(x.integers), None);
        }
        Ok(())
    })
}

fn source(node: &Node, items: &[Item], dtypes: &[Option<Dtype>]) -> Result<Option<Source>> {
    let constant = |position: usize| {
        node.input(position)
            .map(|id| if let Item::Constant(it) = &items[id] { Some(it) } else { None })
    };
    let (Some(integers), Some(Some(scales)), false) =
        (node.input(0), constant(1), node.flag("block_size"))
    else {
        return Ok(None);
    };
    let zero_points = match (dtypes[integers], constant(2)) {
        (Some(dtype @ (Dtype::U8 | Dtype::I8)), None) => Array::zeros(dtype, &[])?.into(),
        (Some(dtype @ (Dtype::U8 | Dtype::I8)), Some(Some(given)))
            if given.array().dtype() == dtype =>
        {
            given.clone()
        }
        _ => return Ok(None),
    };
    let (scales, axis) = (elements(&scales.array().view())?, node.int("axis").unwrap_or(1));
    Ok(Some(Source { integers, scales, zero_points, axis }))
}
