//! What a thread runs or waits for, and where the user's code asked for it.

use std::panic::Location;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::untracked;

/// A kind of call into the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Join,
    Scope,
    Loop,
    Kernel,
    Task,
    Team,
    Install,
    Cancellable,
    Barrier,
    Latch,
    Blocking,
    Drop,
}

impl Call {
    /// In the order above.
    const ALL: [Self; 12] = {
        use Call::*;
        [
            Join,
            Scope,
            Loop,
            Kernel,
            Task,
            Team,
            Install,
            Cancellable,
            Barrier,
            Latch,
            Blocking,
            Drop,
        ]
    };
}

/// A call, and where the user's code made it.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub call: Call,
    pub at: &'static Location<'static>,
}

impl Site {
    #[inline]
    #[track_caller]
    pub fn here(call: Call) -> Self {
        Self { call, at: Location::caller() }
    }
}

/// What a thread runs or waits for.
#[derive(Clone, Copy, Debug)]
pub struct Errand {
    pub site: Site,
    /// The address of the call, barrier or task, to match waiters with what they wait for.
    pub id: usize,
}

/// An errand that other threads may read at any time. A read that races with a write can mix the
/// two, which garbles one line of one report.
#[derive(Default)]
pub struct Notice {
    call: untracked::AtomicUsize,
    at: untracked::AtomicPtr<Location<'static>>,
    id: untracked::AtomicUsize,
}

impl Notice {
    pub fn get(&self) -> Option<Errand> {
        // SAFETY: the pointer is null or came from a `&'static Location`.
        let at = unsafe { self.at.load(Relaxed).as_ref() }?;
        let site = Site { call: Call::ALL[self.call.load(Relaxed)], at };
        Some(Errand { site, id: self.id.load(Relaxed) })
    }

    pub fn set(&self, errand: Option<Errand>) {
        let Some(Errand { site, id }) = errand else {
            return self.at.store(ptr::null_mut(), Relaxed);
        };
        self.call.store(site.call as usize, Relaxed);
        self.id.store(id, Relaxed);
        self.at.store(ptr::from_ref(site.at).cast_mut(), Relaxed);
    }
}
