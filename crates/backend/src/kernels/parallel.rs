//! Loops on an executor, which may be anyone's.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use unsnag::{Error, Executor};

/// Below this [`cost`](super::cost), another thread takes longer to bring in than it saves.
pub const MIN_COST_PER_THREAD: usize = 1 << 15;

/// Calls `body` once for each index, on up to `helpers` more threads, and stops at an error.
pub fn for_each(
    executor: &dyn Executor,
    helpers: usize,
    len: usize,
    body: impl Fn(usize) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let helpers =
        if helpers == 0 { 0 } else { helpers.min(executor.parallelism().saturating_sub(1)) };
    if helpers == 0 {
        return (0..len).try_for_each(body);
    }
    // The executor's return orders everything that the threads did.
    let (next, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let (failed, error) = (AtomicBool::new(false), OnceLock::new());
    let work = || {
        while !failed.load(Relaxed) {
            let index = next.fetch_add(1, Relaxed);
            if index >= len {
                return;
            }
            match body(index) {
                Ok(()) => _ = ended.fetch_add(1, Relaxed),
                // One thread alone sets it, so that none waits on the lock.
                Err(first) if !failed.swap(true, Relaxed) => _ = error.set(first),
                Err(_) => {}
            }
        }
    };
    executor.run(helpers, &work);
    // In case the executor skipped `work`.
    work();
    match error.into_inner() {
        // An executor that swallowed a panic has lost an item.
        None if ended.into_inner() < len => Err(Error::Cancelled),
        error => error.map_or(Ok(()), Err),
    }
}

/// Pointers through which threads reach only separate elements, or only read.
pub struct Shared<P>(pub P);

// SAFETY: they are only addresses, and each use says why it may follow them.
unsafe impl<const N: usize> Sync for Shared<[*mut f32; N]> {}
// SAFETY: as above.
unsafe impl Sync for Shared<([*const f32; 3], *mut f32)> {}

/// Calls `body` with pieces of `0..len`. They are whole rows, and each element costs `cost`.
pub fn for_each_range(
    executor: &dyn Executor,
    len: usize,
    row_len: usize,
    cost: usize,
    body: impl Fn(Range<usize>) + Sync,
) -> Result<(), Error> {
    if len.saturating_mul(cost) <= MIN_COST_PER_THREAD {
        (len > 0).then(|| body(0..len));
        return Ok(());
    }
    let piece = (MIN_COST_PER_THREAD / cost).max(1).next_multiple_of(row_len);
    for_each(executor, (len / piece).saturating_sub(1), len.div_ceil(piece), |index| {
        body(index * piece..len.min((index + 1) * piece));
        if executor.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    })
}

/// The same, with the first index and the elements of each piece of `output`.
pub fn for_each_piece(
    executor: &dyn Executor,
    output: &mut [f32],
    row_len: usize,
    cost: usize,
    body: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<(), Error> {
    let (len, first) = (output.len(), &Shared([output.as_mut_ptr()]));
    for_each_range(executor, len, row_len, cost, |range| {
        // SAFETY: the range is inside `output`, and is given to one thread.
        body(range.start, unsafe {
            std::slice::from_raw_parts_mut({ first }.0[0].add(range.start), range.len())
        });
    })
}
