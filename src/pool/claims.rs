//! Hands out a loop's items, to no more threads at once than the pool has places.
//!
//! A member that waits in a declared way does not count, and invites a stand-in meanwhile. One that
//! blocks in any other way keeps its seat, so a slow consumer holds the whole loop back.

use std::cell::Cell;
use std::iter::successors;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::context::Finally;
use super::gang::Shift;
use crate::sync::{self, AtomicUsize};

/// No claim takes more than this fraction of a thread's share of what is left, to end evenly.
const CLAIMS_PER_SHARE: usize = 4;

sync::thread_local! {
    static INNERMOST: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// Its counts guard no data, so they need no ordering.
pub struct Claims {
    next: AtomicUsize,
    end: usize,
    /// The members that are not in a declared wait. The caller is one from the start.
    active: AtomicUsize,
    threads: usize,
}

/// A thread that runs items of a loop.
struct Member<'a> {
    claims: &'a Claims,
    shift: Shift<'a>,
    /// How many items to claim next.
    wanted: Cell<usize>,
    /// The same thread's membership of a loop around this one.
    outer: Option<&'a Member<'a>>,
}

impl Claims {
    pub fn new(range: Range<usize>, threads: usize) -> Self {
        let (next, active) = (AtomicUsize::new(range.start), AtomicUsize::new(1));
        Self { next, end: range.end, active, threads }
    }

    /// Calls `run` on pieces of the range, claimed in order. If it returns false or panics, no
    /// thread claims another.
    pub fn serve(&self, shift: Shift<'_>, run: &dyn Fn(Range<usize>) -> bool) {
        // A helper that is turned away is not missed: each active member goes on or invites another.
        if !shift.is_callers && !self.admit() {
            return;
        }
        with_innermost(|outer| {
            // One item first, in case items are long or block; then more, in case they are tiny.
            let member = Member { claims: self, shift, wanted: Cell::new(1), outer };
            let _innermost = make_innermost(Some(&member));
            let stop_others = Finally(|| _ = self.next.fetch_max(self.end, Relaxed));
            while let Some(piece) = self.claim(member.wanted.get()) {
                member.wanted.set(member.wanted.get().saturating_mul(2));
                if !run(piece) {
                    return;
                }
                // The caller stays, since the gate shuts when it leaves.
                if !shift.is_callers && self.release_surplus() {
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

    /// Members that come back from a wait are never refused, so there can be too many.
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

fn with_innermost<R>(body: impl FnOnce(Option<&Member<'_>>) -> R) -> R {
    // SAFETY: `make_innermost` keeps the pointer null or on a member further up this stack.
    body(unsafe { INNERMOST.with(Cell::get).cast::<Member<'_>>().as_ref() })
}

fn make_innermost(member: Option<&Member<'_>>) -> impl Drop {
    let member = member.map_or(ptr::null(), |member| ptr::from_ref(member).cast());
    let before = INNERMOST.with(|innermost| innermost.replace(member));
    Finally(move || INNERMOST.with(|innermost| innermost.set(before)))
}

/// Runs `wait` with this thread's seat in each loop open to a stand-in. `wait` must make an offer
/// in the pools of those loops, which is what announces the invitations.
pub fn stand_aside<R>(wait: impl FnOnce() -> R) -> R {
    with_innermost(|innermost| {
        let members = || successors(innermost, |member| member.outer);
        let _back = Finally(|| members().for_each(|it| _ = it.claims.active.fetch_add(1, Relaxed)));
        let mut invitations = Vec::new();
        for Member { claims, shift, wanted, .. } in members() {
            wanted.set(1);
            // The invitation's push releases this to whoever steals it.
            claims.active.fetch_sub(1, Relaxed);
            if claims.next.load(Relaxed) < claims.end {
                invitations.push(shift.invite_stand_in());
            }
        }
        let _absent = make_innermost(None);
        wait()
    })
}
