//! Finds the jobs that a thread may run while it waits for a call.

use std::cell::Cell;
use std::sync::Arc;

use super::context::Context;
use super::deque::{Cursor, Label, Stolen, naming};
use super::frame::Frame;
use super::injector::Injector;
use super::reach::Reach;
use super::registry::{Job, Runner};
use super::seat::Seat;

/// A waiter that is kept too busy to sleep is never widened by the monitor. So one that has run out of
/// jobs this often takes the first step itself.
const LONG_WAIT: usize = 1000;

/// It helps in two pools at most: the one that it waits for, if that has spares, and the one where it has
/// a seat. Only its own workers run a fixed pool's jobs, so a call back there may need this thread.
pub struct Waiter<'a> {
    context: &'a Context<'a>,
    frame: &'a Frame<'a>,
    unseated: Option<Runner<'a>>,
    seated: Option<(&'a Seat, Runner<'a>)>,
    /// The tasks of a scope that were not spawned by a seated worker, and who may run them.
    tasks: Option<(&'a Injector<Job>, Runner<'a>)>,
    /// In the pool of its seat.
    pub reach: Cell<Reach>,
    times_idle: Cell<usize>,
}

impl<'a> Waiter<'a> {
    pub fn new(
        context: &'a Context<'a>,
        frame: &'a Frame<'a>,
        tasks: Option<&'a Injector<Job>>,
        seat: Option<&'a Seat>,
    ) -> Self {
        let here = Runner { cursor: context.cursor(), ..context.runner };
        let is_at_home = seat.is_some_and(|seat| Arc::ptr_eq(&seat.pool, here.pool));
        let holds = |seat: &&Seat| here.places().any(|place| Arc::ptr_eq(place.pool, &seat.pool));
        let seated = seat.filter(holds).map(|seat| {
            let away = Runner { pool: &seat.pool, record: seat.record(), cursor: None, ..here };
            (seat, if is_at_home { here } else { away })
        });
        let unseated = (!here.pool.settings.is_fixed).then_some(here);
        let tasks = tasks.zip(unseated.or(is_at_home.then_some(here)));
        Self {
            context,
            frame,
            unseated,
            seated,
            tasks,
            reach: Reach::Own.into(),
            times_idle: 0.into(),
        }
    }

    pub fn seat(&self) -> Option<&'a Seat> {
        self.seated.map(|(seat, _)| seat)
    }

    /// A pool with spares promises that its waiters run nothing but parts of their calls.
    pub fn may_widen(&self) -> bool {
        self.unseated.is_none()
    }

    /// Runs one job, and says whether there was one.
    pub fn help(&self) -> bool {
        let (frame, reach) = (self.frame, self.reach.get());
        let widening = self.seated.filter(|_| self.may_widen());
        let run_own = |(seat, runner): (&Seat, Runner<'_>)| match reach {
            Reach::Anything => {
                self.context.take_newest(seat).map(|job| runner.run_nested(job)).is_some()
            }
            _ => seat.run_spawned(frame, reach, runner),
        };
        if widening.is_some_and(run_own) {
            return true;
        }
        let is_part = Cell::new(true);
        let Some((job, runner)) = self.take(&is_part) else {
            if widening.is_some() && self.times_idle.replace(self.times_idle.get() + 1) == LONG_WAIT
            {
                self.reach.set(reach.max(Reach::Spawned));
            }
            return false;
        };
        match self.seat() {
            Some(seat) => seat.run_nested(job, is_part.get(), runner),
            None => runner.run_nested(job),
        }
        true
    }

    fn take(&self, is_part: &Cell<bool>) -> Option<(Job, Runner<'a>)> {
        let (frame, reach) = (self.frame, self.reach.get());
        let on = |runner| move |(job, cursor): Stolen<'a, Job>| (job, Runner { cursor, ..runner });
        let steal =
            |it: Runner<'a>| it.pool.deques.steal_part_of(frame.id(), it.cursor).map(on(it));
        (self.seated.and_then(|(seat, runner)| Some((seat.take_letter_for(frame, reach)?, runner))))
            .or_else(|| self.tasks.and_then(|(tasks, runner)| tasks.steal().map(on(runner))))
            .or_else(|| steal(self.unseated?))
            .or_else(|| {
                let (seat, runner) = self.seated?;
                self.steal_seated(seat, runner.cursor, is_part).map(on(runner))
            })
    }

    fn steal_seated(
        &self,
        seat: &'a Seat,
        cursor: Cursor<'a, Job>,
        is_part: &Cell<bool>,
    ) -> Option<Stolen<'a, Job>> {
        let (frame, reach, pool) = (self.frame, self.reach.get(), &*seat.pool);
        let (part, spawned) = (naming(frame.id()), naming(frame.serial()));
        // A part may block until a task that was spawned before it has run.
        let may_nest = self.may_widen() && (seat.may_nest() || reach > Reach::Own);
        let accepts = |label: &Label| {
            let is_task = may_nest && !part(label) && spawned(label);
            is_part.set(is_part.get() && !is_task);
            is_task || part(label)
        };
        let steal_spawned = || pool.deques.steal_by_rank(cursor, spawned, accepts);
        // So may a call back, but another pool's threads have no ranks here. It is taken only if we saw
        // it before we looked for such tasks.
        let is_away = self.may_widen() && frame.owner().seat.is_none();
        let sees_part = !is_away || pool.deques.has_part_of(frame.id(), cursor);
        (is_away && sees_part && pool.called_back.len() > 0)
            .then(steal_spawned)
            .flatten()
            .or_else(|| sees_part.then(|| pool.deques.steal_by_rank(cursor, part, accepts))?)
            .or_else(|| match reach {
                Reach::Own => None,
                Reach::Spawned => steal_spawned(),
                Reach::Anything => pool.steal_any(cursor),
            })
    }

    /// Whether another thread has published a job for it since `help` found none.
    pub fn has_job(&self) -> bool {
        let (frame, reach) = (self.frame, self.reach.get());
        let sees = |Runner { pool, cursor, .. }: Runner<'a>, reach| {
            pool.deques.has_part_of(frame.id(), cursor)
                || match reach {
                    Reach::Own => false,
                    Reach::Spawned => pool.deques.has_part_of(frame.serial(), cursor),
                    Reach::Anything => pool.deques.has_work(),
                }
        };
        self.unseated.is_some_and(|runner| sees(runner, Reach::Own))
            || (self.seated).is_some_and(|(seat, runner)| {
                seat.has_mail_for(frame, reach) || sees(runner, reach)
            })
    }
}
