//! Reverse-mode differentiation, as more ops in the same graph.

use crate::error::{bad_shape, misuse};
use crate::op::{Alias, Id, Kernel, Map, Op};
use crate::{Error, Graph, Value};

impl Graph {
    /// The gradient of the scalar `loss` with respect to each of `values`; zeros for one that it
    /// does not depend on.
    ///
    /// # Errors
    /// If `loss` has more than one element, or the way to it is through the targets of a
    /// cross-entropy, its gradient, or an update.
    pub fn gradients(&mut self, loss: Value, values: &[Value]) -> Result<Vec<Value>, Error> {
        let shape = self.shape(loss)?.to_vec();
        if self.layout(loss)?.len() != 1 {
            bad_shape!("a loss must have one element, but has shape {shape:?}");
        }
        let mut varies = vec![false; self.nodes.len()];
        for &value in values {
            self.layout(value)?;
            varies[value.id] = true;
        }
        for (id, node) in self.nodes.iter().enumerate() {
            varies[id] |= node.inputs.iter().any(|&input| varies[input]);
        }

        let mut gradients = vec![None; self.nodes.len()];
        gradients[loss.id] = Some(self.filled(1.0, &shape)?);
        for id in (0..=loss.id).rev() {
            let Some(gradient) = gradients[id] else { continue };
            for (position, input) in self.nodes[id].inputs.clone().into_iter().enumerate() {
                if varies[input]
                    && let Some(part) = self.pull_back(id, position, gradient)?
                {
                    // A chain of additions in the graph's order, whichever part is ready first.
                    gradients[input] =
                        Some(gradients[input].map_or(Ok(part), |sum| self.add(sum, part))?);
                }
            }
        }
        let of = |value: &Value| match gradients[value.id] {
            Some(gradient) => Ok(gradient),
            None => {
                self.shape(*value).map(<[usize]>::to_vec).and_then(|shape| self.filled(0.0, &shape))
            }
        };
        values.iter().map(of).collect()
    }

    /// What the gradient of a node adds to that of one of its inputs.
    fn pull_back(
        &mut self,
        id: Id,
        position: usize,
        gradient: Value,
    ) -> Result<Option<Value>, Error> {
        let inputs: Vec<Value> =
            self.nodes[id].inputs.iter().map(|&input| self.value(input)).collect();
        let shape = self.shape(inputs[position])?.to_vec();
        let part = match (self.nodes[id].op.clone(), position) {
            (Op::Alias(Alias::Permute(order)), _) => {
                let mut inverse: Vec<usize> = (0..order.len()).collect();
                inverse.sort_by_key(|&axis| order[axis]);
                self.permute(gradient, &inverse)
            }
            (Op::Alias(Alias::Reshape), _) => self.reshape(gradient, &shape),
            (Op::Alias(Alias::Broadcast), _) => self.sum_to(gradient, &shape),
            (Op::Alias(Alias::After), 1..) | (Op::Kernel(Kernel::Map(Map::WherePositive)), 0) => {
                return Ok(None);
            }
            (Op::Alias(Alias::After) | Op::Kernel(Kernel::Map(Map::Copy | Map::Add)), _) => {
                Ok(gradient)
            }
            (Op::Kernel(Kernel::Map(Map::Multiply)), _) => {
                self.multiply(gradient, inputs[1 - position])
            }
            (Op::Kernel(Kernel::Map(Map::Relu)), _) => {
                self.map(Map::WherePositive, &[self.value(id), gradient])
            }
            (Op::Kernel(Kernel::Map(Map::WherePositive)), _) => {
                self.map(Map::WherePositive, &[inputs[0], gradient])
            }
            (Op::Kernel(Kernel::Matmul { .. }), _) => {
                self.pull_back_matmul([inputs[0], inputs[1]], position, gradient)
            }
            (Op::Kernel(Kernel::CrossEntropy), 0) => {
                let gradient = self.contiguous(gradient, &shape[..1])?;
                self.kernel(Kernel::CrossEntropyGradient, &[inputs[0], inputs[1], gradient], &shape)
            }
            (Op::Kernel(Kernel::CrossEntropy), _) => {
                misuse!("the targets of a cross-entropy have no gradient")
            }
            (op, _) => misuse!("{op:?} has no gradient"),
        };
        part.map(Some)
    }

    fn pull_back_matmul(
        &mut self,
        factors: [Value; 2],
        position: usize,
        gradient: Value,
    ) -> Result<Value, Error> {
        // Vectors get back the axis that the product left out.
        let [mut left, mut right, mut out] = [factors[0], factors[1], gradient]
            .map(|value| self.nodes[value.id].layout.shape().to_vec());
        if right.len() == 1 {
            right.push(1);
            out.push(1);
        }
        if left.len() == 1 {
            left.insert(0, 1);
            out.insert(out.len() - 1, 1);
        }
        let shapes = [left, right];
        let gradient = self.reshape(gradient, &out)?;
        let other = self.reshape(factors[1 - position], &shapes[1 - position])?;
        let mut order: Vec<usize> = (0..shapes[1 - position].len()).collect();
        order[shapes[1 - position].len() - 2..].reverse();
        let other = self.permute(other, &order)?;
        let product = if position == 0 {
            self.matmul(gradient, other)
        } else {
            self.matmul(other, gradient)
        }?;
        let summed = self.sum_to(product, &shapes[position])?;
        let shape = self.shape(factors[position])?.to_vec();
        self.reshape(summed, &shape)
    }

    /// Undoes a broadcast from `shape`.
    fn sum_to(&mut self, mut x: Value, shape: &[usize]) -> Result<Value, Error> {
        let wide = self.shape(x)?.to_vec();
        let added = wide.len() - shape.len();
        for (axis, &len) in wide.iter().enumerate().rev() {
            if len != axis.checked_sub(added).map_or(1, |axis| shape[axis]) {
                x = self.sum(x, axis)?;
            }
        }
        self.reshape(x, shape)
    }
}
