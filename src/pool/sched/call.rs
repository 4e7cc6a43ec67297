//! What a thread runs or waits for, and where the user's code asked for it.

use std::panic::Location;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::untracked;

/// A kind of call into the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CallKind {
    Join,
    Scope,
    Loop,
    Kernel,
    Task,
    Team,
    Install,
    Broadcast,
    Cancellable,
    Barrier,
    Latch,
    Blocking,
    Drop,
}

/// A kind of call, and where the user's code made it.
#[derive(Clone, Copy, Debug)]
pub struct CallSite {
    pub kind: CallKind,
    pub at: &'static Location<'static>,
}

impl CallSite {
    #[inline]
    #[track_caller]
    pub fn here(kind: CallKind) -> Self {
        Self { kind, at: Location::caller() }
    }
}

/// One particular call, which a thread runs or waits for.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub site: CallSite,
    /// The address of the call, barrier or task, or 0. It links waiters to what they wait for.
    pub id: usize,
}

impl Call {
    /// A call that is known by the address of `object`.
    pub fn on<T>(object: &T, site: CallSite) -> Self {
        Self { site, id: ptr::from_ref(object).addr() }
    }
}

/// An `Option<Call>` that other threads may read at any time. A read that races with a write can
/// mix the two, which garbles one line of one report.
#[derive(Default)]
pub struct AtomicCall {
    kind: untracked::AtomicU8,
    at: untracked::AtomicPtr<Location<'static>>,
    id: untracked::AtomicUsize,
}

impl AtomicCall {
    pub fn get(&self) -> Option<Call> {
        // SAFETY: `set` stores only null or a `&'static Location`.
        let at = unsafe { self.at.load(Relaxed).as_ref() }?;
        // SAFETY: `set` stores only a `CallKind`, and the initial 0 is the first of them.
        let kind = unsafe { std::mem::transmute::<u8, CallKind>(self.kind.load(Relaxed)) };
        Some(Call { site: CallSite { kind, at }, id: self.id.load(Relaxed) })
    }

    pub fn set(&self, call: Option<Call>) {
        let Some(Call { site, id }) = call else {
            return self.at.store(ptr::null_mut(), Relaxed);
        };
        self.kind.store(site.kind as u8, Relaxed);
        self.id.store(id, Relaxed);
        self.at.store(ptr::from_ref(site.at).cast_mut(), Relaxed);
    }
}
