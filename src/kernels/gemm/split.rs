//! A long sum into a small output, cut into parts that threads can share.
//!
//! The cuts depend on the product alone, and the parts are added in order, so the bits do not
//! depend on the threads. One thread follows the same steps.

use super::arena::{Arena, Purpose};
use super::axes::{Axes, Axis, B};
use super::crew::Crew;
use super::product::{Conjugate, Product, Source};
use super::routines::Routines;
use super::scratch::Scratch;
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
    let room = MAX_BYTES / product.element_bytes() / outputs;
    let worthwhile = (terms / MIN_TERMS).min(terms.saturating_mul(outputs) / MIN_PRODUCTS);
    // A power of two, which the usual numbers of threads share evenly.
    if room < MIN_ROOM { 1 } else { 1 << worthwhile.min(room).clamp(1, MAX_PARTS).ilog2() }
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
    Arena::with(Purpose::Stage, bytes(product, parts), |mut arena| {
        let one = [T::ONE, T::ZERO];
        let partials = arena.take_elements::<T>(bytes(product, parts) / size_of::<T>());
        // SAFETY: the caller's promise. The first writes all the partials, and the second reads them.
        let run =
            |product: &mut Product<T>| unsafe { super::run_unstaged(product, routines, crew) };
        steps(product, parts, partials, &one).iter_mut().try_for_each(run)
    })?
}

pub fn scratch<T: Real>(product: &Product<T>, parts: usize, routines: &Routines<T>) -> Scratch {
    let one = [T::ONE, T::ZERO];
    let [first, second] = steps(product, parts, std::ptr::dangling_mut(), &one)
        .map(|mut step| super::block_scratch(&mut step, routines));
    Scratch::of(Purpose::Stage, bytes(product, parts)).max(first).max(second)
}

fn bytes<T: Real>(product: &Product<T>, parts: usize) -> usize {
    parts * product.outputs() * product.element_bytes()
}

/// The product that sums each part, and the one that adds them up.
fn steps<T: Real>(
    product: &Product<T>,
    parts: usize,
    partials: *mut T,
    one: &[T; 2],
) -> [Product<T>; 2] {
    let mut first = Product {
        bias: None,
        alpha: *one,
        beta: [T::ZERO; 2],
        activation: Activation::Identity,
        parts,
        ..product.clone()
    };
    // Adding the parts is a product too: a row of ones, times a matrix with a part in each row.
    let mut second = Product {
        batch: Axes::new(),
        m: Axes::new(),
        n: first.redirect(partials, B),
        k: Axes::new(),
        a: one.as_ptr(),
        b: partials,
        complex: product.complex.map(|_| Conjugate::default()),
        source: Source::Strided,
        ..*product
    };
    let len = product.outputs() as isize * product.unit();
    second.k.push(Axis { len: parts, strides: [0, len, 0, 0] });
    if product.complex.is_some() && [product.alpha[1], product.beta[1]] == [T::ZERO; 2] {
        // Multiplying by a complex 1 would turn an infinity in one part into NaN in the other.
        second.complex = None;
        second.n.push_fastest(Axis { len: 2, strides: [0, 1, 1, 1] });
    }
    second.n.fuse();
    [first, second]
}
