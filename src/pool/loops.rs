//! Parallel loops: a gang that claims items from a shared counter.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::context::{Context, Finally};
use super::errand::Site;
use super::error::LoopError;
use super::gang::{self, Helpers};
use super::join::join;
use super::list::List;
use super::panic::Contained;
use crate::sync::AtomicUsize;

/// No claim takes more than this fraction of a thread's share of what is left, to end evenly.
const CLAIMS_PER_SHARE: usize = 4;

/// `map_reduce` splits its range into at most about this many runs, whatever the thread count.
const REDUCE_LEAVES: usize = 1024;

/// Hands out each index of a range once. It guards no data, so it needs no ordering.
struct Counter {
    next: AtomicUsize,
    end: usize,
    threads: usize,
}

impl Counter {
    fn claim(&self, wanted: usize) -> Option<Range<usize>> {
        let end_from = |start: usize| {
            let fair = (self.end - start) / (self.threads * CLAIMS_PER_SHARE);
            start + wanted.min(fair).max(1)
        };
        let advance = |start| (start < self.end).then(|| end_from(start));
        self.next.fetch_update(Relaxed, Relaxed, advance).ok().map(|start| start..end_from(start))
    }

    fn exhaust(&self) {
        self.next.fetch_max(self.end, Relaxed);
    }
}

/// Calls `run` on pieces of `range`, claimed in order, until one returns false or panics.
fn for_each_piece(
    context: &Context<'_>,
    site: Site,
    range: Range<usize>,
    run: &(dyn Fn(Range<usize>) -> bool + Sync),
) {
    let threads = context.post.pool.settings.threads;
    let others = range.len().saturating_sub(1);
    let helpers =
        if others > threads { Helpers::Renewed(threads) } else { Helpers::AtMost(others) };
    let counter = Counter { next: AtomicUsize::new(range.start), end: range.end, threads };
    gang::run(context, site, helpers, &|| {
        let stop_others = Finally(|| counter.exhaust());
        // One item first, in case items are long or block; then more, in case they are tiny.
        let mut wanted = 1;
        while let Some(piece) = counter.claim(wanted) {
            if !run(piece) {
                return;
            }
            wanted = wanted.saturating_mul(2);
        }
        std::mem::forget(stop_others);
    });
}

pub fn for_each(
    context: &Context<'_>,
    site: Site,
    range: Range<usize>,
    body: impl Fn(usize) + Sync,
) {
    for_each_piece(context, site, range, &|piece| {
        piece.for_each(&body);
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
    for_each_piece(context, site, range, &|mut piece| {
        // Items before a failed one still run, so the error does not depend on timing.
        piece.all(|index| {
            if index > first_failed.load(Relaxed) {
                return false;
            }
            let outcome = match super::is_cancelled() {
                true => Err(LoopError::Cancelled),
                false => body(index).map_err(LoopError::Item),
            };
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

pub fn map_reduce<T: Send>(
    site: Site,
    range: Range<usize>,
    map: impl Fn(usize) -> T + Sync,
    reduce: impl Fn(T, T) -> T + Sync,
) -> Option<T> {
    fn tree<T: Send>(
        site: Site,
        range: Range<usize>,
        leaf: usize,
        steps: &(impl Fn(usize) -> T + Sync, impl Fn(T, T) -> T + Sync),
    ) -> Option<T> {
        let (map, reduce) = steps;
        if range.len() <= leaf {
            return range.map(map).reduce(reduce);
        }
        let middle = range.start + range.len() / 2;
        let (left, right) = Context::with_current(|context| {
            join(
                context.expect("called inside the pool"),
                site,
                || tree(site, range.start..middle, leaf, steps),
                || tree(site, middle..range.end, leaf, steps),
            )
        });
        Some(reduce(left?, right?))
    }
    tree(site, range.clone(), range.len().div_ceil(REDUCE_LEAVES), &(map, reduce))
}
