//! Decides which threads have stalled: those that stand still, with no work in sight to explain it.

use std::collections::HashSet;
use std::time::Duration;

use super::errand::Call;
use super::pulse::{Activity, Pulse};
use crate::sync::Instant;

/// Marks the threads that have stalled as reported, and says whether any of them is news.
pub fn find_new(pulses: &mut [&mut Pulse], now: Instant, stall_time: Duration) -> bool {
    let is_still = |pulse: &Pulse| now - pulse.moved >= stall_time;
    let is_suspect = |pulse: &Pulse| {
        matches!(pulse.activity, Activity::Stuck | Activity::Waiting(_))
            && is_still(pulse)
            && !pulse.is_reported
    };
    if !pulses.iter().any(|pulse| is_suspect(pulse)) {
        return false;
    }
    // A thread that is short of a core may not have moved, but it will.
    let movers = || pulses.iter().filter(|it| it.activity == Activity::Computing || !is_still(it));
    let moving: HashSet<_> = movers().map(|pulse| pulse.root).collect();
    let tasks_move = pulses.iter().any(|pulse| pulse.is_in_task && moving.contains(&pulse.root));
    let long_task_moves = movers().any(|it| {
        it.root.is_task() && it.activity != Activity::Absent && now - it.rooted >= stall_time / 2
    });

    let mut is_news = false;
    for pulse in pulses.iter_mut().filter(|pulse| is_suspect(pulse)) {
        let is_explained = match pulse.activity {
            Activity::Waiting(_) if moving.contains(&pulse.root) => true,
            // A missing party has been at work for as long as the others have waited.
            Activity::Waiting(Call::Barrier) => pulse.root.is_task() && long_task_moves,
            // Any detached task may be the one that is joined, or that counts a latch down.
            Activity::Waiting(_) => tasks_move,
            _ => false,
        };
        pulse.is_reported = !is_explained;
        is_news |= !is_explained;
    }
    is_news
}
