//! An open parallel call. It lives on its caller's stack, and outlives every part of the call.

use std::iter::successors;
use std::ptr;

use super::bell::Bells;
use super::cancel::Watched;
use super::errand::{Errand, Site};
use super::lane::{GENERATIONS, Label};
use super::panic::{self, FirstPanic, Payload};
use super::seat::{Root, Seat};

/// What the calls made by one job have in common, and their parts on other threads may read.
#[derive(Clone, Copy)]
pub struct Heritage<'a> {
    /// The seat of the thread that runs the job.
    pub seat: &'a Seat,
    /// The call in this pool that the job is a part of.
    pub origin: Option<&'a Frame<'a>>,
    pub root: Root,
    pub cancel: Option<&'a Watched<'a>>,
    /// Rung when any call under the same outermost one panics.
    pub alarm: &'a Bells,
}

pub struct Frame<'a> {
    /// The call that encloses this one, in any pool.
    pub parent: Option<&'a Frame<'a>>,
    pub heritage: &'a Heritage<'a>,
    pub site: Site,
    pub panic: FirstPanic,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    pub fn errand(&self) -> Errand {
        Errand { site: self.site, id: self.id() }
    }

    /// The seat of the thread that will wait for this call.
    pub fn seat(&self) -> &'a Seat {
        self.heritage.seat
    }

    /// `first`, and the calls around it that another thread may be waiting for.
    pub fn lineage(first: Option<&'a Self>) -> impl Iterator<Item = &'a Self> {
        successors(first, |frame| frame.heritage.origin).take(GENERATIONS)
    }

    pub fn label(first: Option<&'a Self>) -> Label {
        let mut ids = Self::lineage(first).map(Self::id);
        std::array::from_fn(|_| ids.next().unwrap_or(0))
    }

    /// Runs one part of the call. If it panics, the call has failed.
    #[inline]
    pub fn run<R>(&self, part: impl FnOnce() -> R) -> Option<R> {
        panic::catch(part).map_err(|payload| self.fail(payload)).ok()
    }

    #[cold]
    fn fail(&self, payload: Payload) {
        self.panic.record(payload);
        // Other parts may be at a barrier that this one will never reach.
        self.heritage.alarm.ring();
    }

    /// Resumes the first panic, once every part has ended. The results of the other parts are
    /// dropped beforehand, since a panic in a destructor would abort while unwinding.
    #[cold]
    pub fn fail_with<T>(&self, results: T) -> ! {
        self.run(|| drop(results));
        self.panic.resume()
    }

    /// Whether a part of this call, or of one around it, has panicked.
    pub fn is_doomed(&self) -> bool {
        successors(Some(self), |frame| frame.parent).any(|frame| frame.panic.is_set())
    }
}
