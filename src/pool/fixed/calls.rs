//! The calls of a fixed pool that wait, and what a worker can ask about itself.

use std::sync::Arc;

use super::pool::FixedPool;
use super::spawn::Scope;
use crate::calls::{join as joining, scope};
use crate::sched::{CallKind, CallSite, Caller, Context, Registry, Runner, Seat, Stamp};

/// Which fixed pool a call goes to.
#[derive(Clone, Copy, Debug)]
pub enum On<'a> {
    /// The one that this thread is a worker of, or else the global one.
    Current,
    /// This one.
    Pool(&'a FixedPool),
}

/// Runs both closures on workers of the current pool, side by side if one is free. Each is told whether it
/// runs on another thread than the caller.
///
/// # Panics
/// If a closure does, once both have ended. If both do, with the payload of `a`.
#[inline]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce(bool) -> RA + Send,
    B: FnOnce(bool) -> RB + Send,
    RA: Send,
    RB: Send,
{
    join_at(CallSite::here(CallKind::Join), false, a, b)
}

#[inline]
fn join_at<A, B, RA, RB>(site: CallSite, is_moved: bool, a: A, b: B) -> (RA, RB)
where
    A: FnOnce(bool) -> RA + Send,
    B: FnOnce(bool) -> RB + Send,
    RA: Send,
    RB: Send,
{
    Context::with_current(move |context| match context {
        Some(context) if context.runner.is_seated() && context.is_newest() => {
            let b = move |is_stolen| b(is_moved || is_stolen);
            joining::join_seated(Caller { context, site }, move || a(is_moved), b)
        }
        _ => install_and_join(site, a, b),
    })
}

/// The caller is no worker, or has spawned a task since its last `join`.
#[cold]
#[inline(never)]
fn install_and_join<RA: Send, RB: Send>(
    site: CallSite,
    a: impl FnOnce(bool) -> RA + Send,
    b: impl FnOnce(bool) -> RB + Send,
) -> (RA, RB) {
    On::Current.install_at(site, |is_moved| join_at(site, is_moved, a, b))
}

impl On<'_> {
    #[inline]
    pub(super) fn with_pool<R>(self, body: impl FnOnce(&Arc<Registry>) -> R) -> R {
        Seat::with_current(|seat| {
            body(match (self, seat) {
                (Self::Pool(pool), _) => pool.registry(),
                (Self::Current, Some(seat)) => &seat.pool,
                (Self::Current, None) => FixedPool::global().registry(),
            })
        })
    }

    /// Gives `body` this thread's seat, if it has one in the pool. It builds no global pool.
    #[inline]
    fn with_seat<R>(self, body: impl FnOnce(&Seat) -> R) -> Option<R> {
        match self {
            Self::Current => Seat::with_current(|seat| seat.map(body)),
            Self::Pool(pool) => Seat::with_current_in(pool.registry(), |seat| seat.map(body)),
        }
    }

    /// A worker enters its own pool first, so that it shows as waiting there while it is in another.
    fn enter(self, site: CallSite, body: &mut dyn FnMut(Caller<'_>)) {
        self.with_pool(|pool| {
            Seat::with_current(|seat| match seat {
                Some(seat) => {
                    Context::enter(&seat.pool, site, |_| Context::enter(pool, site, body))
                }
                None => Context::enter(pool, site, body),
            })
        });
    }

    /// How many workers the pool has.
    #[inline]
    pub fn threads(self) -> usize {
        self.with_pool(|pool| pool.settings.threads)
    }

    /// The index of this thread, if it is one of the pool's workers.
    #[inline]
    pub fn index(self) -> Option<usize> {
        self.with_seat(|seat| seat.record().index)
    }

    /// Runs `body` on a worker, which is this thread if it is one.
    ///
    /// # Panics
    /// If `body` does.
    #[track_caller]
    pub fn install<R: Send>(self, body: impl FnOnce() -> R + Send) -> R {
        self.install_at(CallSite::here(CallKind::Install), |_| body())
    }

    /// [`join`] on this pool.
    #[track_caller]
    pub fn join<RA: Send, RB: Send>(
        self,
        a: impl FnOnce() -> RA + Send,
        b: impl FnOnce() -> RB + Send,
    ) -> (RA, RB) {
        let site = CallSite::here(CallKind::Join);
        self.install_at(site, |_| join_at(site, false, |_| a(), |_| b()))
    }

    /// `body` is told whether it was moved to another thread.
    #[inline(never)]
    fn install_at<R: Send>(self, site: CallSite, body: impl FnOnce(bool) -> R + Send) -> R {
        let (mut body, mut result) = (Some(body), None);
        // The rest is not generic, since a program has a `join` for each type of iterator.
        self.run_on_worker(site, &mut |is_moved| result = body.take().map(|it| it(is_moved)));
        result.expect("the body has run")
    }

    fn run_on_worker(self, site: CallSite, body: &mut (dyn FnMut(bool) + Send)) {
        self.enter(site, &mut |caller| {
            Seat::with_current(|seat| match seat.filter(|_| caller.context.runner.is_seated()) {
                Some(seat) => caller.context.as_newest(seat, || body(false)),
                None => joining::hand_over(caller, &mut || body(true)),
            })
        });
    }

    /// Runs `body` on a worker, and returns when every task of the scope has ended.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    #[track_caller]
    pub fn scope<'scope, R: Send>(self, body: impl FnOnce(&Scope<'scope>) -> R + Send) -> R {
        let site = CallSite::here(CallKind::Scope);
        self.install_at(site, |_| On::Current.scope_at(site, body))
    }

    /// [`scope`](Self::scope), but `body` runs on this thread.
    #[track_caller]
    pub fn scope_in_place<'scope, R>(self, body: impl FnOnce(&Scope<'scope>) -> R) -> R {
        self.scope_at(CallSite::here(CallKind::Scope), body)
    }

    fn scope_at<'scope, R>(self, site: CallSite, body: impl FnOnce(&Scope<'scope>) -> R) -> R {
        let (mut body, mut result) = (Some(body), None);
        self.enter(site, &mut |caller| {
            result = body.take().map(|body| scope::scope(caller, |it| body(Scope::wrap(it))));
        });
        result.expect("the body has run")
    }

    /// Runs `body` on every worker, with its index, and returns the results in that order. A worker that
    /// calls this first runs the tasks that its current job has spawned, as rayon documents.
    ///
    /// # Panics
    /// If a part does, with the first payload, once the others have ended.
    #[track_caller]
    pub fn broadcast<R: Send>(self, body: impl Fn(usize) -> R + Sync) -> Vec<R> {
        let site = CallSite::here(CallKind::Broadcast);
        let (mut results, body) = (Vec::from_iter((0..self.threads()).map(|_| None)), &body);
        let mut slots = results.iter_mut();
        let start = Context::with_current(|context| Some(context?.outermost_call()?.began));
        let start = start.unwrap_or_else(Stamp::next);
        self.scope_at(site, |scope| {
            scope.post(site, |index| {
                let slot = slots.next().expect("each worker has one");
                move |_| *slot = Some(body(index))
            });
            self.with_seat(|seat| {
                Context::enter(&seat.pool, site, |Caller { context, .. }| {
                    while let Some(job) = seat.take_spawned_since(seat.task_began.get(), start) {
                        context.runner.run_nested(job);
                    }
                })
            });
        });
        results.into_iter().flatten().collect()
    }

    /// Runs one queued job, and says whether there was one. Unless it may `steal`, that is a job of
    /// this thread's own. It gives `None` if this thread is not one of the pool's workers.
    #[track_caller]
    pub fn run_one(self, steal: bool) -> Option<bool> {
        let site = CallSite::here(CallKind::Install);
        self.with_seat(|seat| {
            Context::enter(&seat.pool, site, |Caller { context, .. }| {
                let runner = Runner { cursor: context.cursor(), ..context.runner };
                let job = (context.take_newest(seat))
                    .or_else(|| Some(steal.then(|| seat.pool.steal_any(runner.cursor))??.0));
                job.map(|job| runner.run_nested(job)).is_some()
            })
        })
    }

    /// Whether jobs that this thread has published are still queued, if it is one of the pool's workers.
    #[track_caller]
    pub fn has_own_jobs(self) -> Option<bool> {
        let site = CallSite::here(CallKind::Install);
        self.with_seat(|seat| {
            let has_halves = |it: Caller<'_>| it.context.halves(seat).next().is_some();
            seat.has_spawned_jobs() || Context::enter(&seat.pool, site, has_halves)
        })
    }
}
