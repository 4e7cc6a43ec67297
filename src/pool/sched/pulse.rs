//! When a pool last moved. Its monitor tells those of the pools whose workers wait for it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sync::untracked;

/// A monitor that has been silent for this long may have missed anything.
const STALE: Duration = Duration::from_millis(200);

/// Times since an instant that all pools share.
#[derive(Clone, Copy)]
pub struct Motion {
    /// When a thread last computed or finished something.
    pub moved: Duration,
    pub finished: Duration,
}

/// In milliseconds. They guard no data, and a mix of two beats is as good as either.
#[derive(Default)]
pub struct Pulse {
    taken: untracked::AtomicU64,
    moved: untracked::AtomicU64,
    finished: untracked::AtomicU64,
}

impl Pulse {
    pub fn beat(&self, now: Duration, motion: Motion) {
        self.moved.store(motion.moved.as_millis() as u64, Relaxed);
        self.finished.store(motion.finished.as_millis() as u64, Relaxed);
        self.taken.store(now.as_millis() as u64, Relaxed);
    }

    pub fn read(&self, now: Duration) -> Motion {
        let read = |time: &untracked::AtomicU64| Duration::from_millis(time.load(Relaxed));
        if read(&self.taken) + STALE < now {
            return Motion { moved: now, finished: now };
        }
        Motion { moved: read(&self.moved), finished: read(&self.finished) }
    }
}
