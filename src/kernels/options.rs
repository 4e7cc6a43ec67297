//! What every product can do to its factors and its output.

use super::Activation;
use super::gemm::{Affine, Conjugate, Product};
use crate::tensor::{Element, Error, Layout, View, refuse};

#[derive(Clone, Debug)]
pub struct Options<'a, T: Element> {
    pub alpha: T,
    pub beta: T,
    pub bias: Option<View<'a, T>>,
    /// Only with a bias.
    pub factors: Option<View<'a, T>>,
    pub activation: Activation,
    pub conjugate: Conjugate,
}

impl<T: Element> Options<'_, T> {
    #[inline]
    pub fn new() -> Self {
        let (activation, conjugate) = Default::default();
        Self { alpha: T::ONE, beta: T::ZERO, bias: None, factors: None, activation, conjugate }
    }

    /// Checks that they suit an output of this shape, and gives the bias's layout over it.
    #[inline]
    pub fn check(&self, shape: &[usize]) -> Result<Option<Layout>, Error> {
        if T::IS_COMPLEX && self.activation != Activation::Identity {
            refuse!(Unsupported, "{:?} is not defined for complex numbers", self.activation);
        }
        self.check_factors()?;
        let bias = self.bias.as_ref().map(|bias| bias.layout().broadcast(shape)).transpose();
        bias.map_err(|error| Error::Shape(format!("the bias does not fit the output: {error}")))
    }

    #[inline]
    pub fn check_factors(&self) -> Result<(), Error> {
        let Some((factors, bias)) = self.factors.as_ref().zip(self.bias.as_ref()) else {
            return Ok(());
        };
        if T::IS_COMPLEX {
            refuse!(Unsupported, "factors before the bias are not implemented for complex numbers");
        }
        let (factors, bias) = (factors.layout(), bias.layout());
        let is_alike = factors.shape() == bias.shape()
            && factors
                .axes()
                .zip(bias.strides())
                .all(|((len, own), &other)| len < 2 || own == other);
        if !is_alike {
            refuse!(Shape, "the factors have {factors:?}, but the bias has {bias:?}");
        }
        Ok(())
    }

    #[inline]
    pub fn affine(&self) -> Option<Affine<T>> {
        let bias = self.bias.as_ref()?.as_ptr();
        Some(Affine { bias, factors: self.factors.as_ref().map(View::as_ptr) })
    }

    /// The product must have all its axes.
    #[inline]
    pub fn apply(&self, product: &mut Product<T::RealPart>) {
        product.conjugate(self.conjugate);
        product.scale(self.alpha.parts(), self.beta.parts());
        product.finish_with(self.affine(), self.activation);
    }
}

/// The methods of a builder that has a field `options`.
macro_rules! option_setters {
    ($life:lifetime) => {
        /// Scales the product. With 0, neither factor is read.
        #[inline]
        pub fn alpha(mut self, alpha: T) -> Self {
            self.options.alpha = alpha;
            self
        }

        /// Adds this multiple of what the output held. With 0, the output is not read.
        #[inline]
        pub fn beta(mut self, beta: T) -> Self {
            self.options.beta = beta;
            self
        }

        /// Adds a tensor that broadcasts to the output, such as one value for each column.
        pub fn bias(mut self, bias: impl Into<View<$life, T>>) -> Self {
            self.options.bias = Some(bias.into());
            self
        }

        /// Multiplies each element by its factor and then adds its [`bias`](Self::bias), as a batch
        /// normalisation does. The two must be real, and have the same shape and strides.
        pub fn scale_and_bias(
            mut self,
            factors: impl Into<View<$life, T>>,
            bias: impl Into<View<$life, T>>,
        ) -> Self {
            self.options.factors = Some(factors.into());
            self.bias(bias)
        }

        /// Applies a function to each element, last of all.
        pub fn activation(mut self, activation: $crate::Activation) -> Self {
            self.options.activation = activation;
            self
        }

        /// Uses the complex conjugates of the first factor's elements.
        #[inline]
        pub fn conjugate_a(mut self) -> Self {
            self.options.conjugate.a = true;
            self
        }

        /// Uses the complex conjugates of the second factor's elements.
        #[inline]
        pub fn conjugate_b(mut self) -> Self {
            self.options.conjugate.b = true;
            self
        }
    };
}
pub(super) use option_setters;
