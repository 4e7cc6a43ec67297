//! Contractions of one operand: copies, diagonals and sums. A sum is a product with ones.

use super::pairing::Pairing;
use crate::Executor;
use crate::kernels::axes::{A, Axes, C};
use crate::kernels::copy;
use crate::kernels::cut::Cut;
use crate::kernels::gemm::{Product, Widening};
use crate::kernels::operand::Operand;
use crate::kernels::options::Options;
use crate::kernels::runtime::{Dispatcher, Scratch};
use crate::kernels::tuning::copy::BOX_BYTES;
use crate::tensor::{Element, Error, Layout, View, ViewMut};

type Labelled<'a> = (&'a Layout, &'a [u32]);

/// Sums over the labels that the output lacks, and copies if there are none.
pub fn reduce<T: Element>(
    executor: &dyn Executor,
    (a, labels): (Operand<'_, T>, &[u32]),
    (out, output): (&mut ViewMut<'_, T>, &[u32]),
) -> Result<(), Error> {
    let (c, one) = (out.as_mut_ptr(), [T::ONE]);
    let pairing = pairing((&a.layout, labels), (out.layout(), output))?;
    let options = Options::new(a, View::new(&one, &[])?.into());
    if pairing.sums_nothing() {
        options.check_elements()?;
        let (from, axes) = (options.a.first_real(), pairing.kept(out.layout(), None));
        // SAFETY: each axis has the extent and strides of the operands, and the output's borrow keeps it apart.
        return unsafe {
            match options.a.form.widening() {
                Some(widening) => widen(widening, from, c.cast(), axes.collect(), executor),
                None => copy::run(from.cast(), c, axes, executor),
            }
        };
    }
    // SAFETY: each axis has the extent and strides of the views, and every stride of `one` is 0.
    unsafe { options.run("sum", &mut sum::<T>(&pairing, out.layout()), c, executor) }
}

/// # Safety
/// As for [`Widening::copy`].
unsafe fn widen<T>(
    widening: &Widening,
    from: *const T,
    to: *mut T,
    mut axes: Axes,
    executor: &dyn Executor,
) -> Result<(), Error> {
    if axes.len() == 0 {
        return Ok(());
    }
    axes.arrange(C);
    let (boxes, dispatcher) =
        (Cut::new(&axes, BOX_BYTES / size_of::<T>()), Dispatcher::new(executor));
    boxes.iter().try_for_each(|(origin, len)| {
        let (from, to) =
            (from.cast::<u16>().wrapping_offset(origin[A]), to.wrapping_offset(origin[C]));
        // SAFETY: it is a box of the copy that the caller promises.
        dispatcher
            .check_cancel()
            .map(|()| unsafe { widening.copy(from.cast(), to, &boxes.axes(len)) })
    })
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
