//! The short forms: a kernel, on the current pool, into a new tensor.

use crate::CurrentPool;
use crate::einsum::Einsum;
use crate::kernels::{Contract, Conv, Matmul, Padding};
use crate::tensor::{Element, Error, Tensor, View};

/// The matrix product, batched and broadcast as by [`Matmul`].
///
/// # Errors
/// If the shapes do not fit, the result cannot be allocated, or the work is cancelled.
///
/// ```
/// use unsnag::View;
///
/// let a = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
/// let gram = unsnag::matmul(&a, a.t())?;
/// assert_eq!(gram.as_slice(), [14.0, 32.0, 32.0, 77.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
pub fn matmul<'a, T: Element>(
    a: impl Into<View<'a, T>>,
    b: impl Into<View<'a, T>>,
) -> Result<Tensor<T>, Error> {
    let product = Matmul::new(a, b);
    let mut out = Tensor::zeros(&product.output_shape()?)?;
    product.run(&CurrentPool, &mut out)?;
    Ok(out)
}

/// Sums over pairs of an axis of `a` and an axis of `b`, as by [`Contract::over`].
///
/// # Errors
/// If the pairs do not fit the shapes, the result cannot be allocated, or the work is cancelled.
///
/// ```
/// use unsnag::Tensor;
///
/// let (a, b) = (Tensor::<f64>::zeros(&[3, 4, 5])?, Tensor::zeros(&[5, 6, 3])?);
/// assert_eq!(unsnag::contract(&a, &b, &[(0, 2), (2, 0)])?.shape(), [4, 6]);
/// # Ok::<(), unsnag::Error>(())
/// ```
pub fn contract<'a, T: Element>(
    a: impl Into<View<'a, T>>,
    b: impl Into<View<'a, T>>,
    pairs: &[(usize, usize)],
) -> Result<Tensor<T>, Error> {
    let contraction = Contract::over(a, b, pairs)?;
    let mut out = Tensor::zeros(&contraction.output_shape())?;
    contraction.run(&CurrentPool, &mut out)?;
    Ok(out)
}

/// NumPy's `einsum`, in an order that it searches for. To run one many times, keep an [`Einsum`].
///
/// # Errors
/// If the spec is wrong or does not fit the shapes, memory cannot be had, or the work is cancelled.
///
/// ```
/// use unsnag::View;
///
/// let a = View::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let trace_of_square = unsnag::einsum("ij,ji", &[a.clone(), a])?;
/// assert_eq!(trace_of_square.as_slice(), [29.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
pub fn einsum<T: Element>(spec: &str, operands: &[View<'_, T>]) -> Result<Tensor<T>, Error> {
    let plan = Einsum::plan(spec, operands)?;
    let mut out = Tensor::zeros(plan.output_shape())?;
    plan.run(&CurrentPool, operands, &mut out)?;
    Ok(out)
}

/// The convolution of stride 1, as by [`Conv`].
///
/// # Errors
/// If the shapes do not fit, the result cannot be allocated, or the work is cancelled.
///
/// ```
/// use unsnag::{Padding, Tensor};
///
/// let (images, filter) = (Tensor::<f32>::zeros(&[8, 3, 32, 32])?, Tensor::zeros(&[16, 3, 5, 5])?);
/// assert_eq!(unsnag::conv(&images, &filter, Padding::SameUpper)?.shape(), [8, 16, 32, 32]);
/// # Ok::<(), unsnag::Error>(())
/// ```
pub fn conv<'a, T: Element>(
    input: impl Into<View<'a, T>>,
    filter: impl Into<View<'a, T>>,
    padding: Padding<'_>,
) -> Result<Tensor<T>, Error> {
    let conv = Conv::new(input, filter).padding(padding);
    let mut out = Tensor::zeros(&conv.output_shape()?)?;
    conv.run(&CurrentPool, &mut out)?;
    Ok(out)
}
