//! A count that opens for good when it reaches zero.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{fmt, ptr};

use super::bell::Bells;
use super::errand::{Call, Errand, Site};
use super::error::WaitError;
use super::wait;
use crate::sync::AtomicUsize;

/// Lets tasks wait until something has happened a number of times.
///
/// It is safe inside tasks, since a waiter gives its place to a spare thread, and it also works
/// outside any pool.
///
/// ```
/// let pool = unsnag::Pool::builder().threads(1).build()?;
/// let loaded = unsnag::Latch::new(1);
/// pool.join(|| loaded.wait().unwrap(), || loaded.count_down());
/// # Ok::<(), unsnag::BuildError>(())
/// ```
pub struct Latch {
    count: AtomicUsize,
    bells: Bells,
}

impl Latch {
    /// A latch that opens after `count` calls of [`count_down`](Self::count_down).
    pub fn new(count: usize) -> Self {
        Self { count: AtomicUsize::new(count), bells: Bells::new() }
    }

    /// Lowers the count by one, unless it is zero. Never waits.
    pub fn count_down(&self) {
        // Pairs with the load in `is_open`.
        if self.count.fetch_update(Release, Relaxed, |count| count.checked_sub(1)) == Ok(1) {
            self.bells.ring();
        }
    }

    /// Whether the count is zero. What came before each `count_down` is then visible.
    pub fn is_open(&self) -> bool {
        self.count.load(Acquire) == 0
    }

    /// Waits until the latch is open.
    ///
    /// # Errors
    /// If it is still shut, and a parallel call around this one has panicked or is cancelled.
    #[track_caller]
    pub fn wait(&self) -> Result<(), WaitError> {
        self.wait_for(Site::here(Call::Latch), None).map(drop)
    }

    /// Says whether the latch opened within `limit`.
    pub(super) fn wait_for(&self, site: Site, limit: Option<Duration>) -> Result<bool, WaitError> {
        if !self.is_open() {
            wait::block_until_interrupted(self.errand(site), &self.bells, limit, || self.is_open());
        }
        if self.is_open() { Ok(true) } else { wait::interruption().map_or(Ok(false), Err) }
    }

    /// Waits until the latch is open, through panics and cancellation.
    pub(super) fn wait_regardless(&self, site: Site) {
        wait::block_until(self.errand(site), None, &[self.bells.enlist().bell()], None, || {
            self.is_open()
        });
    }

    fn errand(&self, site: Site) -> Errand {
        Errand { site, id: ptr::from_ref(self).addr() }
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
