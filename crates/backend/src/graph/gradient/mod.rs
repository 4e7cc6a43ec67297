//! Reverse-mode differentiation, as more ops in the same graph.

mod layers;
mod maps;
mod slices;

use std::collections::HashMap;

use slices::Slices;

use crate::error::{bad_shape, misuse};
use crate::op::{Alias, Id, Kernel, Map, Op, Pass, Product, Typed};
use crate::{Error, Graph, Value, order};

impl Graph {
    /// The gradient of the scalar `loss` with respect to each of `values`; zeros for one that it
    /// does not depend on.
    ///
    /// # Errors
    /// If `loss` has more than one element, a value is not of floats, or the way to it is through the targets of a
    /// cross-entropy, an update, or another op that has no gradient.
    ///
    /// ```
    /// use unsnag::View;
    /// use unsnag_backend::{Device, Graph};
    ///
    /// let mut graph = Graph::new();
    /// let x = graph.input("x", &[2])?;
    /// let squared_length = graph.matmul(x, x)?;
    /// let slopes = graph.gradients(squared_length, &[x])?;
    ///
    /// let mut plan = Device::builder().build()?.compile(&graph, &slopes)?;
    /// assert_eq!(plan.run(&[(x, View::new(&[3.0, 4.0], &[2])?)])?[0].to_vec()?, [6.0, 8.0]);
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn gradients(&mut self, loss: Value, values: &[Value]) -> Result<Vec<Value>, Error> {
        let shape = self.shape(loss)?.to_vec();
        if self.layout(loss)?.len() != 1 {
            bad_shape!("a loss must have one element, but has shape {shape:?}");
        }
        let mut varies = vec![false; self.nodes.len()];
        for &value in values {
            if !self.dtype(value)?.is_float() {
                misuse!("a value of {} has no gradient", self.dtype(value)?);
            }
            varies[value.id] = true;
        }
        for (id, node) in self.nodes.iter().enumerate() {
            varies[id] |= node.passes_gradient() && node.inputs.iter().any(|&input| varies[input]);
        }

        let mut gradients = vec![None; self.nodes.len()];
        gradients[loss.id] = Some(self.filled(1.0, &shape)?);
        let mut slices = HashMap::<Id, Slices>::new();
        for id in (0..=loss.id).rev() {
            for part in slices.remove(&id).map_or(Ok(vec![]), |own| own.join(self, id))? {
                self.add_to(&mut gradients[id], part)?;
            }
            let Some(gradient) = gradients[id].filter(|_| self.nodes[id].passes_gradient()) else {
                continue;
            };
            if let Some(name) = self.names.get(&id).map(|name| format!("gradient of {name}")) {
                self.names.entry(self.nodes[gradient.id].root).or_insert(name.into());
            }
            let inputs = Vec::from_iter(self.nodes[id].inputs.iter().map(|&it| self.value(it)));
            let together = match self.nodes[id].op.clone() {
                _ if !inputs.iter().any(|input| varies[input.id]) => continue,
                Op::Kernel(Kernel::Normalize { centres, epsilon }) => {
                    self.pull_back_normalization((centres, epsilon), &inputs, gradient)?
                }
                Op::Kernel(Kernel::Attention(attend)) if attend.cache.is_none() => {
                    self.pull_back_attention(&attend, &inputs, [self.value(id), gradient])?
                }
                _ => Vec::new(),
            };
            // Where the next part of a concatenation starts.
            let mut start = 0;
            for (position, Value { id: input, .. }) in inputs.iter().copied().enumerate() {
                let part = match self.nodes[id].op {
                    _ if !together.is_empty() => Some(together[position]),
                    Op::Kernel(Kernel::Concat(axis)) => {
                        let end = start + self.nodes[input].layout.shape()[axis];
                        Some(self.slice(gradient, axis, std::mem::replace(&mut start, end)..end)?)
                    }
                    Op::Alias(Alias::Slice { axis, start }) if varies[input] => {
                        slices.entry(input).or_default().add(self, axis, start, gradient)?;
                        None
                    }
                    _ if varies[input] => self.pull_back(id, &inputs, position, gradient)?,
                    _ => None,
                };
                if let Some(part) = part.filter(|_| varies[input]) {
                    self.add_to(&mut gradients[input], part)?;
                }
            }
        }
        let of = |&value: &Value| {
            let shape = self.shape(value)?.to_vec();
            gradients[value.id].map_or_else(|| self.filled(0.0, &shape), Ok)
        };
        values.iter().map(of).collect()
    }

    /// `x` itself, but no gradient goes through it. [`minimize`](Self::minimize) leaves alone a parameter that the
    /// loss has only by this way.
    #[doc(alias = "detach")]
    pub fn stop_gradient(&mut self, x: Value) -> Result<Value, Error> {
        self.push(Op::Alias(Alias::Detached), &[x], self.layout(x)?.clone())
    }

    /// Parts are added in the graph's order, so the bits do not depend on which is computed first.
    pub(super) fn add_to(&mut self, sum: &mut Option<Value>, part: Value) -> Result<(), Error> {
        *sum = Some(sum.map_or(Ok(part), |sum| self.add(sum, part))?);
        Ok(())
    }

    /// What the gradient of a node adds to that of one of its inputs.
    fn pull_back(
        &mut self,
        id: Id,
        inputs: &[Value],
        position: usize,
        gradient: Value,
    ) -> Result<Option<Value>, Error> {
        let (shape, result) = (self.shape(inputs[position])?.to_vec(), self.value(id));
        let part = match (self.nodes[id].op.clone(), position) {
            (Op::Alias(Alias::After), 1..) | (Op::Kernel(Kernel::Map(Map::ReluGradient, _)), 0) => {
                return Ok(None);
            }
            (Op::Alias(Alias::After), _) => Ok(gradient),
            (Op::Alias(Alias::Permute(order)), _) => {
                self.permute(gradient, &order::inverse(&order))
            }
            (Op::Alias(Alias::Reshape), _) => self.reshape(gradient, &shape),
            (Op::Alias(Alias::Broadcast), _) => self.sum_to(gradient, &shape),
            (Op::Kernel(Kernel::Map(map, _)), _) => {
                self.pull_back_map(map, inputs, position, [result, gradient])
            }
            (Op::Kernel(Kernel::Product(Product::Matmul, _)), _) => {
                self.pull_back_matmul([inputs[0], inputs[1]], position, gradient)
            }
            (Op::Kernel(Kernel::Product(Product::Contract(labels), _)), _) => {
                self.pull_back_contraction([inputs[0], inputs[1]], &labels, position, gradient)
            }
            (Op::Kernel(Kernel::Product(Product::Conv(pass, window), _)), _) => {
                let (pass, factors) = match (pass, position) {
                    (Pass::Forward, 0) => (Pass::Transposed, [gradient, inputs[1]]),
                    (Pass::Forward, _) => (Pass::FilterGradient, [inputs[0], gradient]),
                    (Pass::Transposed, 0) => (Pass::Forward, [gradient, inputs[1]]),
                    (Pass::Transposed, _) => (Pass::FilterGradient, [gradient, inputs[0]]),
                    (Pass::FilterGradient, 0) => (Pass::Transposed, [inputs[1], gradient]),
                    (Pass::FilterGradient, _) => (Pass::Forward, [inputs[0], gradient]),
                };
                self.convolve(pass, factors, window, &shape)
            }
            (Op::Kernel(Kernel::Softmax), _) => {
                let weighted = self.multiply(result, gradient)?;
                let expected = self.sum_to(weighted, &[shape[0], 1])?;
                let excess = self.subtract(gradient, expected)?;
                self.multiply(result, excess)
            }
            (Op::Kernel(Kernel::MaxPool(pooling)), _) => {
                let order = order::channels_last(shape.len());
                let inputs = [inputs[0], result, self.in_order(gradient, &order)?];
                let layout = order::dense(&shape, &order)?;
                self.push(Op::Kernel(Kernel::MaxPoolGradient(pooling)), &inputs, layout)
            }
            (Op::Kernel(Kernel::CrossEntropy), 0) => {
                let gradient = self.contiguous(gradient, &shape[..1])?;
                self.kernel(Kernel::CrossEntropyGradient, &[inputs[0], inputs[1], gradient], &shape)
            }
            (Op::Kernel(Kernel::LabelLoss), _) => {
                let gradient = self.contiguous(gradient, &shape[..1])?;
                self.kernel(Kernel::LabelLossGradient, &[inputs[0], inputs[1], gradient], &shape)
            }
            (Op::Kernel(Kernel::Gather(extents)), _) => {
                let gathered = self.shape(result)?.to_vec();
                let gradient = self.contiguous(gradient, &gathered)?;
                // It comes last in a step, so its indices are checked apart, before any update.
                let indices =
                    self.wrap_indices(inputs[1], extents[1]).and_then(|it| self.indices(it))?;
                self.kernel(Kernel::GatherGradient(extents), &[gradient, indices], &shape)
            }
            (Op::Kernel(Kernel::Typed(Typed::Select)), _) => {
                self.only_where(inputs[0], position == 1, gradient)
            }
            (Op::Kernel(Kernel::Attention(_)), _) => misuse!("cached_attention has no gradient"),
            (Op::Kernel(Kernel::CrossEntropy), _) => {
                misuse!("the targets of a cross-entropy have no gradient")
            }
            (Op::Kernel(Kernel::Product(Product::PackedMatmul(_), _)), _) => {
                misuse!("packed_matmul has no gradient")
            }
            (Op::Kernel(kernel), _) => misuse!("{} has no gradient", kernel.name()),
            _ => misuse!("an update has no gradient"),
        };
        part.map(Some)
    }

    fn pull_back_matmul(
        &mut self,
        factors: [Value; 2],
        position: usize,
        gradient: Value,
    ) -> Result<Value, Error> {
        let [left, right, out] =
            [factors[0], factors[1], gradient].map(|value| self.nodes[value.id].layout.rank());
        if left == 2 && right == 2 {
            let other = self.permute(factors[1 - position], &[1, 0])?;
            let [a, b] = if position == 0 { [gradient, other] } else { [other, gradient] };
            return self.matmul(a, b);
        }
        // As a contraction, it sums over a broadcast batch without storing each item's part.
        const ROW: usize = 0;
        const TERM: usize = 1;
        const COLUMN: usize = 2;
        let (row, column) = ((left > 1).then_some(ROW), (right > 1).then_some(COLUMN));
        let term = |rank: usize, last: [Option<usize>; 2]| {
            let batch = rank - last.iter().flatten().count();
            (COLUMN + 1..=COLUMN + batch).rev().chain(last.into_iter().flatten()).collect()
        };
        let (a, b) = (term(left, [row, Some(TERM)]), term(right, [Some(TERM), column]));
        let labels = [a, b, term(out, [row, column])];
        self.pull_back_contraction(factors, &labels, position, gradient)
    }

    /// Undoes a broadcast from `shape`.
    fn sum_to(&mut self, x: Value, shape: &[usize]) -> Result<Value, Error> {
        let wide = self.shape(x)?.to_vec();
        let added = wide.len() - shape.len();
        let was_broadcast =
            |&axis: &usize| wide[axis] != axis.checked_sub(added).map_or(1, |axis| shape[axis]);
        let x = self.sum(x, &(0..wide.len()).filter(was_broadcast).collect::<Vec<_>>())?;
        self.reshape(x, shape)
    }
}
