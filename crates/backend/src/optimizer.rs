//! The settings of a training step.

use crate::error::misuse;
use crate::parameter::State;
use crate::{Error, Value};

/// How a gradient moves a parameter. [`Graph::minimize`](crate::Graph::minimize) takes one.
///
/// ```
/// use unsnag_backend::{Graph, Optimizer};
///
/// assert_eq!(Optimizer::adam(1e-3), Optimizer::adam_with(1e-3, [0.9, 0.999], 1e-8));
/// let schedule = Graph::new().input("schedule", &[])?;
/// let optimizer = Optimizer::adamw(3e-4, 0.01).scale_rate_by(schedule).clip_norm(1.0);
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Optimizer {
    pub(crate) rule: Rule,
    pub(crate) schedule: Option<Value>,
    pub(crate) max_norm: Option<f32>,
    pub(crate) exposes_gradients: bool,
}

/// What the kernel of a step needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    pub method: Method,
    pub rate: f32,
    pub decay: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Plain,
    Momentum(f32),
    /// β₁, β₂ and ε.
    Adam([f32; 3]),
}

impl Method {
    pub fn state(self) -> Option<State> {
        match self {
            Self::Plain => None,
            Self::Momentum(_) => Some(State::Momentum),
            Self::Adam(_) => Some(State::Adam),
        }
    }
}

impl Optimizer {
    fn new(method: Method, rate: f32) -> Self {
        let rule = Rule { method, rate, decay: 0.0 };
        Self { rule, schedule: None, max_norm: None, exposes_gradients: false }
    }

    /// Plain gradient descent. For every optimizer, the rate must be finite.
    pub fn sgd(learning_rate: f32) -> Self {
        Self::new(Method::Plain, learning_rate)
    }

    /// Descent along `velocity = momentum · velocity + gradient`, as in PyTorch. The momentum must be from 0 to
    /// below 1. The velocity stays with each parameter.
    pub fn momentum(learning_rate: f32, momentum: f32) -> Self {
        Self::new(Method::Momentum(momentum), learning_rate)
    }

    /// Adam, with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8. Its state stays with each parameter.
    pub fn adam(learning_rate: f32) -> Self {
        Self::adam_with(learning_rate, [0.9, 0.999], 1e-8)
    }

    /// Adam with other constants. Each β must be from 0 to below 1, and ε finite and not negative.
    pub fn adam_with(learning_rate: f32, [first, second]: [f32; 2], epsilon: f32) -> Self {
        Self::new(Method::Adam([first, second, epsilon]), learning_rate)
    }

    /// Adam with a [weight decay](Self::weight_decay).
    pub fn adamw(learning_rate: f32, weight_decay: f32) -> Self {
        Self::adam(learning_rate).weight_decay(weight_decay)
    }

    /// Each step also multiplies the weights by `1 - rate · decay`. That is apart from the gradient, as in AdamW, and
    /// so never enters a velocity. The decay must be finite and not negative.
    pub fn weight_decay(self, decay: f32) -> Self {
        Self { rule: Rule { decay, ..self.rule }, ..self }
    }

    /// Multiplies the learning rate by a value of one element, such as an input, so that a schedule needs no new
    /// plan. With a rate of 1, that value is the rate. A run whose rate is not finite fails, and changes nothing.
    pub fn scale_rate_by(self, factor: Value) -> Self {
        Self { schedule: Some(factor), ..self }
    }

    /// First [clips](crate::Graph::clip_by_norm) the gradients of the step, taken together, to this norm.
    pub fn clip_norm(self, max_norm: f32) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Keeps all the gradients until the backward pass has ended, for
    /// [`Plan::run_with_gradients`](crate::Plan::run_with_gradients). That takes as much memory as
    /// the parameters. Any clipping comes before.
    pub fn expose_gradients(self) -> Self {
        Self { exposes_gradients: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let (Rule { method, rate, decay }, is_share) = (self.rule, |it| (0.0..1.0).contains(&it));
        let is_size = |it: f32| it.is_finite() && it >= 0.0;
        match method {
            _ if !rate.is_finite() => misuse!("the learning rate must be finite, not {rate}"),
            _ if !is_size(decay) => {
                misuse!("the weight decay must be finite and not negative, not {decay}")
            }
            Method::Momentum(beta) if !is_share(beta) => {
                misuse!("the momentum must be from 0 to below 1, not {beta}")
            }
            Method::Adam([first, second, _]) if !(is_share(first) && is_share(second)) => {
                misuse!("Adam's betas must be from 0 to below 1, not {first} and {second}")
            }
            Method::Adam([.., epsilon]) if !is_size(epsilon) => {
                misuse!("Adam's epsilon must be finite and not negative, not {epsilon}")
            }
            Method::Plain | Method::Momentum(_) | Method::Adam(_) => Ok(()),
        }
    }
}
