//! The settings of a training step.

use crate::Error;
use crate::error::misuse;

/// How a gradient moves a parameter. [`Graph::minimize`](crate::Graph::minimize) takes one.
///
/// ```
/// use unsnag_backend::Optimizer;
///
/// assert_eq!(Optimizer::adam(1e-3), Optimizer::adam_with(1e-3, [0.9, 0.999], 1e-8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Optimizer {
    pub(crate) learning_rate: f32,
    /// Adam's β₁, β₂ and ε.
    pub(crate) adam: Option<[f32; 3]>,
    pub(crate) exposes_gradients: bool,
}

impl Optimizer {
    /// Plain gradient descent. Here and for Adam, the rate must be finite.
    pub fn sgd(learning_rate: f32) -> Self {
        Self { learning_rate, adam: None, exposes_gradients: false }
    }

    /// Adam, with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8. Its state stays with each parameter.
    pub fn adam(learning_rate: f32) -> Self {
        Self::adam_with(learning_rate, [0.9, 0.999], 1e-8)
    }

    /// Adam with other constants. Each β must be from 0 to below 1, and ε finite and not negative.
    pub fn adam_with(learning_rate: f32, [first, second]: [f32; 2], epsilon: f32) -> Self {
        Self { adam: Some([first, second, epsilon]), ..Self::sgd(learning_rate) }
    }

    /// Keeps all the gradients until the backward pass has ended, for
    /// [`Plan::run_with_gradients`](crate::Plan::run_with_gradients). That takes as much memory as
    /// the parameters.
    pub fn expose_gradients(self) -> Self {
        Self { exposes_gradients: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.learning_rate.is_finite() {
            misuse!("the learning rate must be finite, not {}", self.learning_rate);
        }
        let Some([first, second, epsilon]) = self.adam else { return Ok(()) };
        if ![first, second].iter().all(|beta| (0.0..1.0).contains(beta)) {
            misuse!("Adam's betas must be from 0 to below 1, not {first} and {second}");
        }
        if !(epsilon.is_finite() && epsilon >= 0.0) {
            misuse!("Adam's epsilon must be finite and not negative, not {epsilon}");
        }
        Ok(())
    }
}
