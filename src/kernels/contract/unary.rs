//! Contractions of one operand: copies, diagonals and sums.

use super::pairing::Pairing;
use crate::executor::Executor;
use crate::kernels::Isa;
use crate::kernels::gemm::{self, Axis, Product};
use crate::tensor::{Element, Error, Layout, View, ViewMut};

/// Copies `from`, broadcast to the shape of `to`, with every bit kept. Any strides will do, so a
/// [permuted](View::permute) view gives a transposition.
///
/// # Errors
/// If the shapes do not fit, or the executor cancels.
///
/// ```
/// use unsnag::{Serial, Tensor};
///
/// let channels_first = Tensor::from_fn(&[3, 2, 2], |i| i as f32)?;
/// let mut channels_last = Tensor::zeros(&[2, 2, 3])?;
/// unsnag::copy_into(&Serial, channels_first.view().permute(&[1, 2, 0])?, &mut channels_last)?;
/// assert_eq!(channels_last.as_slice()[..4], [0.0, 4.0, 8.0, 1.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
pub fn copy_into<'a, 'o, T: Element>(
    executor: &(impl Executor + ?Sized),
    from: impl Into<View<'a, T>>,
    to: impl Into<ViewMut<'o, T>>,
) -> Result<(), Error> {
    copy_on(Isa::current(), &executor, &from.into(), &mut to.into())
}

pub fn copy_on<T: Element>(
    isa: Isa,
    executor: &dyn Executor,
    from: &View<'_, T>,
    to: &mut ViewMut<'_, T>,
) -> Result<(), Error> {
    let mut product = Product::new(from.as_ptr(), std::ptr::null(), to.as_mut_ptr());
    let source = from.layout().broadcast(to.shape())?;
    for ((len, from), &to) in source.axes().zip(to.layout().strides()) {
        product.keep(Axis { len, strides: [from, 0, to, 0] });
    }
    // SAFETY: the axes are those of the views, and the borrow of the output keeps it apart.
    unsafe { gemm::copy(&mut product, isa, executor) }
}

pub fn pairing(a: (&Layout, &[u32]), output: &[u32]) -> Result<Pairing, Error> {
    Pairing::new([a, (&Layout::row_major(&[])?, &[])], output)
}

/// A sum is a product with ones.
pub fn sum<T: Element>(
    pairing: &Pairing,
    a: *const T,
    one: &T::RealPart,
    out: (*mut T, &Layout),
) -> Product<T::RealPart> {
    let mut product = pairing.product([a, std::ptr::from_ref(one).cast()], out, None);
    product.make_b_real();
    product.scale(T::ONE.parts(), T::ZERO.parts());
    product
}

/// Sums over the labels that the output lacks, and copies if there are none.
pub fn reduce<T: Element>(
    executor: &dyn Executor,
    (a, labels): (&View<'_, T>, &[u32]),
    (out, output): (&mut ViewMut<'_, T>, &[u32]),
) -> Result<(), Error> {
    let (pairing, one) = (pairing((a.layout(), labels), output)?, T::RealPart::ONE);
    pairing.check_output(out.shape())?;
    let mut product = sum(&pairing, a.as_ptr(), &one, (out.as_mut_ptr(), out.layout()));
    // SAFETY: each axis has the extent and strides of the views, and every stride of `one` is 0.
    unsafe {
        match pairing.sums_nothing() {
            true => gemm::copy(&mut product, Isa::current(), executor),
            false => gemm::run(&mut product, Isa::current(), executor),
        }
    }
}
