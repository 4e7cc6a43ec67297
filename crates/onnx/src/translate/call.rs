//! What an op sees of its node and of the graph.

use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;
use unsnag_backend::{Constant, Dtype, Graph, Operator, Scalar, Value};

use super::{Ints, Item, Small, Translator};
use crate::error::{Result, invalid};
use crate::file::tensors::elements;
use crate::node::Node;

/// Of a size, a count or a step that a model gives. Sums and products of two then cannot overflow.
const MAX_SIZE: i64 = i32::MAX as i64;
/// Of an input that is a list of settings, such as a shape.
const MAX_LIST: usize = 1 << 20;

pub type Shape = SmallVec<[usize; 6]>;

/// It has the graph's methods too.
pub struct Call<'t, 'a> {
    pub translator: &'t mut Translator<'a>,
    pub node: &'t Node,
}

impl Deref for Call<'_, '_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.translator.graph
    }
}

impl DerefMut for Call<'_, '_> {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.translator.graph
    }
}

/// An axis of so many, where a negative one counts from the last.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(place) if place < rank => Ok(place),
        _ => invalid!("a tensor of {rank} axes has no axis {axis}"),
    }
}

pub fn size(number: i64) -> Result<usize> {
    if !(0..=MAX_SIZE).contains(&number) {
        invalid!("the size {number} is negative, or past the limit of {MAX_SIZE}");
    }
    Ok(number as usize)
}

impl Call<'_, '_> {
    pub fn has(&self, position: usize) -> bool {
        self.node.input(position).is_some()
    }

    pub fn wants(&self, position: usize) -> bool {
        self.node.output(position).is_some_and(|id| self.translator.uses[id] > 0)
    }

    pub fn optional(&mut self, position: usize) -> Result<Option<Value>> {
        self.node.input(position).map(|id| self.translator.value(id)).transpose()
    }

    pub fn input(&mut self, position: usize) -> Result<Value> {
        self.optional(position)?.map_or_else(|| invalid!("it needs input {position}"), Ok)
    }

    /// The first ones.
    pub fn inputs<const N: usize>(&mut self) -> Result<[Value; N]> {
        let mut all = [self.input(0)?; N];
        for (position, input) in all.iter_mut().enumerate().skip(1) {
            *input = self.input(position)?;
        }
        Ok(all)
    }

    pub fn all_inputs(&mut self) -> Result<Vec<Value>> {
        (0..self.node.inputs.len()).map(|position| self.input(position)).collect()
    }

    pub fn item(&self, position: usize) -> Option<&Item> {
        Some(&self.translator.items[self.node.input(position)?])
    }

    pub fn small(&self, position: usize) -> Option<&Small> {
        if let Item::Small(small) = self.item(position)? { Some(small) } else { None }
    }

    /// The elements of an input, which the result's shape may then depend on.
    pub fn known(&mut self, position: usize) -> Result<Option<Constant>> {
        self.node.input(position).map(|id| self.translator.known(id)).transpose()
    }

    /// The same, cast to one type.
    pub fn known_as<T: Scalar>(&mut self, position: usize) -> Result<Option<Vec<T>>> {
        self.known(position)?.map(|constant| elements(&constant.array().view())).transpose()
    }

    /// The same for settings, which are never many.
    pub fn known_few<T: Scalar>(&mut self, position: usize) -> Result<Option<Vec<T>>> {
        if let Some(&Item::Value(value)) = self.item(position)
            && self.shape(value)?.iter().product::<usize>() > MAX_LIST
        {
            invalid!(
                "input {position} must be a short list, not of shape {:?}",
                self.shape(value)?
            );
        }
        self.known_as(position)
    }

    pub fn known_one<T: Scalar>(&mut self, position: usize) -> Result<Option<T>> {
        match self.known_few(position)?.as_deref() {
            None => Ok(None),
            Some(&[one]) => Ok(Some(one)),
            Some(all) => invalid!("input {position} must be one number, not {}", all.len()),
        }
    }

    /// The integers of an input, or of the attribute that older opsets have in its place.
    pub fn list(&mut self, position: usize, attribute: &str) -> Result<Option<Ints>> {
        match self.listed(position, attribute) {
            Some(list) => Ok(Some(list.into())),
            None => Ok(self.known_few(position)?.map(Ints::from)),
        }
    }

    /// The same, if it takes no work to know them.
    pub fn listed(&self, position: usize, attribute: &str) -> Option<&[i64]> {
        self.small(position).map(|small| &small.values[..]).or_else(|| self.node.ints(attribute))
    }

    pub fn needed_list(&mut self, position: usize, attribute: &str) -> Result<Ints> {
        self.list(position, attribute)?.map_or_else(|| invalid!("it needs input {position}"), Ok)
    }

    pub fn set_item(&mut self, position: usize, item: Item) -> Result<()> {
        if let Item::Value(value) = item {
            self.translator.graph.name_if_unnamed(value, &self.node.name)?;
        }
        if let Some(id) = self.node.output(position).filter(|_| self.wants(position)) {
            self.translator.items[id] = item;
        }
        Ok(())
    }

    /// Gives an output its value, unless it has an item already.
    pub fn set(&mut self, position: usize, value: Value) -> Result<()> {
        match self.node.output(position).map(|id| &self.translator.items[id]) {
            Some(Item::Missing) => self.set_item(position, Item::Value(value)),
            _ => Ok(()),
        }
    }

    pub fn dims(&self, value: Value) -> Result<Shape> {
        Ok(self.shape(value)?.into())
    }

    /// The extents of a value that must have so many axes.
    pub fn extents<const N: usize>(&self, value: Value) -> Result<[usize; N]> {
        let shape = self.shape(value)?;
        shape.try_into().or_else(|_| invalid!("it needs a tensor of {N} axes, not shape {shape:?}"))
    }

    pub fn rank(&self, value: Value) -> Result<usize> {
        Ok(self.shape(value)?.len())
    }

    /// The node's attribute `axis`, of this value.
    pub fn axis(&self, value: Value, default: i64) -> Result<usize> {
        axis(self.node.int("axis").unwrap_or(default), self.rank(value)?)
    }

    /// One number with the type of a value.
    pub fn like(&mut self, value: Value, number: impl Scalar) -> Result<Value> {
        let dtype = self.dtype(value)?;
        Ok(self.number(dtype, number)?)
    }

    /// `value operator number`.
    pub fn with(&mut self, value: Value, operator: Operator, number: impl Scalar) -> Result<Value> {
        let number = self.like(value, number)?;
        Ok(self.combine(operator, value, number)?)
    }

    pub fn floats(&mut self, value: Value) -> Result<Value> {
        Ok(self.cast(value, Dtype::F32)?)
    }

    /// `0, step, 2 · step…` along an axis of `len`, with so many axes of 1 after it.
    pub fn counting(&mut self, len: usize, step: usize, axes_after: usize) -> Result<Value> {
        let shape = Shape::from_iter([len].into_iter().chain(std::iter::repeat_n(1, axes_after)));
        Ok(self.table(&shape, |at| at.wrapping_mul(step) as i64)?)
    }

    /// A vector, shaped to broadcast along one axis of a tensor of this rank.
    pub fn along(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = Shape::from_elem(1, rank.saturating_sub(axis).max(1));
        shape[0] = self.shape(vector)?.iter().product();
        Ok(self.reshape(vector, &shape)?)
    }

    /// One index of an axis, which the result lacks.
    pub fn pick(&mut self, value: Value, axis: usize, index: usize) -> Result<Value> {
        let one = self.slice(value, axis, index..index + 1)?;
        let mut shape = self.dims(one)?;
        shape.remove(axis);
        Ok(self.reshape(one, &shape)?)
    }
}
