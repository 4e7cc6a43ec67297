//! Arithmetic on shapes, which is done at once. Each function is [the quick form](super::Op::on_small) of an op.

use smallvec::smallvec;
use unsnag_backend::{Dtype, Operator};

use super::shapes::steps;
use crate::translate::{Call, Ints, Item, Small, axis};

fn vector(dtype: Dtype, values: Ints) -> Option<Small> {
    (values.len() <= Small::MAX_LEN).then_some(Small { dtype, is_scalar: false, values })
}

fn narrowed(value: i64, dtype: Dtype) -> Option<i64> {
    match dtype {
        Dtype::I64 => Some(value),
        Dtype::I32 => Some((value as i32).into()),
        Dtype::Bool => Some((value != 0).into()),
        _ => None,
    }
}

fn shape_of(c: &Call<'_, '_>) -> Option<Ints> {
    let extents = |shape: &[usize]| shape.iter().map(|&len| len as i64).collect();
    Some(match c.item(0)? {
        Item::Value(value) => extents(c.shape(*value).ok()?),
        Item::Constant(constant) => extents(constant.shape()),
        Item::Small(small) => extents(&[small.values.len()][usize::from(small.is_scalar)..]),
        Item::Missing => return None,
    })
}

pub fn shape(c: &Call<'_, '_>) -> Option<Small> {
    let all = shape_of(c)?;
    let (first, len, _) = steps(
        all.len(),
        c.node.int("start").unwrap_or(0),
        c.node.int("end").unwrap_or(i64::MAX),
        1,
    )?;
    vector(Dtype::I64, all[first..][..len].into())
}

pub fn size(c: &Call<'_, '_>) -> Option<Small> {
    Some(Small {
        dtype: Dtype::I64,
        is_scalar: true,
        values: smallvec![shape_of(c)?.iter().product()],
    })
}

/// A function of each element of `N` inputs, with broadcasting.
fn each<const N: usize>(
    c: &Call<'_, '_>,
    dtype: Dtype,
    function: impl Fn([i64; N]) -> Option<i64>,
) -> Option<Small> {
    let mut inputs = [c.small(0).filter(|_| c.node.inputs.len() == N)?; N];
    for (position, input) in inputs.iter_mut().enumerate() {
        *input = c.small(position)?;
    }
    let len = inputs.iter().map(|input| input.values.len()).find(|&len| len != 1).unwrap_or(1);
    let element = |at: usize| {
        narrowed(function(inputs.map(|input| input.values[at % input.values.len()]))?, dtype)
    };
    let fit = inputs.iter().all(|input| [1, len].contains(&input.values.len()));
    let is_scalar = inputs.iter().all(|input| input.is_scalar);
    narrowed(0, dtype).filter(|_| fit)?;
    Some(Small { dtype, is_scalar, values: (0..len).map(element).collect::<Option<_>>()? })
}

/// With `is_swapped`, it is `b operator a`.
pub fn combine(c: &Call<'_, '_>, operator: Operator, is_swapped: bool) -> Option<Small> {
    let dtype = Some(c.small(0)?.dtype)
        .filter(|&dtype| c.small(1).is_some_and(|other| other.dtype == dtype))?;
    let compares = matches!(operator, Operator::Equal | Operator::Less | Operator::LessOrEqual);
    let result = if compares { Dtype::Bool } else { dtype };
    each(c, result, |[a, b]| {
        if is_swapped { operator.of_integers(b, a) } else { operator.of_integers(a, b) }
    })
}

pub fn not(c: &Call<'_, '_>) -> Option<Small> {
    each(c, Dtype::Bool, |[x]| Some((x == 0).into()))
}

pub fn negate(c: &Call<'_, '_>) -> Option<Small> {
    each(c, c.small(0)?.dtype, |[x]| Some(x.wrapping_neg()))
}

pub fn cast(c: &Call<'_, '_>) -> Option<Small> {
    each(c, c.node.dtype("to")?, |[x]| Some(x))
}

pub fn select(c: &Call<'_, '_>) -> Option<Small> {
    let dtype = Some(c.small(1)?.dtype)
        .filter(|&dtype| c.small(2).is_some_and(|other| other.dtype == dtype))?;
    each(c, dtype, |[condition, yes, no]| Some(if condition != 0 { yes } else { no }))
}

fn list<'a>(c: &'a Call<'_, '_>, position: usize) -> Option<&'a Small> {
    c.small(position).filter(|small| !small.is_scalar)
}

fn is_only_axis(number: i64) -> bool {
    matches!(number, 0 | -1)
}

pub fn gather(c: &Call<'_, '_>) -> Option<Small> {
    let (all, indices) =
        (list(c, 0)?, c.small(1).filter(|_| c.node.int("axis").is_none_or(is_only_axis))?);
    let values =
        indices.values.iter().map(|&index| Some(all.values[axis(index, all.values.len()).ok()?]));
    Some(Small {
        dtype: all.dtype,
        is_scalar: indices.is_scalar,
        values: values.collect::<Option<_>>()?,
    })
}

pub fn concat(c: &Call<'_, '_>) -> Option<Small> {
    let (dtype, mut values) =
        (list(c, 0).filter(|_| c.node.int("axis").is_some_and(is_only_axis))?.dtype, Ints::new());
    for position in 0..c.node.inputs.len() {
        values.extend_from_slice(&list(c, position).filter(|part| part.dtype == dtype)?.values);
    }
    vector(dtype, values)
}

pub fn unsqueeze(c: &Call<'_, '_>) -> Option<Small> {
    let one = c.small(0).filter(|small| small.is_scalar)?;
    matches!(c.listed(1, "axes")?, [0 | -1]).then(|| Small { is_scalar: false, ..one.clone() })
}

pub fn squeeze(c: &Call<'_, '_>) -> Option<Small> {
    let one = list(c, 0).filter(|small| small.values.len() == 1)?;
    let fits = c.listed(1, "axes").map_or(!c.has(1), |axes| matches!(axes, [0 | -1]));
    fits.then(|| Small { is_scalar: true, ..one.clone() })
}

pub fn reshape(c: &Call<'_, '_>) -> Option<Small> {
    let small = c.small(0)?;
    match (c.listed(1, "")?, small.values.len() as i64) {
        ([], 1) => Some(Small { is_scalar: true, ..small.clone() }),
        (&[wanted], len @ 1..) if wanted == -1 || wanted == len => {
            vector(small.dtype, small.values.clone())
        }
        _ => None,
    }
}

pub fn slice(c: &Call<'_, '_>) -> Option<Small> {
    let all = list(c, 0)?;
    let one = |position: usize, name: &str, default: Option<i64>| match c.listed(position, name) {
        Some(&[number]) => Some(number),
        None if !c.has(position) => default,
        _ => None,
    };
    one(3, "axes", Some(0)).filter(|&it| is_only_axis(it))?;
    let (first, len, step) = steps(
        all.values.len(),
        one(1, "starts", None)?,
        one(2, "ends", None)?,
        one(4, "", Some(1))?,
    )?;
    vector(
        all.dtype,
        (0..len as i64).map(|at| all.values[(first as i64 + at * step) as usize]).collect(),
    )
}

pub fn constant_of_shape(c: &Call<'_, '_>) -> Option<Small> {
    let value = c.node.tensor("value")?.array();
    let (&[len], Dtype::I64) = (c.listed(0, "")?, value.dtype()) else { return None };
    let len = usize::try_from(len).ok().filter(|&len| len <= Small::MAX_LEN)?;
    vector(Dtype::I64, smallvec![*value.as_slice().ok()?.first()?; len])
}

pub fn product(c: &Call<'_, '_>) -> Option<Small> {
    let all = list(c, 0).filter(|all| {
        all.dtype == Dtype::I64 && !c.has(1) && !c.node.flag("noop_with_empty_axes")
    })?;
    let values = smallvec![all.values.iter().fold(1, |product: i64, &it| product.wrapping_mul(it))];
    let fits = c.node.ints("axes").is_none_or(|axes| matches!(axes, [0 | -1]));
    fits.then(|| Small { dtype: Dtype::I64, is_scalar: c.node.int("keepdims") == Some(0), values })
}
