//! Loops on an executor, which may be anyone's.

use std::ops::Range;

use unsnag::{Error, Executor};

/// Below this [`cost`](super::cost), another thread takes longer to bring in than it saves.
pub const MIN_COST_PER_THREAD: usize = 1 << 15;

/// Pointers through which threads reach only separate elements, or only read.
pub struct Pointers<P>(pub P);

// SAFETY: sharing an address does no harm. Each `unsafe` block that follows one says why it may.
unsafe impl<T, const N: usize> Sync for Pointers<[*mut T; N]> {}
// SAFETY: these too are only addresses, which no safe code can follow.
unsafe impl Sync for Pointers<([*const f32; 3], *mut f32)> {}

/// Calls `body` with pieces of `0..len`. They are whole rows, and each element costs `cost`.
pub fn try_for_each_range(
    executor: &dyn Executor,
    len: usize,
    row_len: usize,
    cost: usize,
    body: &(dyn Fn(Range<usize>) -> Result<(), Error> + Sync),
) -> Result<(), Error> {
    if len.saturating_mul(cost) <= MIN_COST_PER_THREAD {
        return if len > 0 { body(0..len) } else { Ok(()) };
    }
    let piece = (MIN_COST_PER_THREAD / cost).max(1).next_multiple_of(row_len);
    unsnag::for_each_on(executor, len / piece, len.div_ceil(piece), |index| {
        body(index * piece..len.min((index + 1) * piece))
    })
}

pub fn for_each_range(
    executor: &dyn Executor,
    len: usize,
    row_len: usize,
    cost: usize,
    body: impl Fn(Range<usize>) + Sync,
) -> Result<(), Error> {
    try_for_each_range(executor, len, row_len, cost, &|range| {
        body(range);
        Ok(())
    })
}

/// The same, with the first index and the elements of each piece of `output`.
pub fn for_each_piece<T: Send>(
    executor: &dyn Executor,
    output: &mut [T],
    row_len: usize,
    cost: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) -> Result<(), Error> {
    let (len, first) = (output.len(), &Pointers([output.as_mut_ptr()]));
    for_each_range(executor, len, row_len, cost, |range| {
        // SAFETY: the range is inside `output`, and is given to one thread.
        body(range.start, unsafe {
            std::slice::from_raw_parts_mut({ first }.0[0].add(range.start), range.len())
        });
    })
}
