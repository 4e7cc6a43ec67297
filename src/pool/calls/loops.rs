//! Parallel loops: the caller and its helpers claim items from one counter.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::cancel;
use super::helpers::{self, Helpers};
use super::work_share::WorkShare;
use crate::error::LoopError;
use crate::sched::{Caller, Contained, List, Status};
use crate::sync::AtomicUsize;

/// How often a thread shows the monitor its progress. After each item would slow tiny ones down.
const COUNTS_PER_PIECE: usize = 16;

/// Calls `run` on pieces of `range`, claimed in order, until one returns false or panics. It gets
/// its thread's status, to count the items that it finishes.
pub fn for_each_piece(
    caller: Caller<'_>,
    range: Range<usize>,
    run: &(dyn Fn(Range<usize>, &Status) -> bool + Sync),
) {
    if range.len() <= 1 {
        run(range, &caller.context.runner.record.status);
        return;
    }
    let threads = caller.context.runner.pool.settings.threads;
    let helpers = Helpers::AtMost(range.len().min(threads) - 1);
    let share = WorkShare::new(range, threads);
    helpers::run(caller, helpers, &|participant| {
        share.serve(participant, &|piece| run(piece, &participant.runner.record.status));
    });
}

pub fn for_each(caller: Caller<'_>, range: Range<usize>, body: impl Fn(usize) + Sync) {
    for_each_piece(caller, range, &|piece, status| {
        let stride = piece.len().div_ceil(COUNTS_PER_PIECE).max(1);
        for start in piece.clone().step_by(stride) {
            (start..piece.end.min(start.saturating_add(stride))).for_each(&body);
            status.finish();
        }
        true
    });
}

pub fn try_for_each<E: Send>(
    caller: Caller<'_>,
    range: Range<usize>,
    body: impl Fn(usize) -> Result<(), E> + Sync,
) -> Result<(), LoopError<E>> {
    /// An error that is only moved, never shared.
    struct Failure<E>(usize, Contained<LoopError<E>>);
    // SAFETY: failures are only pushed, and `drain`, which reads them, takes `&mut` of the list.
    unsafe impl<E: Send> Sync for Failure<E> {}

    let mut failures = List::default();
    let first_failed = AtomicUsize::new(usize::MAX);
    for_each_piece(caller, range, &|mut piece, status| {
        // Items before a failed one still run, so the error does not depend on timing.
        piece.all(|index| {
            if index > first_failed.load(Relaxed) {
                return false;
            }
            let outcome = match cancel::is_cancelled() {
                true => Err(LoopError::Cancelled),
                false => body(index).map_err(LoopError::Item),
            };
            status.finish();
            let Err(error) = outcome else { return true };
            first_failed.fetch_min(index, Relaxed);
            failures.push(Failure(index, Contained(Some(error))));
            false
        })
    });
    let first = failures.drain().min_by_key(|failure| failure.0);
    first.and_then(|mut failure| failure.1.0.take()).map_or(Ok(()), Err)
}

pub fn for_each_chunk_mut<T: Send>(
    caller: Caller<'_>,
    data: &mut [T],
    chunk_len: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    struct Base<T>(*mut T);
    // SAFETY: its only use, below, gives each thread disjoint chunks, as if they had been sent.
    unsafe impl<T: Send> Sync for Base<T> {}

    assert!(chunk_len > 0, "chunk_len must be at least 1");
    let (len, base) = (data.len(), &Base(data.as_mut_ptr()));
    for_each(caller, 0..len.div_ceil(chunk_len), move |index| {
        let start = index * chunk_len;
        let len = chunk_len.min(len - start);
        // SAFETY: the range and `min` keep the chunk inside `data`, and `WorkShare::claim` gives
        // each index out once.
        body(index, unsafe { std::slice::from_raw_parts_mut(base.0.add(start), len) });
    });
}
