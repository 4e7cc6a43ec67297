//! Runs one closure on the caller and on whichever threads accept an invitation in time.
//!
//! The caller waits only for helpers that got through the gate. One that took an invitation and is
//! slow to use it finds the gate shut, and never touches the borrowed closure.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::context::{Context, Finally, Post};
use super::errand::Site;
use super::frame::Frame;
use super::lane::{Job, Lease};
use super::wait;
use crate::sync::AtomicUsize;

const SHUT: usize = 1;
const HELPER: usize = 2;

/// Who may help.
#[derive(Clone, Copy)]
pub enum Helpers {
    AtMost(usize),
    /// At most this many, and none is woken to share a CPU with another of the pool's threads.
    OnFreeCpus(usize),
}

type Work<'a> = dyn Fn(Shift<'_>) + Sync + 'a;

struct Gang<'a> {
    frame: Frame<'a>,
    work: &'a Work<'a>,
}

/// One thread's turn at the work.
#[derive(Clone, Copy)]
pub struct Shift<'a> {
    gate: &'a Arc<Gate>,
    pub post: Post<'a>,
    pub is_callers: bool,
}

impl<'a> Shift<'a> {
    /// Publishes one more invitation, unannounced, until the result is dropped.
    pub fn invite_stand_in(&self) -> impl Drop + use<'a> {
        // SAFETY: the result borrows the pool, and empties the lane as it drops the lease.
        let lease = unsafe { self.post.pool.lanes.lease(Frame::label(None), self.post.near) };
        self.gate.invite(&lease, 1);
        // SAFETY: nothing else pushes to this lease.
        Finally(move || unsafe { Gate::withdraw(&lease, 1) })
    }
}

struct Gate {
    /// `SHUT`, plus `HELPER` for each one inside.
    state: AtomicUsize,
    /// A `Gang`, which stays alive while the gate is open or a helper is inside.
    gang: *const (),
}

// SAFETY: a `Gang` is `Sync`, and the pointer is only followed from inside the gate.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

impl Gate {
    fn invite(self: &Arc<Self>, lease: &Lease, count: usize) {
        for _ in 0..count {
            // SAFETY: the job owns a reference to the gate, and `accept` catches panics.
            lease.push(unsafe { Job::new(Arc::into_raw(Arc::clone(self)), Self::accept) });
        }
    }

    /// Takes back what is left of the last `count` jobs.
    ///
    /// # Safety
    /// `invite` must have pushed them.
    unsafe fn withdraw(lease: &Lease, count: usize) {
        // Thieves take the oldest first: if one of ours is gone, so is everything beneath it.
        for job in (0..count).map_while(|_| lease.pop()) {
            // SAFETY: it is one of our invitations, and we own its reference now.
            drop(unsafe { Arc::from_raw(job.data().cast::<Self>()) });
        }
    }

    /// Helps with the work, unless the gate is shut.
    ///
    /// # Safety
    /// It must be run as the job that `invite` made.
    unsafe fn accept(gate: *const (), post: Post<'_>) {
        // SAFETY: `invite` gave the job a reference.
        let gate = &unsafe { Arc::from_raw(gate.cast::<Self>()) };
        // The steal has already acquired the gang; this only counts us in.
        let enter = |state| (state & SHUT == 0).then_some(state + HELPER);
        if gate.state.fetch_update(Relaxed, Relaxed, enter).is_err() {
            return;
        }
        // SAFETY: we are inside the gate.
        let Gang { frame, work } = unsafe { &*gate.gang.cast::<Gang<'_>>() };
        Context::adopt(post, frame, frame.site, |_| work(Shift { gate, post, is_callers: false }));
        // The seat belongs to the pool; the gang may be gone as soon as we are out.
        let owner = frame.seat();
        // Pairs with the loads in `run`.
        if gate.state.fetch_sub(HELPER, Release) == SHUT + HELPER {
            owner.bell.ring();
        }
    }
}

pub fn run(context: &Context<'_>, site: Site, helpers: Helpers, work: &Work<'_>) {
    let (Helpers::AtMost(count) | Helpers::OnFreeCpus(count)) = helpers;
    let gang = Gang { frame: context.frame(site), work };
    let gate = &Arc::new(Gate { state: AtomicUsize::new(0), gang: (&raw const gang).cast() });
    gate.invite(context.lease(), count);
    let pool = context.post.pool;
    let free = if matches!(helpers, Helpers::OnFreeCpus(_)) { pool.free_cpus() } else { count };
    pool.announce(count.min(free), context.heritage.origin);

    context.within(&gang.frame, || work(Shift { gate, post: context.post, is_callers: true }));
    // Both pair with the subtraction in `accept`.
    let alone = gate.state.fetch_add(SHUT, Acquire) == 0;
    // SAFETY: calls inside `work` have taken their own jobs back.
    unsafe { Gate::withdraw(context.lease(), count) };
    if !alone {
        wait::help_until(context, &gang.frame, None, || gate.state.load(Acquire) == SHUT);
    }
    if gang.frame.panic.is_set() {
        gang.frame.fail_with(());
    }
}
