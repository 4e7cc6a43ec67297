//! Hands out a loop's items, to no more threads at once than the pool has places.
//!
//! A thread that waits in a declared way does not count, and invites a stand-in meanwhile. One that
//! blocks in any other way still counts, so a slow consumer holds the whole loop back.

use std::cell::Cell;
use std::iter::successors;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use scopeguard::{defer, guard};

use super::helpers::Participant;
use crate::sched::erase;
use crate::sync::{self, AtomicUsize};

/// No claim takes more than this fraction of a thread's share of what is left, to end evenly.
const CLAIMS_PER_SHARE: usize = 4;

sync::thread_local! {
    static INNERMOST: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// Its counts guard no data, so they need no ordering.
pub struct WorkShare {
    next: AtomicUsize,
    end: usize,
    /// The threads that are not in a declared wait. The caller is one from the start.
    active: AtomicUsize,
    threads: usize,
}

/// A thread that runs items of a loop.
struct LoopThread<'a> {
    share: &'a WorkShare,
    participant: Participant<'a>,
    /// How many items to claim next.
    wanted: Cell<usize>,
    /// The same thread's part in a loop around this one.
    outer: Option<&'a LoopThread<'a>>,
}

impl WorkShare {
    pub fn new(range: Range<usize>, threads: usize) -> Self {
        let (next, active) = (AtomicUsize::new(range.start), AtomicUsize::new(1));
        Self { next, end: range.end, active, threads }
    }

    /// Calls `run` on pieces of the range, claimed in order. If it returns false or panics, no
    /// thread claims another.
    pub fn serve(&self, participant: Participant<'_>, run: &dyn Fn(Range<usize>) -> bool) {
        // A helper that is turned away is not missed: each active thread goes on or invites another.
        if !participant.is_caller && !self.admit() {
            return;
        }
        with_innermost(|outer| {
            // One item first, in case items are long or block; then more, in case they are tiny.
            let thread = LoopThread { share: self, participant, wanted: Cell::new(1), outer };
            let _innermost = make_innermost(Some(&thread));
            let stop_others = guard((), |()| _ = self.next.fetch_max(self.end, Relaxed));
            while let Some(piece) = self.claim(thread.wanted.get()) {
                thread.wanted.set(thread.wanted.get().saturating_mul(2));
                if !run(piece) {
                    return;
                }
                // The caller stays, since the gate shuts when it leaves.
                if !participant.is_caller && self.release_surplus() {
                    break;
                }
            }
            std::mem::forget(stop_others);
        });
    }

    fn admit(&self) -> bool {
        let enter = |active| (active < self.threads).then_some(active + 1);
        self.active.fetch_update(Relaxed, Relaxed, enter).is_ok()
    }

    /// Threads that come back from a wait are never refused, so there can be too many.
    fn release_surplus(&self) -> bool {
        let leave = |active| (active > self.threads).then(|| active - 1);
        self.active.fetch_update(Relaxed, Relaxed, leave).is_ok()
    }

    fn claim(&self, wanted: usize) -> Option<Range<usize>> {
        let end_from = |start: usize| {
            let fair = (self.end - start) / (self.threads * CLAIMS_PER_SHARE);
            start + wanted.min(fair).max(1)
        };
        let advance = |start| (start < self.end).then(|| end_from(start));
        self.next.fetch_update(Relaxed, Relaxed, advance).ok().map(|start| start..end_from(start))
    }
}

fn with_innermost<R>(body: impl FnOnce(Option<&LoopThread<'_>>) -> R) -> R {
    // SAFETY: `make_innermost` keeps the pointer null or on a value further up this stack.
    body(unsafe { INNERMOST.with(Cell::get).cast::<LoopThread<'_>>().as_ref() })
}

fn make_innermost(thread: Option<&LoopThread<'_>>) -> impl Drop {
    let outer = INNERMOST.with(|innermost| innermost.replace(erase(thread)));
    guard((), move |()| INNERMOST.with(|innermost| innermost.set(outer)))
}

/// Runs `wait` with this thread's part in each loop open to a stand-in. `wait` must make an offer
/// in the pools of those loops, which is what announces the invitations.
pub fn stand_aside<R>(wait: impl FnOnce() -> R) -> R {
    with_innermost(|innermost| {
        let loops = || successors(innermost, |thread| thread.outer);
        defer! { loops().for_each(|it| _ = it.share.active.fetch_add(1, Relaxed)) }
        let mut invitations = Vec::new();
        for LoopThread { share, participant, wanted, .. } in loops() {
            wanted.set(1);
            // The invitation's push releases this to whoever steals it.
            share.active.fetch_sub(1, Relaxed);
            if share.next.load(Relaxed) < share.end {
                invitations.push(participant.invite_stand_in());
            }
        }
        let _absent = make_innermost(None);
        wait()
    })
}
