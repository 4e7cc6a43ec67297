//! A sum over several axes, of which A and B would each like a different one to be the fastest.
//! The terms are taken in squares that hold whole cache lines of both.

use super::axes::{A, Axes, Axis, B};
use super::plan::SMALL_BYTES;
use super::product::Product;
use crate::kernels::Activation;
use crate::tensor::Real;

/// The side of a square. An axis up to half as long again stays whole.
const SIDE_BYTES: usize = 256;

/// Where B's fastest axis of terms is, if it is not the first, which is A's.
#[inline]
fn crossing<T: Real>(product: &Product<T>) -> Option<usize> {
    let Product { n, k, .. } = product;
    k.iter().nth(1)?;
    let stride = |(_, axis): &(usize, &Axis)| axis.strides[B].unsigned_abs().wrapping_sub(1);
    let (index, _) = k.iter().enumerate().min_by_key(stride)?;
    let b_bytes = k.len().saturating_mul(n.len()).saturating_mul(product.element_bytes());
    let is_contiguous = k.iter().next()?.strides[A] == product.unit();
    (index > 0 && is_contiguous && b_bytes > SMALL_BYTES).then_some(index)
}

/// Calls `run` with products that add up to this one, in order. The product must be oriented.
#[inline]
pub fn for_each_piece<T: Real, E>(
    product: &mut Product<T>,
    run: &mut impl FnMut(&mut Product<T>) -> Result<(), E>,
) -> Result<(), E> {
    match crossing(product) {
        None => run(product),
        Some(index) => in_squares(product, index, run),
    }
}

#[cold]
fn in_squares<T: Real, E>(
    product: &mut Product<T>,
    index: usize,
    run: &mut impl FnMut(&mut Product<T>) -> Result<(), E>,
) -> Result<(), E> {
    let mut axes: smallvec::SmallVec<[Axis; 8]> = product.k.iter().copied().collect();
    let mut square = Axes::new();
    for index in [0, index] {
        let side = SIDE_BYTES / product.element_bytes();
        let Axis { len, strides } = axes[index];
        let side = if len <= side + side / 2 { len } else { side };
        let whole = len - len % side;
        if whole < len {
            // What does not fill a square is a product of its own, which comes first.
            axes[index].len = len - whole;
            let mut edge = Product {
                k: square.iter().chain(&axes).copied().collect(),
                a: product.a.wrapping_offset(strides[A].wrapping_mul(whole as isize)),
                b: product.b.wrapping_offset(strides[B].wrapping_mul(whole as isize)),
                bias: None,
                activation: Activation::Identity,
                ..product.clone()
            };
            edge.k.arrange(A);
            for_each_piece(&mut edge, run)?;
            product.beta = [T::ONE, T::ZERO];
        }
        square.push(Axis { len: side, strides });
        axes[index] =
            Axis { len: whole / side, strides: strides.map(|it| it.wrapping_mul(side as isize)) };
    }
    product.k = square.iter().chain(&axes).copied().collect();
    run(product)
}
