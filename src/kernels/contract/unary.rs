//! Contractions of one operand: copies, diagonals and sums. A sum is a product with ones.

use super::pairing::Pairing;
use crate::Executor;
use crate::kernels::copy;
use crate::kernels::gemm::Product;
use crate::kernels::options::Options;
use crate::kernels::runtime::Scratch;
use crate::tensor::{Element, Error, Layout, View, ViewMut};

type Labelled<'a> = (&'a Layout, &'a [u32]);

/// Sums over the labels that the output lacks, and copies if there are none.
pub fn reduce<T: Element>(
    executor: &dyn Executor,
    (a, labels): (&View<'_, T>, &[u32]),
    (out, output): (&mut ViewMut<'_, T>, &[u32]),
) -> Result<(), Error> {
    let (c, one) = (out.as_mut_ptr(), [T::ONE]);
    let pairing = pairing((a.layout(), labels), (out.layout(), output))?;
    if pairing.sums_nothing() {
        // SAFETY: each axis has the extent and strides of the views, and the output's borrow keeps it apart.
        return unsafe { copy::run(a.as_ptr(), c, pairing.kept(out.layout(), None), executor) };
    }
    let options = Options::new(a.into(), View::new(&one, &[])?.into());
    // SAFETY: each axis has the extent and strides of the views, and every stride of `one` is 0.
    unsafe { options.run("sum", &mut sum::<T>(&pairing, out.layout()), c, executor) }
}

pub fn scratch<T: Element>(a: Labelled<'_>, out: Labelled<'_>) -> Result<Scratch, Error> {
    let pairing = pairing(a, out)?;
    if pairing.sums_nothing() {
        return Ok(Scratch::default());
    }
    Ok(Options::<T>::new(a.0.into(), a.0.into()).scratch(&mut sum::<T>(&pairing, out.0)))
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
