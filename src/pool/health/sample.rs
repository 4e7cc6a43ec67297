//! The monitor's view of one thread, which it updates at each tick.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sched::{CallKind, Root, ThreadRecord};
use crate::sync::{Instant, OsThread};

/// A sleeping thread that used less than this share of a core since the last reading is blocked.
const BLOCKED_BELOW: f64 = 0.25;

/// Where the system does not say who sleeps, the clock must tell a blocked thread from one that is
/// short of a core. That takes a longer look, and a share that no scheduler would deal out.
const BLIND_LOOK: Duration = Duration::from_millis(250);
const BLIND_BLOCKED_BELOW: f64 = 0.05;
/// When threads compete for cores, the look grows by this much for each, and the share is this.
const BLIND_LOOK_PER_COMPETITOR: Duration = Duration::from_millis(50);
const BLIND_COMPETITOR_BLOCKED_BELOW: f64 = 0.002;

/// A worker that has not started after this long has a starter that is frozen.
const START_LIMIT: Duration = Duration::from_millis(500);

/// A thread has not moved while it uses no more than this, plus this share of a core. That is
/// enough to handle a signal now and then, and go back to sleep.
const NOISE: Duration = Duration::from_millis(1);
const NOISE_SHARE: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The record is free, or its worker is idle.
    Absent,
    /// On a core, or waiting for one.
    Computing,
    /// Blocked in something undeclared, so it holds a place and does not use it.
    Stuck,
    /// In a wait for something of this pool's.
    Waiting(CallKind),
    /// In `blocking`, or in a wait for another pool.
    Away,
}

/// What the samples of one tick have in common.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub now: Instant,
    /// How many threads compute, if together they keep a core busy.
    pub competitors: Option<usize>,
    /// How often to ask the system about a thread that is stuck, and about any other.
    pub stuck_interval: Duration,
    pub interval: Duration,
}

pub struct Sample {
    pub activity: Activity,
    pub root: Root,
    /// Whether it works for a detached task, as a worker or as its joiner.
    pub is_in_task: bool,
    /// When the thread took up work for that root.
    pub rooted: Instant,
    /// When it last started or finished something, ended a wait, or used a core.
    pub moved: Instant,
    /// The root that it worked for, if it has finished something since the last tick.
    pub finished: Option<Finished>,
    /// The share of a core that it used between the last two readings.
    pub load: f64,
    /// Whether it computes, and was not just caught between two sleeps.
    pub is_working: bool,
    /// Whether it uses little CPU, but the clock alone cannot tell yet that it is blocked.
    pub is_doubtful: bool,
    /// Whether it has given its place to a spare, until it finishes something.
    pub is_discounted: bool,
    /// Whether a stall report has covered it since it last moved.
    pub is_reported: bool,
    was_stuck: bool,
    thread: OsThread,
    counts: (usize, usize),
    /// The last reading of its CPU clock, and the time that it has used since it moved.
    reading: Option<(Instant, Duration)>,
    used_since_moved: Duration,
}

#[derive(Clone, Copy)]
pub struct Finished {
    pub root: Root,
    pub was_stuck: bool,
    /// Whether the thread has left that root.
    pub ends_root: bool,
}

impl Sample {
    pub fn new(record: &ThreadRecord, now: Instant) -> Self {
        Self {
            activity: Activity::Absent,
            root: record.status.root(),
            is_in_task: false,
            rooted: now,
            moved: now,
            finished: None,
            load: 0.0,
            is_working: false,
            is_doubtful: false,
            is_discounted: false,
            is_reported: false,
            was_stuck: false,
            thread: OsThread::default(),
            counts: record.status.counts(),
            reading: None,
            used_since_moved: Duration::ZERO,
        }
    }

    pub fn update(&mut self, record: &ThreadRecord, sampling: Sampling) {
        let status = &record.status;
        let (thread, root, counts) = (status.thread(), status.root(), status.counts());
        let was_stuck = self.is_stuck();
        let has_finished = counts.1 != self.counts.1;
        let ends_root = root != self.root || !record.is_taken();
        let finished = Finished { root: self.root, was_stuck: self.was_stuck, ends_root };
        self.finished = has_finished.then_some(finished);
        let runs = status.runs.get().filter(|_| record.is_taken());
        self.is_in_task = root.is_task() || runs.is_some_and(|it| it.site.kind == CallKind::Task);
        if has_finished || !record.is_taken() {
            (self.was_stuck, self.is_discounted) = (false, false);
        }
        if root != self.root {
            (self.root, self.rooted) = (root, sampling.now);
        }

        let declared = match status.waits.get().map(|call| call.site.kind) {
            _ if !record.is_taken() => Some(Activity::Absent),
            Some(_) if status.away.load(Relaxed) => Some(Activity::Away),
            kind => kind.map(Activity::Waiting),
        };
        let is_news = counts != self.counts || thread != self.thread;
        if is_news || declared == Some(Activity::Away) {
            self.mark_moved(sampling.now);
        }
        if declared.is_some() || thread != self.thread || self.reading.is_none() {
            self.activity = declared.unwrap_or(Activity::Computing);
            (self.reading, self.load, self.is_doubtful) = (None, 0.0, false);
        }
        (self.thread, self.counts) = (thread, counts);
        if declared.is_none() {
            self.read_clock(sampling, is_news, runs.is_some());
        }
        self.was_stuck |= self.is_stuck() || self.is_doubtful;
        self.is_working =
            self.activity == Activity::Computing && (!was_stuck || self.load >= BLOCKED_BELOW);
    }

    /// Whether the thread has neither started nor finished anything since this sample.
    pub fn is_current(&self, record: &ThreadRecord) -> bool {
        record.status.counts() == self.counts
    }

    fn read_clock(&mut self, sampling: Sampling, is_news: bool, has_job: bool) {
        let interval = if self.is_stuck() { sampling.stuck_interval } else { sampling.interval };
        let is_fresh = self.reading.is_some_and(|(read, _)| sampling.now - read < interval);
        if is_fresh && !(is_news && self.is_stuck()) {
            return;
        }
        let Some(clock) = self.thread.cpu_time() else {
            // With no clock, a job must be taken to compute. A worker with none may never have started.
            if has_job {
                self.mark_moved(sampling.now);
            }
            let is_late = sampling.now - self.moved >= START_LIMIT;
            return self.activity = if is_late { Activity::Stuck } else { Activity::Computing };
        };
        let Some((read, earlier)) = self.reading else {
            return self.reading = Some((sampling.now, clock));
        };
        let (used, look) = (clock.saturating_sub(earlier), sampling.now - read);
        let load = used.div_duration_f64(look.max(Duration::from_micros(1)));
        let is_blocked = match () {
            () if load >= BLOCKED_BELOW => Some(false),
            () if used.is_zero() && self.is_stuck() && !is_news => Some(true),
            () => self.thread.sleeps().or_else(|| looks_blocked(load, look, sampling.competitors)),
        };
        (self.load, self.is_doubtful) = (load, is_blocked.is_none());
        let Some(is_blocked) = is_blocked else { return };
        self.activity = if is_blocked { Activity::Stuck } else { Activity::Computing };
        self.reading = Some((sampling.now, clock));
        self.used_since_moved += used;
        if self.used_since_moved > NOISE + (sampling.now - self.moved).mul_f64(NOISE_SHARE) {
            self.mark_moved(sampling.now);
        }
    }

    fn mark_moved(&mut self, now: Instant) {
        (self.moved, self.used_since_moved, self.is_reported) = (now, Duration::ZERO, false);
    }

    pub fn is_stuck(&self) -> bool {
        self.activity == Activity::Stuck
    }
}

/// Judges by the clock alone, or gives `None` if the look has been too short.
fn looks_blocked(load: f64, look: Duration, competitors: Option<usize>) -> Option<bool> {
    let (needed, limit) = match competitors {
        Some(competitors) => {
            (BLIND_LOOK_PER_COMPETITOR * competitors as u32, BLIND_COMPETITOR_BLOCKED_BELOW)
        }
        None => (Duration::ZERO, BLIND_BLOCKED_BELOW),
    };
    (look >= needed.max(BLIND_LOOK)).then_some(load < limit)
}
