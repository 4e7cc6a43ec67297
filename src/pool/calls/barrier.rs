//! A barrier whose waiters give their places away.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::wait;
use crate::error::WaitError;
use crate::sched::{Call, CallKind, CallSite, WakerSet};
use crate::sync::AtomicU64;

/// The low half of the state counts arrivals, and the high half rounds.
const ROUND: u64 = 1 << 32;

/// Makes a number of tasks wait for each other, again and again.
///
/// Unlike std's, it is safe inside tasks: a waiter gives its place to a spare thread, so there may
/// be more parties than the pool has threads. It also works outside any pool.
///
/// ```
/// let pool = unsnag_pool::Pool::builder().threads(2).build()?;
/// let barrier = unsnag_pool::Barrier::new(8);
/// pool.scope(|scope| {
///     for _ in 0..8 {
///         scope.spawn(|_| barrier.wait().unwrap());
///     }
/// });
/// # Ok::<(), unsnag_pool::BuildError>(())
/// ```
pub struct Barrier {
    parties: u64,
    state: AtomicU64,
    pub(super) wakers: WakerSet,
}

impl Barrier {
    /// A barrier that opens each time `parties` threads wait at it. With 0 or 1 it is always open.
    pub fn new(parties: usize) -> Self {
        Self { parties: parties as u64, state: AtomicU64::new(0), wakers: WakerSet::default() }
    }

    /// Waits until all parties have arrived. What each did before is then visible to all.
    ///
    /// # Errors
    /// If a parallel call around this one has panicked or is cancelled. The wait then does not
    /// count as an arrival, and the barrier stays usable.
    #[track_caller]
    pub fn wait(&self) -> Result<(), WaitError> {
        self.wait_unless(CallSite::here(CallKind::Barrier), || None)
    }

    /// Also gives up when `broken` returns an error. Whoever causes that wakes `wakers`.
    pub(super) fn wait_unless(
        &self,
        site: CallSite,
        broken: impl Fn() -> Option<WaitError>,
    ) -> Result<(), WaitError> {
        let failure = || wait::interruption().or_else(&broken);
        if let Some(error) = failure() {
            return Err(error);
        }
        let is_last = |state: u64| state % ROUND + 1 >= self.parties;
        let arrive = |state: u64| match is_last(state) {
            true => Some((state - state % ROUND).wrapping_add(ROUND)),
            false => Some(state + 1),
        };
        // Pairs with the earlier arrivals, and the last arrival pairs with the two reads below.
        let (Ok(found) | Err(found)) = self.state.fetch_update(AcqRel, Relaxed, arrive);
        if is_last(found) {
            self.wakers.wake_all();
            return Ok(());
        }

        let is_our_round = |state: u64| state / ROUND == found / ROUND;
        // Pairs with the last arrival.
        let over = || !is_our_round(self.state.load(Acquire)) || broken().is_some();
        wait::block_until_interrupted(Call::on(self, site), &self.wakers, None, over);

        let withdraw = |state| is_our_round(state).then(|| state - 1);
        // Pairs with the last arrival, if that came first.
        match self.state.fetch_update(Acquire, Acquire, withdraw) {
            Ok(_) => Err(failure().expect("a wait in an open round ends only by failure")),
            Err(_) => Ok(()),
        }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrived = self.state.load(Relaxed) % ROUND;
        f.debug_struct("Barrier")
            .field("parties", &self.parties)
            .field("arrived", &arrived)
            .finish()
    }
}
