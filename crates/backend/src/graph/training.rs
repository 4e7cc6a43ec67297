//! Ops that change parameters.

use unsnag::Layout;

use crate::error::{bad_shape, misuse};
use crate::op::{Alias, Id, Kernel, Map, Op};
use crate::optimizer::Method;
use crate::{Error, Graph, Operator, Optimizer, Parameter, Value};

/// A plan makes the updates that are among its outputs, and every op of it sees the parameters as
/// they were before.
impl Graph {
    /// A step of the optimizer on every parameter that the gradient of the scalar `loss` can reach. The result is
    /// `loss`, and a plan that has it as an output also makes the step.
    ///
    /// # Errors
    /// As for [`gradients`](Self::gradients) and [`descend`](Self::descend).
    pub fn minimize(&mut self, loss: Value, optimizer: Optimizer) -> Result<Value, Error> {
        optimizer.check()?;
        self.layout(loss)?;
        let mut is_reached = vec![false; self.nodes.len()];
        is_reached[loss.id] = true;
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if is_reached[id] && node.passes_gradient() {
                node.inputs.iter().for_each(|&input| is_reached[input] = true);
            }
        }
        let is_trained = |&id: &Id| is_reached[id] && matches!(self.nodes[id].op, Op::Parameter(_));
        let parameters =
            Vec::from_iter((0..is_reached.len()).filter(is_trained).map(|id| self.value(id)));
        let gradients = self.gradients(loss, &parameters)?;
        let steps = self.descend_all(&parameters, &gradients, optimizer)?;
        self.push(
            Op::Alias(Alias::After),
            &[vec![loss], steps].concat(),
            self.layout(loss)?.clone(),
        )
    }

    /// A step of the optimizer on one parameter. The result has no elements.
    ///
    /// # Errors
    /// If `parameter` is none, a setting of the optimizer is out of range, or there is no memory for its state.
    pub fn descend(
        &mut self,
        parameter: Value,
        gradient: Value,
        optimizer: Optimizer,
    ) -> Result<Value, Error> {
        Ok(self.descend_all(&[parameter], &[gradient], optimizer)?[0])
    }

    /// The same for several, whose gradients are [clipped](Optimizer::clip_norm) together. It gives a result for each.
    ///
    /// # Errors
    /// As for [`descend`](Self::descend), and if there are not as many gradients as parameters.
    pub fn descend_all(
        &mut self,
        parameters: &[Value],
        gradients: &[Value],
        optimizer: Optimizer,
    ) -> Result<Vec<Value>, Error> {
        optimizer.check()?;
        let Optimizer { rule, schedule, max_norm, exposes_gradients } = optimizer;
        if parameters.len() != gradients.len() {
            misuse!("there are {} parameters, but {} gradients", parameters.len(), gradients.len());
        }
        let mut rate = self.filled(rule.rate, &[])?;
        if let Some(factor) = schedule {
            if self.layout(factor)?.len() != 1 {
                bad_shape!(
                    "a learning rate must have one element, but has shape {:?}",
                    self.shape(factor)?
                );
            }
            let scaled = self.multiply(rate, factor)?;
            rate = self.kernel(Kernel::CheckFinite("the learning rate"), &[scaled], &[])?;
        }
        let (mut factor, mut gradients) = (self.filled(1.0, &[])?, gradients.to_vec());
        match max_norm {
            Some(most) if exposes_gradients => gradients = self.clip_by_norm(&gradients, most)?,
            // The step applies it, so that no clipped copy is stored.
            Some(most) => factor = self.clipping(&gradients, most)?,
            None => {}
        }
        let pair = [self.reshape(rate, &[1])?, self.reshape(factor, &[1])?];
        let pair = self.concat(&pair, 0)?;
        let step = |(&parameter, mut gradient)| {
            let stored = self.target(parameter, gradient)?;
            if exposes_gradients {
                gradient = self.kernel(Kernel::Expose, &[gradient], stored.shape())?;
            }
            // This map can be fused into the product that makes the gradient.
            if (rule.method, rule.decay, schedule, max_norm) == (Method::Plain, 0.0, None, None) {
                return self
                    .update(Kernel::map(Map::Accumulate(-rule.rate)), &[gradient, parameter]);
            }
            let mut inputs = vec![self.contiguous(gradient, stored.shape())?, pair];
            let state = rule.method.state().map_or(Ok(&[][..]), |state| stored.state(state))?;
            inputs.extend(state.iter().map(|part| self.parameter(part)).chain([parameter]));
            self.update(Kernel::Descend(rule), &inputs)
        };
        parameters.iter().zip(gradients).map(step).collect()
    }

    /// The square root of the sum of the squares of all their elements.
    pub fn norm(&mut self, values: &[Value]) -> Result<Value, Error> {
        let mut squares = vec![self.filled(0.0, &[1])?];
        for &value in values {
            let (square, rank) = (self.multiply(value, value)?, self.shape(value)?.len());
            let total = self.sum(square, &Vec::from_iter(0..rank))?;
            squares.push(self.reshape(total, &[1])?);
        }
        let total = self.concat(&squares, 0).and_then(|all| self.sum(all, &[0]))?;
        self.sqrt(total)
    }

    /// The values, all scaled alike if their [`norm`](Self::norm) is above `max_norm`, so that it becomes that.
    /// `max_norm` must be positive and finite. A run fails if their norm is not finite, before any parameter changes.
    pub fn clip_by_norm(&mut self, values: &[Value], max_norm: f32) -> Result<Vec<Value>, Error> {
        let factor = self.clipping(values, max_norm)?;
        values.iter().map(|&value| self.multiply(value, factor)).collect()
    }

    /// The factor that clips them.
    fn clipping(&mut self, values: &[Value], max_norm: f32) -> Result<Value, Error> {
        if !(max_norm.is_finite() && max_norm > 0.0) {
            misuse!("the norm to clip to must be positive and finite, not {max_norm}");
        }
        let (norm, most) = (self.norm(values)?, self.filled(max_norm, &[])?);
        let norm = self.kernel(Kernel::CheckFinite("a norm that is clipped"), &[norm], &[])?;
        let larger = self.combine(Operator::Max, norm, most)?;
        self.divide(most, larger)
    }

    /// Adds `value` to a parameter, such as one that sums the gradients of a batch's parts. The
    /// result has no elements.
    ///
    /// # Errors
    /// If `parameter` is none.
    pub fn accumulate(&mut self, parameter: Value, value: Value) -> Result<Value, Error> {
        self.target(parameter, value)?;
        self.update(Kernel::map(Map::Accumulate(1.0)), &[value, parameter])
    }

    /// Replaces a parameter's elements with `value`, which broadcasts. The result has no elements.
    ///
    /// # Errors
    /// If `parameter` is none.
    pub fn assign(&mut self, parameter: Value, value: Value) -> Result<Value, Error> {
        let shape = self.shape(parameter)?.to_vec();
        let value = self.broadcast(value, &shape)?;
        self.target(parameter, value)?;
        self.update(Kernel::map(Map::Copy), &[value, parameter])
    }

    fn target(&self, parameter: Value, value: Value) -> Result<Parameter, Error> {
        let (shape, given) = (self.shape(parameter)?, self.shape(value)?);
        let Op::Parameter(stored) = &self.nodes[parameter.id].op else {
            misuse!("only a parameter can be updated")
        };
        if shape != given {
            let name = stored.name();
            bad_shape!("parameter {name:?} has shape {shape:?}, but its update has {given:?}");
        }
        Ok(stored.clone())
    }

    fn update(&mut self, kernel: Kernel, inputs: &[Value]) -> Result<Value, Error> {
        self.push(Op::Update(kernel), inputs, Layout::row_major(&[0])?)
    }
}
