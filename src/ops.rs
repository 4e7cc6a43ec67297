//! The short forms: a kernel, on the current pool, into a new tensor.

use crate::kernels::Matmul;
use crate::pool::CurrentPool;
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
