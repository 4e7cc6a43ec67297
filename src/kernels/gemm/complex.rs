//! A complex product as a real one with twice the columns and twice the depth.
//!
//! A and C are read as they lie, with real and imaginary parts side by side. Each element of B is
//! packed as the two rows `[re, im]` and `[-im, re]`, which the two parts of A's element multiply.
//! This is the "1m" method of Van Zee (2020), and the real kernel runs it at its full speed.

use super::axes::Axis;
use super::product::{Conjugate, Product};
use super::strips::Strips;
use super::transfer::Dense;
use crate::tensor::Real;

/// Adds the parts of the elements as axes. B is gathered twice over, for [`twist`] to fix.
#[inline]
pub fn spell_out<T: Real>(product: &mut Product<T>) {
    if product.complex.is_some() {
        product.n.push_fastest(Axis { len: 2, strides: [0, 1, 1, 1] });
        if product.k.len() > 0 {
            product.k.push_fastest(Axis { len: 2, strides: [1, 0, 0, 0] });
        }
    }
}

#[inline]
fn times<T: Real>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
    [a * c - b * d, a * d + b * c]
}

/// What is left of α or β for the kernel, which takes only real factors. One that is not real is
/// applied by [`twist`] or [`scale`].
#[inline]
pub fn real_factor<T: Real>([re, im]: [T; 2]) -> T {
    if im == T::ZERO { re } else { T::ONE }
}

/// Fills in the odd rows of packed B from the even ones, and applies the conjugations and a
/// complex α.
///
/// # Safety
/// `rows` by `columns` must have been gathered into `packed`, whose rows are a panel wide.
pub unsafe fn twist<T: Real>(
    packed: Dense<T>,
    rows: usize,
    columns: usize,
    conjugate: Conjugate,
    alpha: [T; 2],
) {
    let sign = |conjugated| if conjugated { -T::ONE } else { T::ONE };
    let (a_sign, b_sign, width) = (sign(conjugate.a), sign(conjugate.b), packed.row_step);
    for (panel, start) in (0..columns).step_by(width).enumerate() {
        for row in (0..rows).step_by(2) {
            let [even, odd] = [row, row + 1].map(|row| {
                let first = packed.first.wrapping_add(panel * packed.panel_step + row * width);
                // SAFETY: the caller's promise, and the two rows do not overlap.
                unsafe {
                    std::slice::from_raw_parts_mut(
                        first.cast::<[T; 2]>(),
                        width.min(columns - start) / 2,
                    )
                }
            });
            if conjugate.b || alpha[1] != T::ZERO {
                for element in &mut *even {
                    let plain = [element[0], b_sign * element[1]];
                    *element = if alpha[1] == T::ZERO { plain } else { times(alpha, plain) };
                }
            }
            odd.iter_mut()
                .zip(even)
                .for_each(|(odd, &mut [re, im])| *odd = [-a_sign * im, a_sign * re]);
        }
    }
}

/// Multiplies a block of C by a complex β.
///
/// # Safety
/// Each strip of each row must be adjacent, initialised and writable.
#[cold]
pub unsafe fn scale<T: Real>(c: *mut T, rows: &[isize], strips: Strips<'_>, beta: [T; 2]) {
    for row in rows {
        for strip in strips.strips {
            let start = c.wrapping_offset(row + strip.offset).cast::<[T; 2]>();
            // SAFETY: the caller's promise. A strip holds whole elements, as vectors are even.
            let elements = unsafe { std::slice::from_raw_parts_mut(start, strip.len / 2) };
            elements.iter_mut().for_each(|element| *element = times(beta, *element));
        }
    }
}
