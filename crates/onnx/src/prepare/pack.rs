//! Packs constant weights, and lets go of each original as soon as nothing else needs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use unsnag::{
    Activations, BlockFormat, Byte, Executor, PackedIntegers, PackedMatrix, QuantizedMatrix,
};
use unsnag_backend::{Array, Constant, Dtype, Scalar};

use super::for_each_node;
use crate::error::{Result, invalid};
use crate::file::tensors::elements;
use crate::node::{Body, Id, Node, Weights};
use crate::translate::{Item, size};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Matrix {
        is_transposed: bool,
    },
    Filter {
        groups: usize,
    },
    /// With the axis that has the result's columns.
    Integers {
        columns: usize,
    },
    Blocks(Blocks),
}

/// The attributes of a `MatMulNBits`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocks([Option<i64>; 5]);

impl From<&Node> for Blocks {
    fn from(node: &Node) -> Self {
        Self(["K", "N", "bits", "block_size", "accuracy_level"].map(|name| node.int(name)))
    }
}

/// How a node's weights are packed, and the positions of the inputs that they are made from.
fn form(node: &Node, items: &[Item]) -> Option<(Form, &'static [usize])> {
    let constant = |position: usize| {
        if let Item::Constant(it) = &items[node.input(position)?] { Some(it) } else { None }
    };
    let shape = constant(if node.op.name.starts_with("QLinear") { 3 } else { 1 })?.shape();
    let groups = usize::try_from(node.int("group").unwrap_or(1)).ok()?;
    let (form, positions): (_, &[_]) = match (node.op.name, shape.len()) {
        ("MatMul" | "Gemm", 2) => (Form::Matrix { is_transposed: node.flag("transB") }, &[1]),
        // For these the backend chooses a method by the size of the image, and so needs the filter itself.
        ("Conv", 4)
            if shape[2..] == [3, 3]
                && groups == 1
                && node.ints("strides").is_none_or(|it| it == [1, 1]) =>
        {
            return None;
        }
        ("Conv", _) => (Form::Filter { groups }, &[1]),
        ("MatMulInteger", 2) => (Form::Integers { columns: 1 }, &[1, 3]),
        ("QLinearMatMul", 2) => (Form::Integers { columns: 1 }, &[3, 5]),
        ("ConvInteger", 3..) if groups == 1 => (Form::Integers { columns: 0 }, &[1, 3]),
        ("QLinearConv", 3..) if groups == 1 => (Form::Integers { columns: 0 }, &[3, 5]),
        ("MatMulNBits", _) => (Form::Blocks(node.into()), &[1, 2, 3]),
        _ => return None,
    };
    positions
        .iter()
        .all(|&it| node.input(it).is_none() || constant(it).is_some())
        .then_some((form, positions))
}

type Key = (Form, Vec<Option<Id>>);

pub fn pack(body: &mut Body, items: &mut [Item], executor: &dyn Executor) -> Result<()> {
    // Nodes with the same weights share them.
    let (mut jobs, mut chosen) = (BTreeMap::<Key, (usize, String, &str)>::new(), Vec::new());
    for_each_node(body, &mut |node| {
        chosen.push(form(node, items).map(|(form, positions)| {
            let ids = positions
                .iter()
                .map(|&it| node.inputs.get_mut(it).and_then(Option::take))
                .collect();
            let next = jobs.len();
            jobs.entry((form, ids)).or_insert((next, node.name.clone(), node.op.name)).0
        }));
        Ok(())
    })?;
    let constant = |id: &Option<Id>| {
        if let Item::Constant(it) = &items[(*id)?] { Some(it.clone()) } else { None }
    };
    let originals = Vec::from_iter(
        jobs.keys().map(|(_, ids)| Mutex::new(Vec::from_iter(ids.iter().map(constant)))),
    );
    super::prune_constants(body, items);

    let (jobs, results) =
        (Vec::from_iter(jobs), Vec::from_iter(originals.iter().map(|_| OnceLock::new())));
    unsnag::for_each_on(executor, jobs.len(), jobs.len(), |index| {
        let own =
            std::mem::take(&mut *originals[index].lock().unwrap_or_else(PoisonError::into_inner));
        let ((form, _), (number, name, op)) = &jobs[index];
        let named = |error: crate::Error| match error.is_out_of_memory() {
            true => error,
            false => crate::Error::Node { name: name.clone(), op, cause: error.to_string() },
        };
        _ = results[*number].set(packed(*form, &own).map_err(named));
        Ok(())
    })?;
    let mut chosen = chosen.into_iter();
    for_each_node(body, &mut |node| {
        if let Some(result) = chosen.next().flatten().and_then(|number| results[number].get()) {
            node.weights = Some(result.clone()?);
        }
        Ok(())
    })
}

fn packed(form: Form, originals: &[Option<Constant>]) -> Result<Weights> {
    let array = |position: usize| originals[position].as_ref().map(Constant::array);
    let weights = array(0).expect("only a constant is packed");
    Ok(match form {
        Form::Matrix { is_transposed: false } => {
            Weights::Matrix(weights.view().packed_matrix()?.into())
        }
        Form::Matrix { is_transposed: true } => {
            Weights::Matrix(weights.view().t().packed_matrix()?.into())
        }
        Form::Filter { groups } => Weights::Filter(weights.view().packed_filter(groups)?.into()),
        Form::Integers { columns } => Weights::Integers {
            packed: integers(weights, array(1), columns)?,
            shape: weights.shape().to_vec(),
            dequantizing: None,
        },
        Form::Blocks(settings) => Weights::Matrix(blocks(settings, weights, array(1), array(2))?),
    })
}

/// A matrix or a filter of bytes, whose first or second axis has the result's columns.
pub fn integers(
    weights: &Array,
    zero_points: Option<&Array>,
    columns: usize,
) -> Result<Arc<PackedIntegers>> {
    fn of<B: Byte + Scalar>(
        weights: &Array,
        zero_points: Option<&Array>,
        columns: usize,
    ) -> Result<PackedIntegers> {
        let (view, shape, none) = (weights.view().typed::<B>()?, weights.shape(), [B::default()]);
        let zero_points = zero_points.map_or(Ok(&none[..]), Array::as_slice)?;
        if shape.len() == 2 {
            return Ok(PackedIntegers::new(
                if columns == 0 { view.t() } else { view },
                zero_points,
            )?);
        }
        let by_taps = view.permute(&Vec::from_iter((2..shape.len()).chain([1, 0])))?.to_vec()?;
        Ok(PackedIntegers::new(
            unsnag::View::new(&by_taps, &[shape[1..].iter().product(), shape[0]])?,
            zero_points,
        )?)
    }
    let pack = if weights.dtype() == Dtype::U8 { of::<u8> } else { of::<i8> };
    pack(weights, zero_points, columns).map(Arc::new)
}

pub fn blocks(
    Blocks([terms, columns, bits, block, accuracy]): Blocks,
    data: &Array,
    scales: Option<&Array>,
    zero_points: Option<&Array>,
) -> Result<Arc<PackedMatrix<f32>>> {
    let [terms, columns, bits, block] =
        [terms, columns, bits.or(Some(4)), block].map(|it| size(it.unwrap_or(0)));
    let Some(scales) = scales else { invalid!("it has no scales") };
    let (scales, zero_points) =
        (elements(&scales.view())?, zero_points.map(Array::as_slice).transpose()?);
    let matrix = QuantizedMatrix::new(
        BlockFormat::new(bits?, block?)?,
        [terms?, columns?],
        data.as_slice()?,
        &scales,
        zero_points,
    )?;
    let activations = if accuracy == Some(4) { Activations::Int8 } else { Activations::F32 };
    Ok(PackedMatrix::from_blocks(&matrix, activations)?.into())
}
