//! Parallel loops: a gang that claims items from a shared counter.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::claims::Claims;
use super::context::Context;
use super::errand::Site;
use super::error::LoopError;
use super::gang::{self, Helpers};
use super::list::List;
use super::panic::Contained;
use super::seat::Status;
use crate::sync::AtomicUsize;

/// How often a thread shows the monitor that it gets on. After every item would slow tiny ones down.
const COUNTS_PER_PIECE: usize = 16;

/// Calls `run` on pieces of `range`, claimed in order, until one returns false or panics. It gets
/// its thread's status, to count the items that it finishes.
pub fn for_each_piece(
    context: &Context<'_>,
    site: Site,
    range: Range<usize>,
    run: &(dyn Fn(Range<usize>, &Status) -> bool + Sync),
) {
    if range.len() <= 1 {
        run(range, &context.post.seat.status);
        return;
    }
    let threads = context.post.pool.settings.threads;
    let helpers = Helpers::AtMost(range.len().min(threads) - 1);
    let claims = Claims::new(range, threads);
    gang::run(context, site, helpers, &|shift| {
        claims.serve(shift, &|piece| run(piece, &shift.post.seat.status));
    });
}

pub fn for_each(
    context: &Context<'_>,
    site: Site,
    range: Range<usize>,
    body: impl Fn(usize) + Sync,
) {
    for_each_piece(context, site, range, &|piece, status| {
        let stride = piece.len().div_ceil(COUNTS_PER_PIECE).max(1);
        for start in piece.clone().step_by(stride) {
            (start..piece.end.min(start.saturating_add(stride))).for_each(&body);
            status.finish();
        }
        true
    });
}

pub fn try_for_each<E: Send>(
    context: &Context<'_>,
    site: Site,
    range: Range<usize>,
    body: impl Fn(usize) -> Result<(), E> + Sync,
) -> Result<(), LoopError<E>> {
    /// An error that is only moved, never shared.
    struct Failure<E>(usize, Contained<LoopError<E>>);
    // SAFETY: nothing reads a failure through a shared reference.
    unsafe impl<E: Send> Sync for Failure<E> {}

    let mut failures = List::new();
    let first_failed = AtomicUsize::new(usize::MAX);
    for_each_piece(context, site, range, &|mut piece, status| {
        // Items before a failed one still run, so the error does not depend on timing.
        piece.all(|index| {
            if index > first_failed.load(Relaxed) {
                return false;
            }
            let outcome = match super::is_cancelled() {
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
    context: &Context<'_>,
    site: Site,
    data: &mut [T],
    chunk_len: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    struct Base<T>(*mut T);
    // SAFETY: threads reach only disjoint chunks through it, as if each had been sent its own.
    unsafe impl<T: Send> Sync for Base<T> {}

    assert!(chunk_len > 0, "chunk_len must be at least 1");
    let (len, base) = (data.len(), &Base(data.as_mut_ptr()));
    for_each(context, site, 0..len.div_ceil(chunk_len), move |index| {
        let start = index * chunk_len;
        let len = chunk_len.min(len - start);
        // SAFETY: the chunk is inside `data`, and the counter gives each index to one thread.
        body(index, unsafe { std::slice::from_raw_parts_mut(base.0.add(start), len) });
    });
}
