//! An einsum by its definition, in f64.

use num_complex::Complex64;

use super::operand::Number;
use crate::View;

pub struct Factor {
    /// In row-major order.
    elements: Vec<Complex64>,
    /// Each axis's label and extent.
    axes: Vec<(usize, usize)>,
}

impl Factor {
    pub fn new<T: Number>(view: &View<'_, T>, labels: &[usize], conjugate: bool) -> Self {
        let elements = view.iter().map(T::widen).map(|it| if conjugate { it.conj() } else { it });
        Self {
            elements: elements.collect(),
            axes: labels.iter().copied().zip(view.shape().iter().copied()).collect(),
        }
    }
}

/// An extent of 1 broadcasts.
fn position(axes: &[(usize, usize)], indices: &[usize]) -> usize {
    axes.iter().fold(0, |position, &(label, len)| position * len + indices[label].min(len - 1))
}

/// The output in row-major order, and how many terms each element has. Labels index `extents`, and
/// each must be in some factor.
pub fn sum_of_products(
    factors: &[Factor],
    output: &[usize],
    extents: &[usize],
) -> (Vec<Complex64>, usize) {
    let output: Vec<_> = output.iter().map(|&label| (label, extents[label])).collect();
    let mut sums = vec![Complex64::ZERO; output.iter().map(|(_, len)| len).product()];
    let (all, mut indices) = (extents.iter().product::<usize>(), vec![0; extents.len()]);
    for _ in 0..all {
        let elements =
            factors.iter().map(|factor| factor.elements[position(&factor.axes, &indices)]);
        sums[position(&output, &indices)] += elements.product::<Complex64>();
        for (index, &extent) in indices.iter_mut().zip(extents) {
            *index = if *index + 1 < extent { *index + 1 } else { 0 };
            if *index > 0 {
                break;
            }
        }
    }
    let terms = all / sums.len().max(1);
    (sums, terms)
}
