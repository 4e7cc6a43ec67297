//! A long sum into a small output, cut into parts that threads can share.
//!
//! The cuts depend on the product alone, and the parts are added in order, so the bits do not
//! depend on the threads. One thread follows the same steps.

use super::axes::{Axes, Axis, BIAS, C};
use super::crew::Crew;
use super::product::{Conjugate, Product, Source};
use super::routines::Routines;
use super::scratch::Arena;
use crate::kernels::Activation;
use crate::tensor::{Error, Real};

/// Adding up a part costs about as much as thirty terms of it.
const MIN_TERMS: usize = 2048;
const MIN_PRODUCTS: usize = 1 << 18;
const MAX_PARTS: usize = 64;
const MAX_BYTES: usize = 1 << 20;
/// An output with room for fewer parts than this has enough tiles of its own.
const MIN_ROOM: usize = 8;

#[inline]
pub fn parts<T: Real>(product: &Product<T>) -> usize {
    let (outputs, terms) = (product.outputs(), product.k.len());
    if terms < 2 * MIN_TERMS {
        return 1;
    }
    let room = MAX_BYTES / (size_of::<T>() * product.unit() as usize) / outputs;
    let worthwhile = (terms / MIN_TERMS).min(terms.saturating_mul(outputs) / MIN_PRODUCTS);
    if room < MIN_ROOM { 1 } else { worthwhile.min(room).clamp(1, MAX_PARTS) }
}

/// # Safety
/// As for [`run`](super::run). The product must be oriented.
#[cold]
pub unsafe fn run<T: Real>(
    product: &Product<T>,
    parts: usize,
    routines: &Routines<T>,
    crew: &Crew<'_>,
) -> Result<(), Error> {
    let len = product.outputs() * product.unit() as usize;
    let one = [T::ONE, T::ZERO];
    Arena::with((parts * len * size_of::<T>()).next_multiple_of(64), |mut arena| {
        let partials = arena.take_elements::<T>(parts * len);
        let mut first = Product {
            c: partials,
            bias: None,
            alpha: one,
            beta: [T::ZERO; 2],
            activation: Activation::Identity,
            parts,
            ..product.clone()
        };
        // Adding the parts is a product too: a row of ones, times a matrix with a part in each row.
        let mut second = Product {
            batch: Axes::new(),
            m: Axes::new(),
            n: Axes::new(),
            k: Axes::new(),
            a: one.as_ptr(),
            b: partials,
            complex: product.complex.map(|_| Conjugate::default()),
            source: Source::Strided,
            ..*product
        };
        second.k.push(Axis { len: parts, strides: [0, len as isize, 0, 0] });
        if product.complex.is_some() && [product.alpha[1], product.beta[1]] == [T::ZERO; 2] {
            // Multiplying by a complex 1 would turn an infinity in one part into NaN in the other.
            second.complex = None;
            second.n.push(Axis { len: 2, strides: [0, 1, 1, 1] });
        }
        let mut dense = product.unit();
        for axes in [&mut first.n, &mut first.m, &mut first.batch] {
            for (len, strides) in axes.strides_mut() {
                second.n.push(Axis { len, strides: [0, dense, strides[C], strides[BIAS]] });
                strides[C] = dense;
                dense *= len as isize;
            }
        }
        second.n.fuse();
        // SAFETY: the caller's promise. The first writes all the partials, and the second reads them.
        unsafe {
            super::run_blocks(&mut first, routines, crew)?;
            super::run_blocks(&mut second, routines, crew)
        }
    })?
}
