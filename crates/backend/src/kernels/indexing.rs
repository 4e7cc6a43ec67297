//! Ops that move elements of any type.

use unsnag::{Error, Executor, Layout};

use super::map::LoopNest;
use super::math::vectorised;
use super::number::{Number, load, with_number};
use super::parallel::for_each_piece;
use super::typed::typed;
use crate::op::Typed;
use crate::slot::Slot;
use crate::{Operator, order};

/// The place of an index among `len`, where a negative one counts from the end.
#[inline]
pub fn wrapped(index: i64, len: usize) -> Result<usize, Error> {
    let place = if index < 0 { index.wrapping_add(len as i64) } else { index };
    let outside = || Error::Shape(format!("index {index} is out of range for an axis of {len}"));
    usize::try_from(place).ok().filter(|&place| place < len).ok_or_else(outside)
}

/// Copies elements, and casts them if the types differ.
///
/// # Safety
/// The slots must have one shape, and be apart. Nothing else may use `to`, or write `from`. It must have no gaps,
/// unless both are of one type with four or eight bytes.
pub unsafe fn copy(from: &Slot, to: &Slot, executor: &dyn Executor) -> Result<(), Error> {
    // SAFETY: the caller promises the slots, and the engine only moves the bits of elements of this size.
    unsafe {
        match from.dtype.bytes() {
            4 if from.dtype == to.dtype => {
                unsnag::copy_into::<f32>(executor, from.view(), to.view_mut()?)
            }
            8 if from.dtype == to.dtype => {
                unsnag::copy_into::<f64>(executor, from.view(), to.view_mut()?)
            }
            _ => {
                let loops = LoopNest::new([&from.layout].into_iter(), &to.layout);
                typed(
                    Typed::Cast(to.dtype.widened()),
                    &loops,
                    std::slice::from_ref(from),
                    to,
                    executor,
                )
            }
        }
    }
}

/// # Safety
/// As for [`copy`] of each part to its place along the axis. The output must have no gaps.
pub unsafe fn concat(
    parts: &[Slot],
    axis: usize,
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (strides, mut start) = (output.layout.strides(), 0);
    for part in parts.iter().filter(|part| !part.layout.is_empty()) {
        let place =
            output.part(start * strides[axis], Layout::strided(part.layout.shape(), strides)?);
        start += part.layout.shape()[axis] as isize;
        // SAFETY: the caller promises the part and its place.
        unsafe {
            match part.dtype.bytes() {
                1 => copy_bytes(part, &place)?,
                _ => copy(part, &place, executor)?,
            }
        }
    }
    Ok(())
}

/// # Safety
/// As for [`copy`], but `to` may have gaps. Both must have elements of one byte.
unsafe fn copy_bytes(from: &Slot, to: &Slot) -> Result<(), Error> {
    let dense = order::dense(to.layout.shape(), &order::of(&to.layout))?;
    let loops = LoopNest::new([&from.layout, &to.layout].into_iter(), &dense);
    let (mut index, [from_step, to_step, _]) = (0, loops.steps());
    while index < loops.len() {
        let ([source, target, _], len) = loops.locate(index);
        // SAFETY: these are the elements of one run of both slots, which the caller promises.
        unsafe {
            let (source, target) = (from.first.offset(source), to.first.offset(target));
            match [from_step, to_step] {
                [1, 1] => target.copy_from_nonoverlapping(source, len),
                _ => (0..len as isize)
                    .for_each(|at| *target.offset(at * to_step) = *source.offset(at * from_step)),
            }
        }
        index += len;
    }
    Ok(())
}

/// # Safety
/// The table must have these extents, and the output the same with the indices in the middle, both with no gaps.
/// They must have one type, unless the table is narrow. Nothing else may use the output, or write the table.
pub unsafe fn gather(
    table: &Slot,
    [_, len, inner]: [usize; 3],
    indices: &[i64],
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    indices.iter().try_for_each(|&index| wrapped(index, len).map(drop))?;
    // The offset in the table of the row at this place of the output.
    let source = |place: usize| {
        let (outer, index) =
            (place / inner / indices.len(), indices[place / inner % indices.len()]);
        (outer * len + if index < 0 { index + len as i64 } else { index } as usize) * inner
    };
    if table.dtype.is_narrow() {
        // SAFETY: the caller promises the output, which has floats.
        let floats = unsafe { output.elements_mut::<f32>() };
        return for_each_piece(executor, floats, inner, 1, |first, rows| {
            for (place, row) in (first..).step_by(inner).zip(rows.chunks_mut(inner)) {
                let from = table.first.wrapping_add(source(place) * table.dtype.bytes());
                // SAFETY: the index was checked, so this is a row of the table.
                vectorised!(|| unsafe { load(from, table.dtype, 1, row) });
            }
        });
    }
    with_number!(table.dtype, T => {
        // SAFETY: the caller promises both, and they have this type.
        let (table, all) = unsafe { (table.elements::<T>(), output.elements_mut::<T>()) };
        for_each_piece(executor, all, inner, if inner < 8 { 8 } else { 1 }, |first, rows| {
            for (place, row) in (first..).step_by(inner).zip(rows.chunks_mut(inner)) {
                match row {
                    [one] => *one = table[source(place)],
                    _ => row.copy_from_slice(&table[source(place)..][..inner]),
                }
            }
        })
    })
}

/// Adds each part of `slopes` where a gather with these extents took it from. A thread takes some rows of the table,
/// and all the indices in order, so the sums do not depend on threads.
pub fn gather_gradient(
    slopes: &[f32],
    [_, len, inner]: [usize; 3],
    indices: &[i64],
    gradient: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    /// Each piece reads all the indices, so a table has few.
    const PIECES: usize = 64;
    let cost = 1 + slopes.len() / gradient.len().max(1);
    for_each_piece(executor, gradient, len.div_ceil(PIECES) * inner, cost, |first, piece| {
        piece.fill(0.0);
        let rows = first / inner..(first + piece.len()) / inner;
        for outer in rows.start / len..rows.end.div_ceil(len) {
            for (&index, part) in
                indices.iter().zip(slopes[outer * indices.len() * inner..].chunks(inner))
            {
                let row = outer * len + index as usize;
                if rows.contains(&row) {
                    let sums = &mut piece[(row - rows.start) * inner..];
                    sums.iter_mut().zip(part).for_each(|(sum, slope)| *sum += slope);
                }
            }
        }
    })
}

/// Takes the rows in order, so the result is the same if an index repeats.
///
/// # Safety
/// Both must be row-major matrices of one type and width, with a row for each index. Nothing else may use the
/// output, or write the rows.
pub unsafe fn scatter(
    operator: Option<Operator>,
    indices: &[i64],
    rows: &Slot,
    output: &Slot,
) -> Result<(), Error> {
    let [len, width] = [0, 1].map(|axis| output.layout.shape()[axis]);
    with_number!(output.dtype, T => {
        // SAFETY: the caller promises both, and they have this type.
        let (rows, all) = unsafe { (rows.elements::<T>(), output.elements_mut::<T>()) };
        for (place, &index) in indices.iter().enumerate() {
            let old = &mut all[wrapped(index, len)? * width..][..width];
            for (old, &new) in old.iter_mut().zip(&rows[place * width..]) {
                *old = operator.map_or(Ok(new), |operator| old.combine(operator, new))?;
            }
        }
        Ok(())
    })
}
