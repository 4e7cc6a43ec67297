//! Functions that a kernel applies to its output while that is still in cache.

use crate::tensor::Real;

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

impl Activation {
    /// Applies it to each value, with the bits that a kernel gives.
    ///
    /// ```
    /// let mut values = [-2.0, 3.0];
    /// unsnag::Activation::Relu.apply(&mut values);
    /// assert_eq!(values, [0.0, 3.0]);
    /// ```
    #[inline(always)]
    pub fn apply(self, values: &mut [f32]) {
        self.apply_to(values);
    }

    /// The one definition of each function, for every route and for the backend. The compiler turns
    /// it into vectors, so use only arithmetic, comparisons, `T::of` and `#[inline(always)]` helpers.
    #[inline(always)]
    pub(crate) fn apply_to<T: Real>(self, values: &mut [T]) {
        macro_rules! each {
            ($x:ident => $result:expr) => {
                for value in values {
                    let $x = *value;
                    *value = $result;
                }
            };
        }
        match self {
            Self::Identity => {}
            Self::Relu => each!(x => if x < T::ZERO { T::of(0.0) } else { x }),
        }
    }
}
