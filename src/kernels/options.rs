//! What every builder has: two factors, and what to do to them and to the output.

use super::activation::Activation;
use super::gemm::{self, Bias, Conjugate, Epilogue, Form, Operands, Product, Residual};
use super::operand::Operand;
use super::runtime::{Scratch, float_modes};
use crate::Executor;
use crate::tensor::{Element, Error, Layout, refuse};

#[derive(Clone, Debug)]
pub struct Options<'a, T: Element> {
    pub a: Operand<'a, T>,
    pub b: Operand<'a, T>,
    pub alpha: T,
    pub beta: T,
    pub bias: Option<Operand<'a, T>>,
    /// Only with a bias.
    pub factors: Option<Operand<'a, T>>,
    pub residual: Option<Operand<'a, T>>,
    pub activation: Activation,
    pub conjugate: Conjugate,
}

impl<'a, T: Element> Options<'a, T> {
    #[inline]
    pub fn new(a: Operand<'a, T>, b: Operand<'a, T>) -> Self {
        let (bias, factors, residual, activation, conjugate) = Default::default();
        Self { a, b, alpha: T::ONE, beta: T::ZERO, bias, factors, residual, activation, conjugate }
    }

    /// Checks that they suit an output of this shape, and gives the bias's layout over it.
    #[inline]
    pub fn check(&self, shape: &[usize]) -> Result<Option<Layout>, Error> {
        if T::IS_COMPLEX && self.activation != Activation::Identity {
            refuse!(Unsupported, "{:?} is not defined for complex numbers", self.activation);
        }
        self.check_factors()?;
        let bias = self.bias.as_ref().map(|bias| bias.layout.broadcast(shape)).transpose();
        bias.map_err(|error| Error::Shape(format!("the bias does not fit the output: {error}")))
    }

    #[inline]
    pub fn check_residual(&self, out: &Layout) -> Result<(), Error> {
        let Some(residual) = &self.residual else { return Ok(()) };
        if T::IS_COMPLEX || !residual.is_plain() {
            refuse!(Unsupported, "a residual must be real, and cannot be narrow");
        }
        if !lie_alike(&residual.layout, out) {
            refuse!(Shape, "the residual has {:?}, but the output has {out:?}", residual.layout);
        }
        Ok(())
    }

    #[inline]
    pub fn check_factors(&self) -> Result<(), Error> {
        if [&self.bias, &self.factors].into_iter().flatten().any(|it| !it.is_plain()) {
            refuse!(Unsupported, "a bias and its factors cannot be narrow; store them as f32");
        }
        let Some((factors, bias)) = self.factors.as_ref().zip(self.bias.as_ref()) else {
            return Ok(());
        };
        if T::IS_COMPLEX {
            refuse!(Unsupported, "factors before the bias are not implemented for complex numbers");
        }
        let (factors, bias) = (&factors.layout, &bias.layout);
        if !lie_alike(factors, bias) {
            refuse!(Shape, "the factors have {factors:?}, but the bias has {bias:?}");
        }
        Ok(())
    }

    /// Checks that the kernel has elements to run on, and not only layouts.
    #[inline]
    pub fn check_elements(&self) -> Result<(), Error> {
        let Self { a, b, bias, factors, residual, .. } = self;
        let mut others = [bias, factors, residual].into_iter().flatten();
        if a.is_layout() || b.is_layout() || others.any(Operand::is_layout) {
            refuse!(Unsupported, "a kernel cannot run on a layout alone; give it a view");
        }
        Ok(())
    }

    /// Computes a product of these operands into `c`. `UNSNAG_VERBOSE` prints it under `name`.
    ///
    /// # Safety
    /// The product must be new. Each of its axes must have the extent and strides of these operands
    /// and of `c`, or a stride of 0. `c` must be writable there, and apart from the rest.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        name: &str,
        product: &mut Product,
        c: *mut T,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        self.check_elements()?;
        // Even comparing α or β with 0 depends on the modes.
        float_modes::with_default(|| {
            let operands = self.operands(c).bind(product);
            gemm::announce(name, product);
            // SAFETY: the caller promises the axes and `c`, and the operands have elements.
            unsafe { gemm::run(product, &operands, executor) }
        })
    }

    pub fn scratch(&self, product: &mut Product) -> Scratch {
        float_modes::with_default(|| {
            self.operands(std::ptr::null_mut()).bind(product);
            gemm::scratch::<T::RealPart>(product)
        })
    }

    #[inline(always)]
    pub fn operands(&self, c: *mut T) -> Operands<T::RealPart> {
        let factors = self.factors.as_ref().map(Operand::first_real);
        let bias = self.bias.as_ref().map(|bias| Bias { addends: bias.first_real(), factors });
        let (alpha, beta, activation) = (self.alpha.parts(), self.beta.parts(), self.activation);
        let residual = self.residual.as_ref();
        let residual = residual.map(|it| Residual { first: it.first_real(), origin: c.addr() });
        let epilogue = Epilogue { alpha, beta, bias, residual, activation };
        let (a, b) = (self.a.first_real(), self.b.first_real());
        // SAFETY: only the lifetime changes, and operands are used only while `self` is borrowed.
        let forms = unsafe {
            std::mem::transmute::<[Form<'a>; 2], [Form<'static>; 2]>([self.a.form, self.b.form])
        };
        Operands { a, b, c: c.cast(), forms, conjugate: self.conjugate, epilogue }
    }
}

/// Whether they have one shape, and the same strides where those matter.
fn lie_alike(one: &Layout, other: &Layout) -> bool {
    let agrees = |((len, own), &other): ((usize, isize), _)| len < 2 || own == other;
    one.shape() == other.shape() && one.axes().zip(other.strides()).all(agrees)
}

/// The methods of a builder that has a field `options`.
macro_rules! option_setters {
    ($life:lifetime, real) => {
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

        /// Adds a tensor that broadcasts to the output, such as one value for each column. To a
        /// convolution, a bias with one axis has a value for each output channel.
        pub fn bias(mut self, bias: impl Into<$crate::Operand<$life, T>>) -> Self {
            self.options.bias = Some(bias.into());
            self
        }

        /// Multiplies each element by its factor and then adds its [`bias`](Self::bias), as a batch
        /// normalisation does. The two must be real, and have the same shape and strides.
        pub fn scale_and_bias(
            mut self,
            factors: impl Into<$crate::Operand<$life, T>>,
            bias: impl Into<$crate::Operand<$life, T>>,
        ) -> Self {
            self.options.factors = Some(factors.into());
            self.bias(bias)
        }

        /// Applies a function to each element, last of all.
        pub fn activation(mut self, activation: $crate::Activation) -> Self {
            self.options.activation = activation;
            self
        }
    };
    ($life:lifetime) => {
        $crate::kernels::options::option_setters!($life, real);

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
