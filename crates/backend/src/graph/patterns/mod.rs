//! The ways that exporters spell larger ops, which a [simplifying](Graph::simplifying) graph knows.
//!
//! A pattern that rounds differently looks only at ops and constants, and never at the batch or the length. So a
//! model takes the same ops at any size. The small ops stay in the graph, and are dropped if nothing else needs them.

mod activations;
mod attention;
mod norms;

use crate::op::{Alias, Kernel, Map, Op, Product, Typed};
use crate::{Dtype, Error, Graph, Operator, Value};

impl Graph {
    /// The fused op that gives `a operator b` of this shape, if there is one. Both are floats.
    pub(super) fn simplified(
        &mut self,
        operator: Operator,
        [a, b]: [Value; 2],
        shape: &[usize],
    ) -> Result<Option<Value>, Error> {
        if !self.simplifies {
            return Ok(None);
        }
        let fused = match operator {
            Operator::Divide => self.as_norm(a, b)?,
            Operator::Add => self.either([a, b], |graph, a, b| graph.with_affine_part(a, b, 2))?,
            Operator::Multiply => self.either([a, b], Self::simplified_product)?,
            _ => None,
        };
        Ok(fused.filter(|fused| self.nodes[fused.id].layout.shape() == shape))
    }

    fn simplified_product(&mut self, a: Value, b: Value) -> Result<Option<Value>, Error> {
        if let Some((activation, x)) = self.as_activation(a, b) {
            return self.activate(activation, x).map(Some);
        }
        if let Some([one, deviation]) = self.operands(b, Map::Divide)
            && self.scalar(one) == Some(1.0)
            && let Some(normal) = self.as_norm(a, deviation)?
        {
            return Ok(Some(normal));
        }
        self.with_affine_part(a, b, 1)?
            .map_or_else(|| self.as_scaled_integers(a, b), |it| Ok(Some(it)))
    }

    /// An exact product that is cast and then scaled by columns. Its kernel gives the same bits.
    fn as_scaled_integers(&mut self, floats: Value, scales: Value) -> Result<Option<Value>, Error> {
        let Some((Kernel::Typed(Typed::Cast(Dtype::F32)), cast)) = self.maker(floats) else {
            return Ok(None);
        };
        let sums = self.unreshaped(cast[0]);
        let Some((Kernel::Product(Product::Integers { weights, is_scaled: false }, _), mut inputs)) =
            self.maker(sums)
        else {
            return Ok(None);
        };
        let product = Product::Integers { weights: weights.clone(), is_scaled: true };
        let [shape, matrix] = [self.shape(floats)?.to_vec(), self.shape(sums)?.to_vec()];
        let (len, row) = (self.layout(scales)?.len(), &matrix[1..]);
        if len != 1
            && !(len == row[0] && shape.ends_with(row) && self.shape(scales)?.ends_with(row))
        {
            return Ok(None);
        }
        inputs.push(self.contiguous(scales, &[len])?);
        let scaled = self.kernel(Kernel::product(product), &inputs, &matrix)?;
        self.reshape(scaled, &shape).map(Some)
    }

    fn either(
        &mut self,
        [a, b]: [Value; 2],
        pattern: impl Fn(&mut Self, Value, Value) -> Result<Option<Value>, Error>,
    ) -> Result<Option<Value>, Error> {
        pattern(self, a, b)?.map_or_else(|| pattern(self, b, a), |it| Ok(Some(it)))
    }

    /// The kernel that makes a value, and its inputs.
    pub(super) fn maker(&self, value: Value) -> Option<(&Kernel, smallvec::SmallVec<[Value; 4]>)> {
        let node = &self.nodes[value.id];
        let Op::Kernel(kernel) = &node.op else { return None };
        Some((kernel, node.inputs.iter().map(|&input| self.value(input)).collect()))
    }

    /// The inputs of a value that this map makes, from before they were broadcast.
    fn operands<const N: usize>(&self, value: Value, wanted: Map) -> Option<[Value; N]> {
        let node = &self.nodes[value.id];
        let inputs: [_; N] = node.inputs[..].try_into().ok()?;
        matches!(node.op, Op::Kernel(Kernel::Map(map, _)) if map == wanted).then(|| {
            inputs.map(|input| {
                self.peeled(self.value(input), |it| matches!(it, Op::Alias(Alias::Broadcast)))
            })
        })
    }

    /// The other input of such a map of two, and what `find` gives for one of them.
    fn beside<T>(
        &self,
        value: Value,
        map: Map,
        find: impl Fn(Value) -> Option<T>,
    ) -> Option<(Value, T)> {
        let [a, b] = self.operands(value, map)?;
        find(b).map(|it| (a, it)).or_else(|| find(a).map(|it| (b, it)))
    }

    /// Goes back through first inputs while the op is one of these.
    fn peeled(&self, mut value: Value, is_layer: impl Fn(&Op) -> bool) -> Value {
        while is_layer(&self.nodes[value.id].op) {
            value = self.value(self.nodes[value.id].inputs[0]);
        }
        value
    }

    pub(super) fn unbroadcast(&self, value: Value) -> Result<Value, Error> {
        self.layout(value)
            .map(|_| self.peeled(value, |op| matches!(op, Op::Alias(Alias::Broadcast))))
    }

    /// An earlier value with the same elements in the same order.
    fn unreshaped(&self, value: Value) -> Value {
        self.peeled(value, |op| {
            matches!(op, Op::Alias(Alias::Reshape) | Op::Kernel(Kernel::Map(Map::Copy, _)))
        })
    }

    /// The number, if all its elements are one constant float.
    pub(super) fn scalar(&self, value: Value) -> Option<f32> {
        let Op::Constant(constant) = &self.nodes[self.nodes[value.id].root].op else { return None };
        constant.scalar()
    }

    /// What a value is a constant multiple of, and that factor. Otherwise the value itself, and 1.
    fn unscaled(&self, value: Value) -> (Value, f32) {
        let quotient = || {
            self.operands(value, Map::Divide).and_then(|[a, b]| Some((a, 1.0 / self.scalar(b)?)))
        };
        let scaled = self.beside(value, Map::Multiply, |it| self.scalar(it)).or_else(quotient);
        let shape = |it: Value| self.nodes[it.id].layout.shape();
        scaled.filter(|&(inner, _)| shape(inner) == shape(value)).unwrap_or((value, 1.0))
    }
}

/// Exporters round constants to `f32`, and some to fewer digits first.
fn is_about(number: f32, wanted: f32) -> bool {
    (number - wanted).abs() <= 2e-6 * wanted.abs()
}
