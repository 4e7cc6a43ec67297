//! Runs one closure on the caller and on whichever threads accept an invitation in time.
//!
//! An invitation is a job that lets its thief in through the call's gate. The caller waits only for
//! helpers that got through. A late one finds the gate shut, and never touches the borrowed closure.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use scopeguard::guard;

use super::wait;
use crate::sched::{CallSite, Caller, Context, Frame, Job, OwnedDeque, Registry, Runner};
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

type Work<'a> = dyn Fn(Participant<'_>) + Sync + 'a;

struct SharedWork<'a> {
    frame: Frame<'a>,
    work: &'a Work<'a>,
}

/// A thread that runs the work: the caller, or a helper.
#[derive(Clone, Copy)]
pub struct Participant<'a> {
    gate: &'a Arc<Gate>,
    pub runner: Runner<'a>,
    pub is_caller: bool,
}

impl<'a> Participant<'a> {
    /// Publishes one more invitation, unannounced, until the result is dropped.
    pub fn invite_stand_in(&self) -> impl Drop + use<'a> {
        let Runner { pool, cursor, .. } = self.runner;
        // SAFETY: the cursor is of this pool. The result borrows the pool, and empties the deque.
        let deque = unsafe { pool.deques.allocate(Frame::label(None), cursor) };
        self.gate.invite(&deque, 1);
        let gate = self.gate;
        guard(deque, move |deque| gate.withdraw(&deque, 1))
    }
}

struct Gate {
    /// `SHUT`, plus `HELPER` for each one inside.
    state: AtomicUsize,
    /// A `SharedWork`, which stays alive while the gate is open or a helper is inside.
    shared: *const (),
}

// SAFETY: only `accept` follows the pointer, from inside the gate, and a `SharedWork` is `Sync`.
unsafe impl Send for Gate {}
// SAFETY: `state` is atomic, and the pointer is never written and gives only shared access.
unsafe impl Sync for Gate {}

impl Gate {
    fn invite(self: &Arc<Self>, deque: &OwnedDeque<Job>, count: usize) {
        for _ in 0..count {
            // SAFETY: the job owns a reference to the gate, and `accept` catches panics.
            deque.push(unsafe { Job::new(Arc::into_raw(Arc::clone(self)), Self::accept) });
        }
    }

    /// Takes back what is left of its invitations, which are the deque's newest jobs.
    fn withdraw(self: &Arc<Self>, deque: &OwnedDeque<Job>, count: usize) {
        for job in (0..count).map_while(|_| deque.pop()) {
            // Thieves take the oldest first, but a fixed pool's worker that yields takes the newest.
            if job.data() != Arc::as_ptr(self).cast() {
                return deque.push(job);
            }
            // SAFETY: only `invite` makes a job that points at a gate, and gives it a reference.
            drop(unsafe { Arc::from_raw(job.data().cast::<Self>()) });
        }
    }

    /// Helps with the work, unless the gate is shut.
    ///
    /// # Safety
    /// It must be run as the job that `invite` made.
    unsafe fn accept(gate: *const (), runner: Runner<'_>) {
        // SAFETY: the caller promises that this is the job to which `invite` gave a reference.
        let gate = &unsafe { Arc::from_raw(gate.cast::<Self>()) };
        // The steal has already acquired the work; this only counts us in.
        let enter = |state| (state & SHUT == 0).then_some(state + HELPER);
        if gate.state.fetch_update(Relaxed, Relaxed, enter).is_err() {
            return;
        }
        // SAFETY: the update above counted us in before `SHUT`, so `run` waits until we leave.
        let SharedWork { frame, work } = unsafe { &*gate.shared.cast::<SharedWork<'_>>() };
        Context::run_part(runner, frame, frame.site, || {
            work(Participant { gate, runner, is_caller: false })
        });
        // The record belongs to the pool; the work may be gone as soon as we are out.
        let owner = frame.owner();
        // Pairs with the addition and the load in `run`.
        if gate.state.fetch_sub(HELPER, Release) == SHUT + HELPER {
            owner.waker.wake();
        }
    }
}

pub fn run(caller: Caller<'_>, helpers: Helpers, work: &Work<'_>) {
    let context = caller.context;
    let (Helpers::AtMost(count) | Helpers::OnFreeCpus(count)) = helpers;
    let shared = SharedWork { frame: caller.frame(), work };
    let gate = &Arc::new(Gate { state: AtomicUsize::new(0), shared: (&raw const shared).cast() });
    gate.invite(context.deque(), count);
    let runner @ Runner { pool, .. } = context.runner;
    let free = if matches!(helpers, Helpers::OnFreeCpus(_)) { pool.free_cpus() } else { count };
    pool.announce(count.min(free), context.env.origin);

    context.within(&shared.frame, || work(Participant { gate, runner, is_caller: true }));
    // Pairs with the subtraction in `accept`.
    let alone = gate.state.fetch_add(SHUT, Acquire) == 0;
    gate.withdraw(context.deque(), count);
    if !alone {
        // Pairs with the subtraction in `accept`.
        wait::help_until(context, &shared.frame, None, &|| gate.state.load(Acquire) == SHUT);
    }
    if shared.frame.panic.is_set() {
        shared.frame.fail_with(());
    }
}

pub fn run_kernel(pool: &Arc<Registry>, site: CallSite, helpers: usize, work: &(dyn Fn() + Sync)) {
    let helpers = helpers.min(pool.settings.threads - 1);
    Context::enter(pool, site, |caller| match helpers {
        0 => work(),
        _ => run(caller, Helpers::OnFreeCpus(helpers), &|_| work()),
    });
}
