//! Ops that change parameters.

use unsnag::Layout;

use crate::error::{bad_shape, misuse};
use crate::op::{Alias, Id, Kernel, Map, Op};
use crate::{Error, Graph, Parameter, Value};

/// How a gradient moves a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Optimiser {
    pub(crate) learning_rate: f32,
    /// Adam's β₁, β₂ and ε.
    pub(crate) adam: Option<[f32; 3]>,
    exposes_gradients: bool,
}

impl Optimiser {
    /// Plain gradient descent.
    pub fn sgd(learning_rate: f32) -> Self {
        Self { learning_rate, adam: None, exposes_gradients: false }
    }

    /// Adam, with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8. Its state stays with each parameter.
    pub fn adam(learning_rate: f32) -> Self {
        Self::adam_with(learning_rate, [0.9, 0.999], 1e-8)
    }

    /// Adam with other constants. Each β must be from 0 to below 1.
    pub fn adam_with(learning_rate: f32, [first, second]: [f32; 2], epsilon: f32) -> Self {
        Self { adam: Some([first, second, epsilon]), ..Self::sgd(learning_rate) }
    }

    /// Keeps all the gradients until the backward pass has ended, for
    /// [`Plan::run_with_gradients`](crate::Plan::run_with_gradients). That takes as much memory as
    /// the parameters.
    pub fn expose_gradients(self) -> Self {
        Self { exposes_gradients: true, ..self }
    }
}

/// A plan makes the updates that are among its outputs, and every op of it sees the parameters as
/// they were before.
impl Graph {
    /// A step of the optimiser on every parameter that the scalar `loss` depends on. The result is
    /// `loss`, and a plan that has it as an output also makes the step.
    pub fn minimise(&mut self, loss: Value, optimiser: Optimiser) -> Result<Value, Error> {
        let uses = self.uses(&[loss])?;
        let is_trained = |&id: &Id| uses[id] > 0 && matches!(self.nodes[id].op, Op::Parameter(_));
        let parameters: Vec<Value> =
            (0..uses.len()).filter(is_trained).map(|id| self.value(id)).collect();
        let mut inputs = vec![loss];
        for (gradient, &parameter) in
            self.gradients(loss, &parameters)?.into_iter().zip(&parameters)
        {
            inputs.push(self.descend(parameter, gradient, optimiser)?);
        }
        Ok(self.push(Op::Alias(Alias::After), &inputs, self.layout(loss)?.clone()))
    }

    /// A step of the optimiser on one parameter. The result has no elements.
    pub fn descend(
        &mut self,
        parameter: Value,
        gradient: Value,
        optimiser: Optimiser,
    ) -> Result<Value, Error> {
        let stored = self.target(parameter, gradient)?;
        let gradient = match optimiser.exposes_gradients {
            true => self.kernel(Kernel::Expose, &[gradient], stored.shape())?,
            false => gradient,
        };
        let Some([first, second, _]) = optimiser.adam else {
            return self.update(
                Kernel::map(Map::Accumulate(-optimiser.learning_rate)),
                &[gradient, parameter],
            );
        };
        if ![first, second].iter().all(|beta| (0.0..1.0).contains(beta)) {
            misuse!("Adam's betas must be from 0 to below 1, not {first} and {second}");
        }
        let gradient = self.contiguous(gradient, stored.shape())?;
        let [mean, square, steps] = stored.adam_state()?.map(|state| self.parameter(&state));
        self.update(Kernel::Adam(optimiser), &[gradient, mean, square, steps, parameter])
    }

    /// Adds `value` to a parameter, such as one that sums the gradients of a batch's parts. The
    /// result has no elements.
    pub fn accumulate(&mut self, parameter: Value, value: Value) -> Result<Value, Error> {
        self.target(parameter, value)?;
        self.update(Kernel::map(Map::Accumulate(1.0)), &[value, parameter])
    }

    /// Replaces a parameter's elements with `value`, which broadcasts. The result has no elements.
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
            bad_shape!(
                "parameter {:?} has shape {shape:?}, but its update has {given:?}",
                stored.name()
            );
        }
        Ok(stored.clone())
    }

    fn update(&mut self, kernel: Kernel, inputs: &[Value]) -> Result<Value, Error> {
        Ok(self.push(Op::Update(kernel), inputs, Layout::row_major(&[0])?))
    }
}
