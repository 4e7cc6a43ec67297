//! Decides when undeclared blocking earns spares: only while nothing finishes in the same call.
//!
//! A spare cures starvation. Where a slow consumer merely holds producers back, it would only put
//! more of them in flight, and a pool's size is also its user's bound on memory and load.

use std::collections::HashMap;
use std::time::Duration;

use super::sample::{Activity, Sample};
use crate::sched::Root;
use crate::sync::Instant;

/// How long nothing must finish before the first spare, until a call has shown that it is slow.
const FIRST_WAIT: Duration = Duration::from_millis(35);
/// Each doubling waits this much longer than the last, up to a limit: 512 spares take three seconds.
const WAIT_STEP: Duration = Duration::from_millis(100);
const LONGEST_STEP: Duration = Duration::from_millis(400);
/// How long new spares have to start. After that, only those that block stay discounted.
const START_TIME: Duration = Duration::from_millis(60);
/// After a wait that ended with no spare's help, the next may be this many times as long.
const PATIENCE_FACTOR: u32 = 4;
/// A wait that is longer than this has brought every spare already.
const MOST_PATIENCE: Duration = Duration::from_secs(8);
/// Calls may share a slow consumer, so each learns from the others, up to this much.
const MOST_SHARED_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Spares {
    /// For each call that has a thread, by `Root::group`.
    calls: HashMap<Root, Starvation>,
    shared_patience: Duration,
}

/// What the monitor should do.
#[derive(Default)]
pub struct Decision {
    /// How many running threads should not count against the places.
    pub discounted: usize,
    /// How many of those are new.
    pub granted: usize,
    /// Whether spares are starting, so that it is worth looking again soon.
    pub is_starting: bool,
}

/// A call's state since it last finished something.
struct Starvation {
    quiet_since: Instant,
    patience: Duration,
    grants: Option<Grants>,
    /// Discounts that were granted, and that no stuck thread has been given yet.
    credit: usize,
    /// Whether every thread has been seen to block since the last grant, so that it cured nothing.
    is_in_vain: bool,
    tally: Tally,
}

#[derive(Clone, Copy)]
struct Grants {
    first: Instant,
    last: Instant,
    count: u32,
}

/// The call's threads at this tick.
#[derive(Default)]
struct Tally {
    present: usize,
    computing: usize,
    undiscounted: usize,
}

impl Starvation {
    fn new(now: Instant) -> Self {
        Self {
            quiet_since: now,
            patience: Duration::ZERO,
            grants: None,
            credit: 0,
            is_in_vain: true,
            tally: Tally::default(),
        }
    }

    /// A thread that was stuck has finished its job.
    fn end(&mut self, now: Instant) {
        if self.is_in_vain {
            // Counted from the first grant, or the time spent being patient would raise patience.
            let lasted = now - self.grants.map_or(self.quiet_since, |grants| grants.first);
            self.patience = self.patience.max(lasted * PATIENCE_FACTOR).min(MOST_PATIENCE);
        }
        *self = Self { patience: self.patience, ..Self::new(now) };
    }

    fn is_due(&self, now: Instant, shared_patience: Duration) -> bool {
        let quiet = now - self.quiet_since;
        match self.grants {
            None => quiet >= FIRST_WAIT.max(self.patience).max(shared_patience),
            Some(Grants { last, count, .. }) => {
                quiet.min(now - last) >= (WAIT_STEP * count).min(LONGEST_STEP)
            }
        }
    }

    /// Doubles the spares that the call has had, and says how many that adds.
    fn grant(&mut self, now: Instant) -> usize {
        let grants = self.grants.get_or_insert(Grants { first: now, last: now, count: 0 });
        // Never more than are blocked already, which also keeps the shift in range.
        let doubled = 1 << grants.count.saturating_sub(1).min(self.tally.present.ilog2());
        (grants.last, grants.count) = (now, grants.count + 1);
        (self.credit, self.is_in_vain) = (doubled, false);
        doubled
    }

    fn is_starting(&self, now: Instant) -> bool {
        self.grants.is_some_and(|grants| now - grants.last < START_TIME)
    }
}

impl Spares {
    /// With nothing queued, no call starves, and none has anything to be patient about.
    pub fn note_empty_queue(&mut self, now: Instant) {
        self.shared_patience = Duration::ZERO;
        for call in self.calls.values_mut() {
            (call.patience, call.quiet_since) = (Duration::ZERO, now);
            call.grants.iter_mut().for_each(|grants| grants.first = now);
        }
    }

    /// `is_starved` says whether work is queued and no thread can be had for it.
    pub fn decide(
        &mut self,
        samples: &mut [&mut Sample],
        now: Instant,
        is_starved: bool,
    ) -> Decision {
        self.note_finished(samples, now);
        self.count_threads(samples, now);
        let mut decision = Decision::default();
        for call in self.calls.values_mut() {
            let needs_spare = is_starved && call.tally.undiscounted > call.credit;
            if needs_spare && call.is_due(now, self.shared_patience) {
                decision.granted += call.grant(now);
            } else if call.tally.computing == 0 {
                call.is_in_vain = true;
            }
        }
        for sample in samples.iter_mut().filter(|sample| sample.is_stuck()) {
            let call = self.calls.get_mut(&sample.root.group()).expect("it was just counted");
            if !sample.is_discounted && call.credit > 0 {
                (sample.is_discounted, call.credit) = (true, call.credit - 1);
            }
            decision.discounted += usize::from(sample.is_discounted);
        }
        for call in self.calls.values().filter(|call| call.is_starting(now)) {
            decision.discounted += call.credit;
            decision.is_starting |= !call.is_in_vain;
        }
        decision
    }

    fn note_finished(&mut self, samples: &[&mut Sample], now: Instant) {
        let finished = || samples.iter().filter_map(|sample| sample.finished);
        for finished in finished().filter(|finished| finished.was_stuck) {
            if let Some(call) = self.calls.get_mut(&finished.root.group()) {
                call.end(now);
                let patience = call.patience.min(MOST_SHARED_PATIENCE);
                self.shared_patience = self.shared_patience.max(patience);
            }
        }
        // Detached tasks have nothing to do with each other, so one that only works on is no progress.
        for finished in finished().filter(|it| it.ends_root || !it.root.is_task()) {
            self.calls.entry(finished.root.group()).and_modify(|call| call.quiet_since = now);
        }
    }

    fn count_threads(&mut self, samples: &[&mut Sample], now: Instant) {
        self.calls.values_mut().for_each(|call| call.tally = Tally::default());
        for sample in samples.iter().filter(|sample| sample.activity != Activity::Absent) {
            let call =
                self.calls.entry(sample.root.group()).or_insert_with(|| Starvation::new(now));
            call.tally.present += 1;
            call.tally.computing +=
                usize::from(sample.activity == Activity::Computing && !sample.is_doubtful);
            call.tally.undiscounted += usize::from(sample.is_stuck() && !sample.is_discounted);
        }
        self.calls.retain(|_, call| call.tally.present > 0);
    }
}
