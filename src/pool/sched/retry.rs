//! Spaces out attempts to start a thread, so that a refusal does not slow every later call.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sync::{Instant, untracked};

const INTERVAL: Duration = Duration::from_millis(50);

pub struct Retry {
    born: Instant,
    /// Microseconds from `born`, or 0 for at once.
    due: untracked::AtomicU64,
}

impl Default for Retry {
    fn default() -> Self {
        Self { born: Instant::now(), due: 0.into() }
    }
}

impl Retry {
    fn after(&self, wait: Duration) -> u64 {
        (self.born.elapsed() + wait).as_micros() as u64
    }

    pub fn is_due(&self) -> bool {
        let due = self.due.load(Relaxed);
        due == 0 || due <= self.after(Duration::ZERO)
    }

    pub fn is_postponed(&self) -> bool {
        self.due.load(Relaxed) != 0
    }

    pub fn postpone(&self) {
        self.due.store(self.after(INTERVAL), Relaxed);
    }

    pub fn reset(&self) {
        self.due.store(0, Relaxed);
    }
}
