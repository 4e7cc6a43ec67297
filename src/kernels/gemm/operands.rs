//! Where a product's operands are, and the numbers that go with them.

use super::form::Form;
use super::product::{Product, Scales};
use super::ukernel::{Conjugate, Epilogue};
use crate::kernels::axes::{A, Axes, Axis, B, BIAS, C, Offsets};
use crate::kernels::simd::CACHE_LINE;
use crate::tensor::Real;

/// They are valid for a [`Product`] of their type if it was [bound](Self::bind) to them, and at the
/// offsets that it gives, A, B and the bias are readable, and C is writable, distinct, and apart from
/// the others. C must be initialised unless β is 0. Choosing a route changes the product, so they are
/// valid only for one that has had none yet.
#[derive(Clone, Copy)]
pub struct Operands<T> {
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    /// Of A and B. What they borrow lives as long as the elements do, and no longer.
    pub forms: [Form<'static>; 2],
    pub conjugate: Conjugate,
    pub epilogue: Epilogue<T>,
}

// SAFETY: threads only read through them, but for the parts of C that each has claimed.
unsafe impl<T: Send + Sync> Sync for Operands<T> {}

impl<T: Real> Operands<T> {
    /// Tells a product that has all its axes what its route depends on. As in BLAS, α = 0 reads
    /// neither factor.
    #[inline(always)]
    pub fn bind(mut self, product: &mut Product) -> Self {
        (product.reads_c, product.finishes) = (self.epilogue.reads_c(), self.epilogue.finishes());
        product.has_residual = self.epilogue.residual.is_some();
        product.line_offsets = Some([self.a.addr() % CACHE_LINE, self.b.addr() % CACHE_LINE]);
        if self.epilogue.alpha == [T::ZERO; 2] || product.k.len() == 0 {
            self.forms = [Form::Plain; 2];
            product.k = Axes::new();
            product.k.push(Axis { len: 0, strides: [product.unit, 0, 0, 0] });
            // An empty factor's strides were never checked against any memory.
            for axes in [&mut product.batch, &mut product.m, &mut product.n] {
                axes.strides_mut().for_each(|(_, strides)| strides[A..=B].fill(0));
            }
            product.packed_b = None;
            // The empty sum is then -0, the one number that leaves the sign of any zero alone.
            self.epilogue.alpha = [if product.reads_c { -T::ONE } else { T::ONE }, T::ZERO];
        }
        product.is_narrow = self.forms.map(|form| form.widening().is_some());
        product.code = self.forms[B].coded().map(|coded| coded.code());
        product.is_gram = self.a == self.b
            && self.conjugate.a == self.conjugate.b
            && product.is_plain()
            && product.has_twin_factors();
        product.scales = match self.epilogue {
            Epilogue { alpha, beta, .. } if [alpha[1], beta[1]] != [T::ZERO; 2] => Scales::Complex,
            epilogue if epilogue.scales() => Scales::Real,
            _ => Scales::None,
        };
        self
    }

    #[inline(always)]
    pub fn offset(mut self, offsets: Offsets) -> Self {
        self.a = self.a.wrapping_byte_offset(offsets[A].wrapping_mul(self.forms[A].step::<T>()));
        self.b = self.b.wrapping_byte_offset(offsets[B].wrapping_mul(self.forms[B].step::<T>()));
        self.c = self.c.wrapping_offset(offsets[C]);
        self.epilogue.bias = self.epilogue.bias.map(|bias| bias.offset(offsets[BIAS]));
        self
    }

    /// Those of the user's call, as a product that derives from it has them.
    #[inline]
    pub(super) fn seen_by(self, product: &Product) -> Self {
        if product.is_transposed { self.transposed() } else { self }.offset(product.origin)
    }

    #[inline]
    pub(super) fn transposed(self) -> Self {
        let Self { a, b, forms, conjugate, .. } = self;
        let conjugate = Conjugate { a: conjugate.b, b: conjugate.a };
        Self { a: b, b: a, forms: [forms[B], forms[A]], conjugate, ..self }
    }

    /// What a kernel is told of a complex product.
    #[inline]
    pub(super) fn complex(&self, product: &Product) -> Option<Conjugate> {
        product.is_complex().then_some(self.conjugate)
    }
}
