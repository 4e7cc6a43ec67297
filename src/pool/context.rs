//! What the current thread is doing for a pool: one context for each job on its stack.

use std::cell::{Cell, OnceCell};
use std::iter::successors;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::bell::Bells;
use super::errand::{Errand, Site};
use super::frame::{Frame, Heritage};
use super::lane::{Lease, Near};
use super::panic::FirstPanic;
use super::places::Use;
use super::seat::{Root, Seat};
use super::shared::Shared;
use super::{cancel, worker};
use crate::sync::{self, OsThread};

sync::thread_local! {
    static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// A place that this thread holds. It has at most one in each pool.
pub struct Visit<'a> {
    pub pool: &'a Arc<Shared>,
    pub seat: &'a Seat,
    pub outer: Option<&'a Visit<'a>>,
}

/// Where a thread stands when it runs a job.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    pub pool: &'a Arc<Shared>,
    pub seat: &'a Seat,
    /// None while the thread has given its places away.
    pub visits: Option<&'a Visit<'a>>,
    /// The lane that the job came from.
    pub near: Near<'a>,
}

impl<'a> Post<'a> {
    pub fn visits(self) -> impl Iterator<Item = &'a Visit<'a>> {
        successors(self.visits, |visit| visit.outer)
    }
}

pub struct Context<'a> {
    pub post: Post<'a>,
    pub heritage: Heritage<'a>,
    /// The innermost open call: a `Frame`, or null.
    top: Cell<*const ()>,
    /// For join halves and invitations. Most jobs publish none, and never lease it.
    lease: OnceCell<Lease>,
}

/// Runs a closure when dropped, also on a panic.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

impl<'a> Context<'a> {
    #[inline]
    pub fn with_current<R>(body: impl FnOnce(Option<&Context<'_>>) -> R) -> R {
        // SAFETY: `install` keeps the pointer null or on a context further up this stack.
        body(unsafe { CURRENT.with(Cell::get).cast::<Context<'_>>().as_ref() })
    }

    /// Makes a context current while `body` runs.
    pub fn install<R>(
        post: Post<'a>,
        heritage: Heritage<'a>,
        top: Option<&'a Frame<'a>>,
        body: impl FnOnce(&Context<'_>) -> R,
    ) -> R {
        let top = Cell::new(top.map_or(ptr::null(), |frame| ptr::from_ref(frame).cast()));
        let context = Self { post, heritage, top, lease: OnceCell::new() };
        let outer = CURRENT.with(|current| current.replace((&raw const context).cast()));
        let _restore = Finally(|| CURRENT.with(|current| current.set(outer)));
        body(&context)
    }

    /// Runs `body` as part of no other call.
    pub fn detached<R>(post: Post<'_>, body: impl FnOnce() -> R) -> R {
        let (alarm, root) = (&Bells::new(), post.seat.status.root());
        let heritage = Heritage { seat: post.seat, origin: None, root, cancel: None, alarm };
        Context::install(post, heritage, None, |_| body())
    }

    /// Runs `part` of `frame`, which was published at `site`, on the thread at `post`.
    pub fn adopt(post: Post<'_>, frame: &Frame<'_>, site: Site, part: impl FnOnce(&Context<'_>)) {
        let heritage = Heritage { seat: post.seat, origin: Some(frame), ..*frame.heritage };
        post.seat.status.set_root(heritage.root);
        let _shown = show(post.seat, Errand { site, id: frame.id() });
        Context::install(post, heritage, Some(frame), |context| frame.run(|| part(context)));
    }

    /// Runs `body` with a place in `pool`.
    #[inline]
    pub fn enter<R>(pool: &Arc<Shared>, site: Site, body: impl FnOnce(&Context<'_>) -> R) -> R {
        Context::with_current(|current| match current {
            Some(context) if context.is_placed() && Arc::ptr_eq(context.post.pool, pool) => {
                body(context)
            }
            outer => Context::arrive(pool, site, outer, body),
        })
    }

    #[cold]
    #[inline(never)]
    fn arrive<R>(
        pool: &Arc<Shared>,
        site: Site,
        outer: Option<&Context<'_>>,
        body: impl FnOnce(&Context<'_>) -> R,
    ) -> R {
        cancel::with_watched(|cancel| Context::take_place(pool, site, outer, cancel, body))
    }

    fn take_place<R>(
        pool: &Arc<Shared>,
        site: Site,
        outer: Option<&Context<'_>>,
        cancel: Option<&cancel::Watched<'_>>,
        body: impl FnOnce(&Context<'_>) -> R,
    ) -> R {
        let own_alarm = Bells::new();
        let alarm = outer.map_or(&own_alarm, |outer| outer.heritage.alarm);
        let start = |seat: &Seat, visits| {
            let heritage = Heritage { seat, origin: None, root: seat.status.root(), cancel, alarm };
            let post = Post { pool, seat, visits, near: None };
            Context::install(post, heritage, outer.and_then(Context::top), body)
        };

        let held = outer.and_then(|outer| outer.post.visits);
        let visit;
        match outer
            .into_iter()
            .flat_map(|it| it.post.visits())
            .find(|visit| Arc::ptr_eq(visit.pool, pool))
        {
            Some(earlier) => start(earlier.seat, held),
            None => {
                visit = Visit { pool, seat: check_in(pool, site), outer: held };
                let _leave = Finally(|| check_out(pool, visit.seat));
                start(visit.seat, Some(&visit))
            }
        }
    }

    #[inline]
    pub fn is_placed(&self) -> bool {
        self.post.visits.is_some()
    }

    #[inline]
    pub fn top(&self) -> Option<&Frame<'_>> {
        // SAFETY: `install` and `within` keep it null or on a frame whose call is still open.
        unsafe { self.top.get().cast::<Frame<'_>>().as_ref() }
    }

    /// The frame of a new call. It must end before the call around it does.
    #[inline]
    pub fn frame(&self, site: Site) -> Frame<'_> {
        Frame { parent: self.top(), heritage: &self.heritage, site, panic: FirstPanic::new() }
    }

    /// Runs `part` of `frame` on the thread that made the call.
    #[inline]
    pub fn within<R>(&self, frame: &Frame<'_>, part: impl FnOnce() -> R) -> Option<R> {
        let outer = self.top.replace(ptr::from_ref(frame).cast());
        let result = frame.run(part);
        self.top.set(outer);
        result
    }

    #[inline]
    pub fn lease(&self) -> &Lease {
        self.lease.get_or_init(|| {
            let Post { pool, near, .. } = self.post;
            // SAFETY: the lease ends with the context, which borrows the pool.
            unsafe { pool.lanes.lease(Frame::label(self.heritage.origin), near) }
        })
    }

    /// The lane after which those of this job's parts are most likely found.
    pub fn near(&self) -> Near<'_> {
        self.lease.get().map(Lease::lane).or(self.post.near)
    }
}

/// Shows in the report that `seat` runs `errand`, until the result is dropped.
pub fn show(seat: &Seat, errand: Errand) -> impl Drop {
    let status = &seat.status;
    let before = status.runs.get();
    status.runs.set(Some(errand));
    status.advance();
    Finally(move || {
        status.runs.set(before);
        status.finish();
    })
}

fn check_in(pool: &Shared, site: Site) -> &Seat {
    let seat = pool.callers.take();
    seat.status.set_thread(OsThread::current());
    seat.status.set_root(Root::of_caller(seat));
    seat.status.exiting.store(worker::is_exiting(pool), Relaxed);
    seat.status.runs.set(Some(Errand { site, id: 0 }));
    seat.status.advance();
    pool.places.change(Use::None, Use::Running);
    seat
}

fn check_out(pool: &Arc<Shared>, seat: &Seat) {
    seat.status.finish();
    seat.free();
    pool.places.change(Use::Running, Use::None);
    pool.offer(0);
}
