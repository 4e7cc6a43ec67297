//! Runs one closure on the caller and on whichever threads accept an invitation in time.
//!
//! The caller waits only for helpers that got through the gate. One that took an invitation and is
//! slow to use it finds the gate shut, and never touches the borrowed closure.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::context::{Context, Post};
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
    /// This many, and each leaves an invitation for a spare in case someone blocks.
    Renewed(usize),
    /// At most this many, and none is woken to share a CPU with another of the pool's threads.
    OnFreeCpus(usize),
}

struct Gang<'a> {
    frame: Frame<'a>,
    work: &'a (dyn Fn() + Sync),
}

struct Gate {
    /// `SHUT`, plus `HELPER` for each one inside.
    state: AtomicUsize,
    /// A `Gang`, which stays alive while the gate is open or a helper is inside.
    gang: *const (),
    helpers: Helpers,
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

    /// # Safety
    /// It must be run as the job that `invite` made.
    unsafe fn accept(gate: *const (), post: Post<'_>) {
        // SAFETY: `invite` gave the job a reference.
        let gate = unsafe { Arc::from_raw(gate.cast::<Self>()) };
        if !matches!(gate.helpers, Helpers::Renewed(_)) || gate.state.load(Relaxed) & SHUT != 0 {
            // SAFETY: we stole an invitation.
            return unsafe { gate.pass(post) };
        }
        // Outside the gate, so that we hold up nobody if we freeze here. Unannounced, since a thread
        // that blocks looks for work to hand over.
        // SAFETY: the lease ends here, while `post` borrows the pool.
        let lease = unsafe { post.pool.lanes.lease(Frame::label(None), post.near) };
        gate.invite(&lease, 1);
        // SAFETY: we stole an invitation, and nothing else pushes to this lease.
        unsafe {
            gate.pass(post);
            Self::withdraw(&lease, 1);
        }
    }

    /// Helps with the work, unless the gate is shut.
    ///
    /// # Safety
    /// The caller must have stolen an invitation.
    unsafe fn pass(&self, post: Post<'_>) {
        // The steal has already acquired the gang; this only counts us in.
        let enter = |state| (state & SHUT == 0).then_some(state + HELPER);
        if self.state.fetch_update(Relaxed, Relaxed, enter).is_err() {
            return;
        }
        // SAFETY: we are inside the gate.
        let Gang { frame, work } = unsafe { &*self.gang.cast::<Gang<'_>>() };
        Context::adopt(post, frame, frame.site, |_| work());
        // The seat belongs to the pool; the gang may be gone as soon as we are out.
        let owner = frame.seat();
        // Pairs with the loads in `run`.
        if self.state.fetch_sub(HELPER, Release) == SHUT + HELPER {
            owner.bell.ring();
        }
    }
}

pub fn run(context: &Context<'_>, site: Site, helpers: Helpers, work: &(dyn Fn() + Sync)) {
    let (Helpers::AtMost(count) | Helpers::Renewed(count) | Helpers::OnFreeCpus(count)) = helpers;
    if count == 0 {
        return work();
    }
    let gang = Gang { frame: context.frame(site), work };
    let gate =
        Arc::new(Gate { state: AtomicUsize::new(0), gang: (&raw const gang).cast(), helpers });
    gate.invite(context.lease(), count);
    let pool = context.post.pool;
    let free = if matches!(helpers, Helpers::OnFreeCpus(_)) { pool.free_cpus() } else { count };
    pool.announce(count.min(free), context.heritage.origin);

    context.within(&gang.frame, work);
    // Both pair with the subtraction in `pass`.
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
