//! An einsum as one contraction after another, so that the memory plan holds its intermediates.

use std::collections::HashMap;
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
        let layouts =
            operands.iter().map(|&operand| self.layout(operand)).collect::<Result<Vec<_>, _>>()?;
        let plan = Einsum::<f32>::plan(spec, &layouts)?;
        let output = &plan.output_labels();
        let mut left: Vec<(Value, Vec<usize>)> =
            operands.iter().copied().zip(plan.operand_labels()).collect();
        let mut pairs = plan.order().to_vec();
        if pairs.is_empty() {
            left.push((self.filled(1.0, &[])?, Vec::new()));
            pairs.push((0, 1));
        }
        let mut holders = HashMap::<usize, usize>::new();
        for label in left.iter().flat_map(|(_, labels)| labels).chain(output) {
            *holders.entry(*label).or_default() += 1;
        }
        for (one, other) in pairs {
            let ((b, b_labels), (a, a_labels)) =
                (left.remove(one.max(other)), left.remove(one.min(other)));
            let both = || a_labels.iter().chain(&b_labels).copied();
            both().for_each(|label| *holders.entry(label).or_default() -= 1);
            let kept = if left.is_empty() {
                output.to_vec()
            } else {
                distinct(both().filter(|label| holders[label] > 0))
            };
            kept.iter().for_each(|&label| *holders.entry(label).or_default() += 1);
            left.push((self.contract([a, b], [a_labels, b_labels, kept.clone()])?, kept));
        }
        Ok(left[0].0)
    }

    pub(super) fn contract(
        &mut self,
        factors @ [a, b]: [Value; 2],
        labels: Labels,
    ) -> Result<Value, Error> {
        let shape = Contract::new(
            self.stand_in(a)?,
            &labels[0],
            self.stand_in(b)?,
            &labels[1],
            &labels[2],
        )?
        .output_shape();
        self.kernel(Kernel::product(Product::Contract(Arc::new(labels))), &factors, &shape)
    }

    pub(super) fn pull_back_contraction(
        &mut self,
        factors: [Value; 2],
        labels: &Labels,
        position: usize,
        gradient: Value,
    ) -> Result<Value, Error> {
        let (own, others, shape) =
            (&labels[position], &labels[1 - position], self.shape(factors[position])?.to_vec());
        // An axis that was broadcast is summed over, and one that nothing else has is broadcast.
        let is_shared = |&(label, &len): &(&usize, &usize)| {
            len != 1 && (others.contains(label) || labels[2].contains(label))
        };
        let mut present =
            distinct(own.iter().zip(&shape).filter(is_shared).map(|(&label, _)| label));
        let mut part = match others.is_empty() && present == labels[2] {
            true => self.multiply(gradient, factors[1 - position])?,
            false => self.contract(
                [gradient, factors[1 - position]],
                [labels[2].clone(), others.clone(), present.clone()],
            )?,
        };
        let lens: HashMap<_, _> = present.drain(..).zip(self.shape(part)?.to_vec()).collect();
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
            let identity =
                self.constant(Tensor::from_fn(&mask, |i| f32::from(i % (side + 1) == 0))?);
            part = self.multiply(part, identity)?;
        }
        Ok(part)
    }
}

fn distinct(labels: impl Iterator<Item = usize>) -> Vec<usize> {
    labels.fold(Vec::new(), |mut seen, label| {
        seen.extend((!seen.contains(&label)).then_some(label));
        seen
    })
}
