//! Decides when the waiters of a fixed pool may run more than their own calls.
//!
//! Such a pool has no spares, so a waiter may be the only thread left for a job that a blocked thread
//! needs. But a waiter may also hold a lock, so it is the last resort.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::sample::{Activity, Sample};
use crate::sched::{Motion, Pulse, Reach, Registry, Root, ThreadRecord, Ticket};
use crate::sync::Instant;

/// How long nothing must move before a waiter runs what was spawned within its call.
const FIRST_WAIT: Duration = Duration::from_millis(50);
/// A thread that polls looks like one that computes. So the first step also comes once jobs have been
/// queued for the stall time, and the second once a call has finished nothing for so many times that.
const STALLS_OF_COMPUTING: u32 = 6;

pub struct Widening {
    motion: Motion,
    /// When each outermost call last finished something.
    progress: HashMap<Root, Duration>,
    queued_since: Option<Duration>,
    /// For each worker that waits for another pool, by index.
    awaited: HashMap<usize, Arc<Pulse>>,
}

/// A waiter whose reach should be raised.
pub struct Raise<'a> {
    record: &'a ThreadRecord,
    ticket: Ticket,
    pub reach: Reach,
}

impl Raise<'_> {
    pub fn apply(self) {
        self.record.raise(self.ticket, self.reach);
    }
}

fn clock(now: Instant) -> Duration {
    static START: OnceBox<Instant> = OnceBox::new();
    now - *START.get_or_init(|| Box::new(now))
}

impl Widening {
    pub fn new(now: Instant) -> Self {
        let (motion, (progress, awaited)) =
            (Motion { moved: clock(now), finished: clock(now) }, Default::default());
        Self { motion, progress, queued_since: None, awaited }
    }

    /// Notes what has moved, here and in the pools that workers wait for. Every pool does this.
    pub fn take_pulse(&mut self, pool: &Registry, samples: &[Vec<Sample>; 2], now: Instant) {
        let now = clock(now);
        let earlier = std::mem::take(&mut self.progress);
        for sample in samples.iter().flatten() {
            if sample.activity != Activity::Absent {
                self.progress.insert(sample.root, *earlier.get(&sample.root).unwrap_or(&now));
            }
            if sample.is_working {
                self.motion.moved = now;
            }
        }
        for finished in samples.iter().flatten().filter_map(|sample| sample.finished) {
            self.note(finished.root, Motion { moved: now, finished: now });
        }
        for (record, sample) in pool.workers.records.iter().zip(&samples[0]) {
            let known = self.awaited.remove(&record.index);
            let seat = record.seat.as_ref().filter(|_| sample.activity == Activity::Away);
            if let Some(pulse) = seat.and_then(|seat| seat.awaited.exchange(None).or(known)) {
                self.note(sample.root, pulse.read(now));
                self.awaited.insert(record.index, pulse);
            }
        }
        pool.monitor.pulse.beat(now, self.motion);
    }

    fn note(&mut self, root: Root, Motion { moved, finished }: Motion) {
        self.motion.moved = self.motion.moved.max(moved);
        self.motion.finished = self.motion.finished.max(finished);
        self.progress.entry(root).and_modify(|last| *last = finished.max(*last));
    }

    /// `workers` are the samples of the pool's workers, and `queued` says whether any job waits.
    pub fn decide<'a>(
        &mut self,
        pool: &'a Registry,
        workers: &[Sample],
        now: Instant,
        queued: bool,
    ) -> Vec<Raise<'a>> {
        let (now, stall_time) = (clock(now), pool.settings.stall_time);
        self.queued_since = queued.then(|| self.queued_since.unwrap_or(now));
        let Some(queued_since) = self.queued_since else { return Vec::new() };
        let since = |time: Duration| now.saturating_sub(time.max(queued_since));
        let still = since(self.motion.moved);
        let raise = |(record, sample): (&'a ThreadRecord, &Sample)| {
            let quiet = since(*self.progress.get(&sample.root)?);
            let reach = if still >= stall_time || quiet / STALLS_OF_COMPUTING >= stall_time {
                Reach::Anything
            } else {
                (still >= FIRST_WAIT || now - queued_since >= stall_time)
                    .then_some(Reach::Spawned)?
            };
            let ticket = record.seat.as_ref()?.grant.if_below(reach)?;
            // Or else it is a later wait than the one that the sample saw.
            sample.is_current(record).then_some(Raise { record, ticket, reach })
        };
        pool.workers.records.iter().map(|record| &**record).zip(workers).filter_map(raise).collect()
    }
}
