//! The monitor's judgement of one thread, from one sample to the next.

use std::time::Duration;

use super::errand::Call;
use super::seat::Status;
use crate::sync::{Instant, OsThread};

/// A sleeping thread that used less than this share of a core since the last sample is blocked.
const BLOCKED_BELOW: f64 = 0.25;

/// Where the system says nothing about threads, one that has been in the same job this long is
/// taken to be blocked.
const BLIND_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// On a core, or waiting for one.
    Computing,
    /// In a wait that the pool knows of.
    Waiting,
    /// Holds a place and does not use it.
    Stuck,
}

pub struct Pulse {
    thread: OsThread,
    progress: usize,
    cpu_time: Option<Duration>,
    taken: Instant,
    /// When the thread last started a job or ended a wait.
    progressed: Instant,
    /// When it last did that or used a core.
    moved: Instant,
    verdict: Verdict,
    /// Whether a stall report has covered it since it last moved.
    reported: bool,
}

impl Pulse {
    pub fn take(status: &Status, earlier: Option<Self>) -> Self {
        let (thread, progress, now) = (status.thread(), status.progress(), Instant::now());
        let waits = status.waits.get().map(|errand| errand.site.call);
        // The pool's own waits wake now and then to check, which is not movement.
        let runs_user_code = matches!(waits, None | Some(Call::Blocking));
        let cpu_time = runs_user_code.then(|| thread.cpu_time()).flatten();
        let verdict = if waits.is_some() { Verdict::Waiting } else { Verdict::Computing };
        let mut pulse = Self {
            thread,
            progress,
            cpu_time,
            taken: now,
            progressed: now,
            moved: now,
            verdict,
            reported: false,
        };

        let Some(earlier) = earlier.filter(|earlier| earlier.thread == thread) else {
            return pulse;
        };
        if earlier.progress == progress {
            pulse.progressed = earlier.progressed;
        }
        let used = cpu_time.zip(earlier.cpu_time).map(|(now, then)| now.saturating_sub(then));
        let asleep = match used {
            Some(used) => {
                used < (now - earlier.taken).mul_f64(BLOCKED_BELOW) && !thread.is_runnable()
            }
            None => now - pulse.progressed >= BLIND_PATIENCE,
        };
        if asleep && waits.is_none() {
            pulse.verdict = Verdict::Stuck;
        }
        if earlier.progress == progress
            && (!runs_user_code || asleep && used == Some(Duration::ZERO))
        {
            (pulse.moved, pulse.reported) = (earlier.moved, earlier.reported);
        }
        pulse
    }

    pub fn is_computing(&self) -> bool {
        self.verdict == Verdict::Computing
    }

    pub fn is_stuck(&self) -> bool {
        self.verdict == Verdict::Stuck
    }

    /// Says whether that is new.
    pub fn mark_reported(&mut self) -> bool {
        !std::mem::replace(&mut self.reported, true)
    }

    pub fn still_for(&self) -> Duration {
        self.taken - self.moved
    }
}
