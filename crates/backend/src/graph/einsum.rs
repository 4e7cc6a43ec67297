//! An einsum as one contraction after another, so that the memory plan holds its intermediates.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use unsnag::{Contract, Einsum, Tensor};

use crate::op::{Kernel, Labels, Product};
use crate::{Error, Graph, Value};

impl Graph {
    /// NumPy's `einsum`, in the order that [`unsnag::Einsum`] finds.
    ///
    /// # Errors
    /// As for [`Einsum::plan`].
    pub fn einsum(&mut self, spec: &str, operands: &[Value]) -> Result<Value, Error> {
        let layouts: Result<Vec<_>, _> = operands.iter().map(|&it| self.layout(it)).collect();
        let plan = Einsum::<f32>::plan(spec, &layouts?)?;
        let output = &plan.output_labels();
        let mut left = Vec::from_iter(operands.iter().copied().zip(plan.operand_labels()));
        let mut pairs = plan.order().to_vec();
        if pairs.is_empty() {
            left.push((self.filled(1.0, &[])?, Vec::new()));
            pairs.push((0, 1));
        }
        // How often each label occurs in the tensors that are left, and in the output.
        let mut uses = HashMap::<usize, usize>::new();
        for label in left.iter().flat_map(|(_, labels)| labels).chain(output) {
            *uses.entry(*label).or_default() += 1;
        }
        for (one, other) in pairs {
            let (b, b_labels) = left.remove(one.max(other));
            let (a, a_labels) = left.remove(one.min(other));
            let both = || a_labels.iter().chain(&b_labels).copied();
            both().for_each(|label| *uses.entry(label).or_default() -= 1);
            let kept = match left.is_empty() {
                true => output.to_vec(),
                false => distinct(both().filter(|label| uses[label] > 0)),
            };
            kept.iter().for_each(|&label| *uses.entry(label).or_default() += 1);
            left.push((self.contract(a, b, [a_labels, b_labels, kept.clone()])?, kept));
        }
        Ok(left[0].0)
    }

    pub(super) fn contract(&mut self, a: Value, b: Value, labels: Labels) -> Result<Value, Error> {
        let [in_a, in_b, kept] = &labels;
        let product = Contract::<f32>::new(self.layout(a)?, in_a, self.layout(b)?, in_b, kept)?;
        let shape = product.output_shape();
        self.kernel(Kernel::product(Product::Contract(Arc::new(labels))), &[a, b], &shape)
    }

    pub(super) fn pull_back_contraction(
        &mut self,
        factors: [Value; 2],
        labels: &Labels,
        position: usize,
        gradient: Value,
    ) -> Result<Value, Error> {
        let (own, others, output) = (&labels[position], &labels[1 - position], &labels[2]);
        let (shape, other) = (self.shape(factors[position])?.to_vec(), factors[1 - position]);
        // An axis that was broadcast is summed over, and one that nothing else has is broadcast.
        let is_shared = |&(label, &len): &(&usize, &usize)| {
            len != 1 && (others.contains(label) || output.contains(label))
        };
        let present = distinct(own.iter().zip(&shape).filter(is_shared).map(|(&label, _)| label));
        let mut part = match others.is_empty() && present == *output {
            true => self.multiply(gradient, other)?,
            false => self.contract(gradient, other, [output, others, &present].map(Vec::clone))?,
        };
        let lens: HashMap<_, _> = present.into_iter().zip(self.shape(part)?.to_vec()).collect();
        let first = |axis: usize| own.iter().position(|&label| label == own[axis]).unwrap_or(axis);
        let len = |axis: usize| {
            lens.get(&own[axis]).filter(|_| first(axis) == axis).map_or(1, |&len| len)
        };
        part = self.reshape(part, &(0..own.len()).map(len).collect::<Vec<_>>())?;
        part = self.broadcast(part, &shape)?;
        // Only the diagonal of a repeated label was read.
        for axis in (0..own.len()).filter(|&axis| first(axis) != axis) {
            let (side, mut mask) = (shape[axis], vec![1; own.len()]);
            (mask[first(axis)], mask[axis]) = (side, side);
            let identity = Tensor::from_fn(&mask, |i| f32::from(i % (side + 1) == 0))?;
            let identity = self.constant(identity);
            part = self.multiply(part, identity)?;
        }
        Ok(part)
    }
}

fn distinct(labels: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut seen = HashSet::new();
    labels.filter(|&label| seen.insert(label)).collect()
}
