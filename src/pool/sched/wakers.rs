//! Sleeping and waking, with no lock on either side.

use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::task::Waker;
use std::time::Duration;

use scopeguard::guard;

use super::list::List;
use super::slot::Slot;
use crate::sync::{self, AtomicBool, Instant, Parked, SAFETY_NETS, fence};

/// Wakes one sleeper. The sleeper registers and then checks its condition; the other side makes the
/// condition true and then wakes.
///
/// Both are exchanges, and the second acquires what came before the first. So either `wake` finds
/// the sleeper, or the sleeper finds its condition true.
#[derive(Default)]
pub struct AtomicWaker(Slot<Waker>);

impl AtomicWaker {
    pub fn register(&self, waker: Waker) {
        self.0.exchange(Some(waker));
    }

    /// Says whether there was a sleeper.
    pub fn wake(&self) -> bool {
        self.0.exchange(None).map(Waker::wake).is_some()
    }
}

/// Wakes any number of sleepers.
#[derive(Default)]
pub struct WakerSet(List<Entry>);

struct Entry {
    taken: AtomicBool,
    waker: AtomicWaker,
}

impl WakerSet {
    /// Lends a waker that `wake_all` wakes, until the result is dropped.
    pub fn insert(&self) -> impl Deref<Target = &AtomicWaker> {
        // Pairs with the store below, by the entry's last user.
        let take = |entry: &Entry| !entry.taken.load(Relaxed) && !entry.taken.swap(true, Acquire);
        let new = || Entry { taken: AtomicBool::new(true), waker: AtomicWaker::default() };
        let entry = self.0.claim_or_push(None, take, new);
        // Pairs with the fence in `wake_all`: it finds our entry, or we find our condition true.
        fence(SeqCst);
        // Pairs with the swap above, by the entry's next user.
        guard(&entry.waker, |_| entry.taken.store(false, Release))
    }

    pub fn wake_all(&self) {
        // Pairs with the fence in `insert`.
        fence(SeqCst);
        for entry in self.0.iter() {
            entry.waker.wake();
        }
    }
}

/// How soon a sleeper looks for a wake-up that was lost. The interval doubles from `first` to
/// `longest`, so a lost wake-up costs about as long again as the wait had lasted.
#[derive(Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// A thread that has work to go on with.
    pub const WAITER: Self =
        Self { first: Duration::from_millis(2), longest: Duration::from_secs(2) };
    /// A waiter that may run jobs which are no part of its call. Nobody wakes it for those.
    pub const WIDENED: Self =
        Self { first: Duration::from_millis(1), longest: Duration::from_millis(20) };
    /// A worker with nothing to do. The monitor covers for it, if there is another worker.
    pub const IDLE: Self =
        Self { first: Duration::from_millis(50), longest: Duration::from_secs(2) };
}

/// Sleeps until one of `wakers` is woken, `ready` is true or `limit` has passed. Returns
/// `WakeLost` if a wake-up was sent, but only a time-out ended the sleep.
pub fn sleep(
    wakers: &[&AtomicWaker],
    backoff: Backoff,
    limit: Option<Duration>,
    mut ready: impl FnMut() -> bool,
) -> Parked {
    for waker in wakers {
        waker.register(sync::current_waker());
    }
    let start = Instant::now();
    let mut interval = if SAFETY_NETS { backoff.first } else { Duration::MAX };
    let outcome = loop {
        if ready() {
            break Parked::Woken;
        }
        let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
        if left.is_zero() {
            break Parked::TimedOut;
        }
        match sync::park(interval.min(left)) {
            Parked::TimedOut if SAFETY_NETS => interval = (interval * 2).min(backoff.longest),
            Parked::TimedOut => {}
            outcome => break outcome,
        }
    };
    for waker in wakers {
        waker.0.exchange(None);
    }
    outcome
}
