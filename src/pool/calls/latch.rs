//! A count that opens for good when it reaches zero.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::wait;
use crate::error::WaitError;
use crate::sched::{Call, CallKind, CallSite, WakerSet};
use crate::sync::AtomicUsize;

/// Lets tasks wait until something has happened a number of times.
///
/// It is safe inside tasks, since a waiter gives its place to a spare thread, and it also works
/// outside any pool.
///
/// ```
/// let pool = unsnag_pool::Pool::builder().threads(1).build()?;
/// let loaded = unsnag_pool::Latch::new(1);
/// pool.join(|| loaded.wait().unwrap(), || loaded.count_down());
/// # Ok::<(), unsnag_pool::BuildError>(())
/// ```
pub struct Latch {
    count: AtomicUsize,
    wakers: WakerSet,
}

impl Latch {
    /// A latch that opens after `count` calls of [`count_down`](Self::count_down).
    pub fn new(count: usize) -> Self {
        Self { count: AtomicUsize::new(count), wakers: WakerSet::default() }
    }

    /// Lowers the count by one, unless it is zero. Never waits.
    pub fn count_down(&self) {
        // Pairs with the load in `is_open`.
        if self.count.fetch_update(Release, Relaxed, |count| count.checked_sub(1)) == Ok(1) {
            self.wakers.wake_all();
        }
    }

    /// Whether the count is zero. What came before each `count_down` is then visible.
    pub fn is_open(&self) -> bool {
        // Pairs with the update in `count_down`.
        self.count.load(Acquire) == 0
    }

    /// Waits until the latch is open.
    ///
    /// # Errors
    /// If it is still shut, and a parallel call around this one has panicked or is cancelled.
    #[track_caller]
    pub fn wait(&self) -> Result<(), WaitError> {
        self.wait_for(CallSite::here(CallKind::Latch), None).map(drop)
    }

    /// Says whether the latch opened within `limit`.
    pub(super) fn wait_for(
        &self,
        site: CallSite,
        limit: Option<Duration>,
    ) -> Result<bool, WaitError> {
        if !self.is_open() {
            wait::block_until_interrupted(Call::on(self, site), &self.wakers, limit, || {
                self.is_open()
            });
        }
        if self.is_open() { Ok(true) } else { wait::interruption().map_or(Ok(false), Err) }
    }

    /// Waits until the latch is open, through panics and cancellation.
    pub(super) fn wait_regardless(&self, site: CallSite) {
        let waker = self.wakers.insert();
        wait::block_until(Call::on(self, site), None, &[*waker], None, || self.is_open());
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }
}

impl fmt::Debug for Latch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latch").field("count", &self.count()).finish()
    }
}
