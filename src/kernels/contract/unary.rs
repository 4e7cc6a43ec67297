//! Contractions of one operand: copies, diagonals and sums. A sum is a product with ones.

use super::pairing::Pairing;
use crate::Executor;
use crate::kernels::copy;
use crate::kernels::gemm::{self, Operands, Product};
use crate::kernels::runtime::Scratch;
use crate::tensor::{Element, Error, Layout, View, ViewMut};

type Labelled<'a> = (&'a Layout, &'a [u32]);

/// Sums over the labels that the output lacks, and copies if there are none.
pub fn reduce<T: Element>(
    executor: &dyn Executor,
    (a, labels): (&View<'_, T>, &[u32]),
    (out, output): (&mut ViewMut<'_, T>, &[u32]),
) -> Result<(), Error> {
    let (c, one) = (out.as_mut_ptr(), T::RealPart::ONE);
    let pairing = pairing((a.layout(), labels), (out.layout(), output))?;
    if pairing.sums_nothing() {
        // SAFETY: each axis has the extent and strides of the views, and the output's borrow keeps it apart.
        return unsafe { copy::run(a.as_ptr(), c, pairing.kept(out.layout(), None), executor) };
    }
    let mut product = sum::<T>(&pairing, out.layout());
    let operands = Operands::new(a.as_ptr().cast(), &one, c.cast()).bind(&mut product);
    gemm::announce("sum", &product);
    // SAFETY: each axis has the extent and strides of the views, and every stride of `one` is 0.
    unsafe { gemm::run(&mut product, &operands, executor) }
}

pub fn scratch<T: Element>(a: Labelled<'_>, out: Labelled<'_>) -> Result<Scratch, Error> {
    let (pairing, nowhere) = (pairing(a, out)?, std::ptr::null_mut::<T::RealPart>());
    if pairing.sums_nothing() {
        return Ok(Scratch::default());
    }
    let mut product = sum::<T>(&pairing, out.0);
    Operands::new(nowhere, nowhere, nowhere).bind(&mut product);
    Ok(gemm::scratch::<T::RealPart>(&mut product))
}

fn pairing(a: Labelled<'_>, (out, labels): Labelled<'_>) -> Result<Pairing, Error> {
    let pairing = Pairing::new([a, (&Layout::row_major(&[])?, &[])], labels)?;
    pairing.check_output(out.shape()).map(|()| pairing)
}

fn sum<T: Element>(pairing: &Pairing, out: &Layout) -> Product {
    let mut product = Product::new::<T>();
    pairing.add_axes(&mut product, out, None);
    product.make_b_real();
    product
}
