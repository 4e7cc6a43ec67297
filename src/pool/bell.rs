//! Sleeping and waking, with no lock on either side.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::task::Waker;
use std::time::Duration;

use super::list::List;
use super::slot::Slot;
use crate::sync::{self, AtomicBool, Instant, Parked, SAFETY_NETS, fence};

/// Wakes one sleeper. The sleeper arms it and then checks its condition; the other side makes the
/// condition true and then rings.
pub struct Bell(Slot<Waker>);

// Arming and ringing are both exchanges. Whichever is second acquires what the first did: the
// ringer finds the waker, or the sleeper finds its condition true.
impl Bell {
    pub fn new() -> Self {
        Self(Slot::new())
    }

    pub fn arm(&self, waker: Waker) {
        self.0.exchange(Some(waker));
    }

    pub fn disarm(&self) {
        self.0.exchange(None);
    }

    /// Says whether there was a sleeper.
    pub fn ring(&self) -> bool {
        self.0.exchange(None).map(Waker::wake).is_some()
    }
}

/// Wakes any number of sleepers.
pub struct Bells(List<Hook>);

struct Hook {
    taken: AtomicBool,
    bell: Bell,
}

/// A bell that is rung with all the others, for as long as this is held.
pub struct Enlisted<'a>(&'a Hook);

impl Bells {
    pub fn new() -> Self {
        Self(List::new())
    }

    pub fn enlist(&self) -> Enlisted<'_> {
        // Pairs with the store in `Enlisted::drop`.
        let free = |hook: &Hook| !hook.taken.load(Relaxed) && !hook.taken.swap(true, Acquire);
        let hook = self.0.iter().find(|hook| free(hook)).unwrap_or_else(|| {
            self.0.push(Hook { taken: AtomicBool::new(true), bell: Bell::new() })
        });
        // Pairs with the fence in `ring`: it finds our hook, or we find our condition true.
        fence(SeqCst);
        Enlisted(hook)
    }

    pub fn ring(&self) {
        // Pairs with the fence in `enlist`.
        fence(SeqCst);
        for hook in self.0.iter() {
            hook.bell.ring();
        }
    }
}

impl Enlisted<'_> {
    pub fn bell(&self) -> &Bell {
        &self.0.bell
    }
}

impl Drop for Enlisted<'_> {
    fn drop(&mut self) {
        // Pairs with the swap in `enlist`.
        self.0.taken.store(false, Release);
    }
}

/// How soon a sleeper looks for a wake-up that was lost. The interval doubles from `first` to
/// `longest`, so a lost wake-up costs about as long again as the wait had lasted.
#[derive(Clone, Copy)]
pub struct Patience {
    first: Duration,
    longest: Duration,
}

impl Patience {
    /// A thread that has work to go on with.
    pub const WAITER: Self =
        Self { first: Duration::from_millis(2), longest: Duration::from_secs(2) };
    /// A worker with nothing to do. No call waits for it, and the monitor covers for it.
    pub const IDLE: Self =
        Self { first: Duration::from_millis(50), longest: Duration::from_secs(60) };
}

/// Sleeps until a bell rings, `ready` is true or `limit` has passed. Returns `WakeLost` if that
/// took a time-out that a wake-up should have spared.
pub fn sleep(
    bells: &[&Bell],
    patience: Patience,
    limit: Option<Duration>,
    mut ready: impl FnMut() -> bool,
) -> Parked {
    for bell in bells {
        bell.arm(sync::current_waker());
    }
    let start = Instant::now();
    let mut interval = if SAFETY_NETS { patience.first } else { Duration::MAX };
    let outcome = loop {
        if ready() {
            break Parked::Woken;
        }
        let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
        if left.is_zero() {
            break Parked::TimedOut;
        }
        match sync::park(interval.min(left)) {
            Parked::TimedOut if SAFETY_NETS => interval = (interval * 2).min(patience.longest),
            Parked::TimedOut => {}
            outcome => break outcome,
        }
    };
    for bell in bells {
        bell.disarm();
    }
    outcome
}
