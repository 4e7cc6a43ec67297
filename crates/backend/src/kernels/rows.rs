//! Reductions, running totals and orders of the rows of a matrix of any type.

use std::cmp::Ordering;

use unsnag::{Error, Executor};

use super::number::{Number, with_number};
use super::parallel::for_each_piece;
use crate::Operator;
use crate::slot::Slot;

const COST: usize = 4;
const COST_OF_SORTING: usize = 64;

fn join<T: Number>(operator: Operator, total: T, next: T) -> T {
    total.combine(operator, next).expect("a graph reduces only by operators that cannot fail")
}

/// # Safety
/// The input must be a row-major matrix with some columns, and the output have its type and an element for each
/// row. Nothing else may use the output, or write the input.
pub unsafe fn reduce(
    operator: Operator,
    input: &Slot,
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let len = input.layout.shape()[1];
    with_number!(input.dtype, T => {
        // SAFETY: the caller promises both, and they have this type.
        let (all, totals) = unsafe { (input.elements::<T>(), output.elements_mut::<T>()) };
        for_each_piece(executor, totals, 1, COST * len, |first, totals| {
            for (total, row) in totals.iter_mut().zip(all[first * len..].chunks(len)) {
                *total = row[1..].iter().fold(row[0], |total, &next| join(operator, total, next));
            }
        })
    })
}

/// # Safety
/// Both must be row-major matrices of one shape and type. Nothing else may use the output, or write the input.
pub unsafe fn cumulate(
    operator: Operator,
    input: &Slot,
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let len = input.layout.shape()[1];
    with_number!(input.dtype, T => {
        // SAFETY: the caller promises both, and they have this type.
        let (all, totals) = unsafe { (input.elements::<T>(), output.elements_mut::<T>()) };
        for_each_piece(executor, totals, len, COST, |first, rows| {
            rows.copy_from_slice(&all[first..][..rows.len()]);
            for row in rows.chunks_mut(len) {
                (1..len).for_each(|at| row[at] = join(operator, row[at - 1], row[at]));
            }
        })
    })
}

/// NaN is the largest, and equal elements keep their order.
///
/// # Safety
/// The input must be a row-major matrix with at least `count` columns, which nothing writes.
pub unsafe fn rank(
    count: usize,
    is_descending: bool,
    input: &Slot,
    indices: &mut [i64],
    executor: &dyn Executor,
) -> Result<(), Error> {
    with_number!(input.dtype, T => {
        // SAFETY: the caller promises it, and it has this type.
        let (all, len) = (unsafe { input.elements::<T>() }, input.layout.shape()[1]);
        let (width, cost) = if count == 1 { (1, COST * len) } else { (len, COST_OF_SORTING) };
        for_each_piece(executor, indices, width, cost, |first, rows| {
            for (indices, row) in rows.chunks_mut(width).zip(all[first / width * len..].chunks(len)) {
                let order = |a: &i64, b: &i64| {
                    let rising = compare(row[*a as usize], row[*b as usize]);
                    if is_descending { rising.reverse() } else { rising }.then(a.cmp(b))
                };
                if let [only] = indices {
                    *only = (0..len as i64).min_by(order).unwrap_or(0);
                    continue;
                }
                (0..).zip(&mut *indices).for_each(|(at, index)| *index = at);
                if count < len {
                    indices.select_nth_unstable_by(count, order);
                }
                indices[..count].sort_unstable_by(order);
            }
        })
    })
}

#[inline(always)]
fn compare<T: Number>(a: T, b: T) -> Ordering {
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}
