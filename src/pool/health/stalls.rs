//! Decides which threads have stalled: those that stand still, with no work in sight to explain it.

use std::collections::HashSet;

use super::sample::{Activity, Sample};
use crate::sched::{CallKind, Registry, Settings};
use crate::sync::Instant;

/// Marks the threads that have stalled as reported, and says whether any of them is news.
pub fn find_new(samples: &mut [&mut Sample], now: Instant, pool: &Registry) -> bool {
    let Settings { stall_time, is_fixed, .. } = pool.settings;
    let is_still = |sample: &Sample| now - sample.moved >= stall_time;
    let is_suspect = |sample: &Sample| {
        matches!(sample.activity, Activity::Stuck | Activity::Waiting(_))
            && is_still(sample)
            && !sample.is_reported
    };
    if !samples.iter().any(|sample| is_suspect(sample)) {
        return false;
    }
    // A thread that is short of a core may not have moved, but it will.
    let movers = || samples.iter().filter(|it| it.activity == Activity::Computing || !is_still(it));
    let moving: HashSet<_> = movers().map(|sample| sample.root).collect();
    let tasks_move =
        samples.iter().any(|sample| sample.is_in_task && moving.contains(&sample.root));
    let long_task_moves = movers().any(|it| {
        it.root.is_task() && it.activity != Activity::Absent && now - it.rooted >= stall_time / 2
    });

    let waiting = samples.iter().filter(|it| matches!(it.activity, Activity::Waiting(_)));
    let awaited: HashSet<_> = waiting.map(|sample| sample.root).collect();

    let mut is_news = false;
    for sample in samples.iter_mut().filter(|sample| is_suspect(sample)) {
        let is_explained = match sample.activity {
            // Its programs cannot declare blocking, and a lone task may rightly sleep for hours.
            Activity::Stuck if is_fixed => {
                let is_missed = !sample.root.is_task() || awaited.contains(&sample.root);
                moving.contains(&sample.root) || !is_missed && !pool.deques.has_work()
            }
            // Its calls may queue behind others, and a cycle of waits is reported when it is widened.
            _ if is_fixed => true,
            Activity::Waiting(_) if moving.contains(&sample.root) => true,
            // A missing party has been at work for as long as the others have waited.
            Activity::Waiting(CallKind::Barrier) => sample.root.is_task() && long_task_moves,
            // Any detached task may be the one that is joined, or that counts a latch down.
            Activity::Waiting(_) => tasks_move,
            _ => false,
        };
        sample.is_reported = !is_explained;
        is_news |= !is_explained;
    }
    is_news
}
