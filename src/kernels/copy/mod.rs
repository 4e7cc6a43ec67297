//! Copies from one layout to another, which need no product.

mod boxes;
mod permute;
mod squares;
mod streaming;

pub use boxes::{Boxes, Factor};
pub use permute::Permute;
pub use streaming::{before_line, suits_streaming};

use super::axes::{A, Axes, Axis, C, Offsets};
use super::runtime::Dispatcher;
use super::simd::SimdReal;
use super::tuning::copy::{BOX_BYTES, BOXES_PER_CLAIM, BYTES_PER_WORK};
use super::tuning::{UNCACHED_BYTES, VERY_FAR_BYTES};
use crate::Executor;
use crate::tensor::{Element, Error, View, ViewMut, compiled_here};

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
    let (from, mut to) = (from.into(), to.into());
    let (source, first) = (from.layout().broadcast(to.shape())?, to.as_mut_ptr());
    let axes = source.axes().zip(to.layout().strides());
    let axes = axes.map(|((len, from), &to)| Axis::copying(len, from, to));
    // SAFETY: the axes are those of the views, and the borrow of the output keeps it apart.
    unsafe { run(from.as_ptr(), first, axes, &executor) }
}

/// Copies along axes whose strides count elements, and takes no scratch.
///
/// # Safety
/// `from` must be readable at the offsets in A. `to` must be writable at those in C, which must be
/// distinct and apart from the others.
#[inline]
pub unsafe fn run<E: Element>(
    from: *const E,
    to: *mut E,
    axes: impl Iterator<Item = Axis>,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let axes: Axes = axes.map(|axis| axis.scaled(E::REALS)).collect();
    type Entry<T> = unsafe fn(Permute<'_, T>, isize, &dyn Executor) -> Result<(), Error>;
    let in_boxes = compiled_here!(E::RealPart, in_boxes, Entry<T>);
    let whole = Permute {
        from: from.cast(),
        to: to.cast(),
        axes: &axes,
        is_streaming: false,
        is_far: false,
    };
    // SAFETY: the caller promises the memory at these offsets.
    unsafe { in_boxes(whole, E::REALS, executor) }
}

/// # Safety
/// The copy must be valid for elements of `unit` reals, though its axes may be in any order.
unsafe fn in_boxes<T: SimdReal>(
    whole: Permute<'_, T>,
    unit: isize,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (whole, dispatcher) = (&whole, Dispatcher::new(executor));
    let element_bytes = unit as usize * size_of::<T>();
    let bytes = whole.axes.len().saturating_mul(element_bytes);
    let (is_streaming, is_far) = (bytes > UNCACHED_BYTES, bytes > VERY_FAR_BYTES);
    let copy = |origin: Offsets, mut axes: Axes| {
        axes.spell_out(unit, [1, 0, 1, 0]);
        axes.arrange(C);
        let (from, to) =
            (whole.from.wrapping_offset(origin[A]), whole.to.wrapping_offset(origin[C]));
        // SAFETY: it is a box of the valid whole, and each box is given to one thread.
        unsafe { Permute { from, to, axes: &axes, is_streaming, is_far }.run() };
    };
    match bytes {
        0 => Ok(()),
        1..=BOX_BYTES => dispatcher.check_cancel().map(|()| copy([0; 4], whole.axes.clone())),
        _ => {
            let boxes = Boxes::new(
                whole.axes.iter(),
                &Axes::new(),
                unit,
                element_bytes,
                BOX_BYTES,
                [Factor::PLAIN; 2],
            );
            let threads = dispatcher.threads_for(bytes / BYTES_PER_WORK);
            dispatcher.in_order(threads, boxes.len(), BOXES_PER_CLAIM, &|indices| {
                for (origin, axes) in indices.map(|index| boxes.get(index)) {
                    copy(origin, axes.into_iter().collect());
                }
                Ok(())
            })
        }
    }
}
