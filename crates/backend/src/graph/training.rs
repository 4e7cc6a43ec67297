//! Ops that change parameters.

use unsnag::Layout;

use crate::error::{bad_shape, misuse};
use crate::op::{Alias, Id, Kernel, Map, Op};
use crate::{Error, Graph, Optimizer, Parameter, Value};

/// A plan makes the updates that are among its outputs, and every op of it sees the parameters as
/// they were before.
impl Graph {
    /// A step of the optimizer on every parameter that the scalar `loss` depends on. The result is
    /// `loss`, and a plan that has it as an output also makes the step.
    ///
    /// # Errors
    /// As for [`gradients`](Self::gradients) and [`descend`](Self::descend).
    pub fn minimize(&mut self, loss: Value, optimizer: Optimizer) -> Result<Value, Error> {
        optimizer.check()?;
        let uses = self.uses(&[loss])?;
        let is_trained = |&id: &Id| uses[id] > 0 && matches!(self.nodes[id].op, Op::Parameter(_));
        let parameters =
            Vec::from_iter((0..uses.len()).filter(is_trained).map(|id| self.value(id)));
        let (gradients, mut inputs) = (self.gradients(loss, &parameters)?, vec![loss]);
        for (parameter, gradient) in parameters.into_iter().zip(gradients) {
            inputs.push(self.descend(parameter, gradient, optimizer)?);
        }
        self.push(Op::Alias(Alias::After), &inputs, self.layout(loss)?.clone())
    }

    /// A step of the optimizer on one parameter. The result has no elements.
    ///
    /// # Errors
    /// If `parameter` is none, a setting of the optimizer is out of range, or there is no memory for Adam's state.
    pub fn descend(
        &mut self,
        parameter: Value,
        gradient: Value,
        optimizer: Optimizer,
    ) -> Result<Value, Error> {
        optimizer.check()?;
        let stored = self.target(parameter, gradient)?;
        let gradient = match optimizer.exposes_gradients {
            true => self.kernel(Kernel::Expose, &[gradient], stored.shape())?,
            false => gradient,
        };
        if optimizer.adam.is_none() {
            let descent = Kernel::map(Map::Accumulate(-optimizer.learning_rate));
            return self.update(descent, &[gradient, parameter]);
        }
        let gradient = self.contiguous(gradient, stored.shape())?;
        let [mean, square, steps] = stored.adam_state()?.map(|state| self.parameter(&state));
        self.update(Kernel::Adam(optimizer), &[gradient, mean, square, steps, parameter])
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
