//! `team`: bodies that all run at once, each on a thread of its own.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use scopeguard::guard;

use super::barrier::Barrier;
use super::latch::Latch;
use super::{scope, wait};
use crate::error::{TeamError, WaitError};
use crate::sched::{CallKind, CallSite, Caller, Contained, Registry};
use crate::sync::AtomicBool;

/// A team fails when no member has turned up for this long and the pool can add no thread.
const GATHERING_TIME: Duration = Duration::from_millis(500);

/// One of the bodies of a [`Pool::team`](crate::Pool::team).
#[derive(Debug)]
pub struct Member<'a> {
    index: usize,
    team: &'a Team,
}

#[derive(Debug)]
struct Team {
    size: usize,
    barrier: Barrier,
    deserted: AtomicBool,
    /// For a thread outside the pool that waits on a member's behalf, and cannot see the call fail.
    panicked: AtomicBool,
}

impl Member<'_> {
    /// Which member this is, from 0. The caller of `team` is member 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many members the team has.
    pub fn size(&self) -> usize {
        self.team.size
    }

    /// Waits until every member has called this as often.
    ///
    /// # Errors
    /// If another member has returned or panicked, or the team is cancelled.
    #[track_caller]
    pub fn wait(&self) -> Result<(), WaitError> {
        let Team { barrier, deserted, panicked, .. } = self.team;
        // Both pair with the store in `leave`, so the rounds that it finished are seen as over.
        let left = || match (deserted.load(Acquire), panicked.load(Acquire)) {
            (_, true) => Some(WaitError::Panicked),
            (deserted, false) => deserted.then_some(WaitError::Deserted),
        };
        barrier.wait_unless(CallSite::here(CallKind::Barrier), left)
    }
}

impl Team {
    fn serve<R>(&self, index: usize, body: impl Fn(&Member<'_>) -> R) -> R {
        let unwinding = guard((), |()| self.leave(&self.panicked));
        let result = body(&Member { index, team: self });
        std::mem::forget(unwinding);
        self.leave(&self.deserted);
        result
    }

    fn leave(&self, how: &AtomicBool) {
        // Pairs with the loads in `Member::wait`.
        how.store(true, Release);
        self.barrier.wakers.wake_all();
    }
}

pub fn team<R: Send>(
    caller: Caller<'_>,
    size: usize,
    body: impl Fn(&Member<'_>) -> R + Sync,
) -> Result<Vec<R>, TeamError> {
    let (pool, site) = (caller.context.runner.pool, caller.site);
    let limit = pool.settings.max_workers();
    if size > limit {
        return Err(TeamError::TooLarge { size, limit });
    }
    let mut results: Vec<Contained<R>> = (0..size).map(|_| Contained(None)).collect();
    let Some((own, others)) = results.split_first_mut() else { return Ok(Vec::new()) };

    let team = &Team {
        size,
        barrier: Barrier::new(size),
        deserted: AtomicBool::new(false),
        panicked: AtomicBool::new(false),
    };
    let (present, decided, go) =
        (&Latch::new(others.len()), &Latch::new(1), &AtomicBool::new(false));
    let body = &body;
    scope::scope(caller, |scope| {
        for (index, result) in (1..).zip(others) {
            scope.spawn_at(site, move |_| {
                present.count_down();
                // Only the leader decides, so that all start or none does. `decided` orders `go`.
                decided.wait_regardless(site);
                result.0 = go.load(Relaxed).then(|| team.serve(index, body));
            });
        }
        let gathered = gather(pool, site, present, size);
        go.store(gathered.is_ok(), Relaxed);
        decided.count_down();
        gathered.map(|()| own.0 = Some(team.serve(0, body)))
    })?;
    Ok(results.iter_mut().filter_map(|result| result.0.take()).collect())
}

/// Waits until every other member has a thread. Each that arrives blocks, which brings a spare.
fn gather(pool: &Registry, site: CallSite, present: &Latch, size: usize) -> Result<(), TeamError> {
    loop {
        let missing = present.count();
        if present.wait_for(site, Some(GATHERING_TIME))? {
            return wait::interruption().map_or(Ok(()), |error| Err(error.into()));
        }
        if present.count() == missing && !pool.can_grow() {
            return Err(TeamError::Understaffed { size, found: size - missing });
        }
    }
}
