//! Functions that a kernel applies to its output while that is still in cache.

/// A function of each element of a real output, applied after the bias.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`. NaN stays NaN.
    Relu,
}
