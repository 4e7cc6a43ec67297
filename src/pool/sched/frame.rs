//! An open parallel call. It lives on its caller's stack, and outlives every part of the call.

use std::iter::successors;
use std::ptr;

use super::call::CallSite;
use super::deque::{LABEL_DEPTH, Label};
use super::panic::{self, FirstPanic, Payload};
use super::record::{Root, ThreadRecord};
use super::wakers::WakerSet;
use crate::sync::AtomicBool;

/// What the clones of a `CancelToken` share.
#[derive(Default)]
pub struct CancelFlag {
    pub cancelled: AtomicBool,
    pub wakers: WakerSet,
}

/// The tokens of the `with_cancel` calls around a job, innermost first.
pub struct Tokens<'a> {
    pub flag: &'a CancelFlag,
    pub outer: Option<&'a Tokens<'a>>,
}

impl<'a> Tokens<'a> {
    #[inline]
    pub fn flags(first: Option<&'a Self>) -> impl Iterator<Item = &'a CancelFlag> {
        successors(first, |tokens| tokens.outer).map(|tokens| tokens.flag)
    }
}

/// The surroundings of a job. The calls that it makes share them, and pass them on to their parts.
#[derive(Clone, Copy)]
pub struct JobEnv<'a> {
    /// The record of the thread that runs the job.
    pub record: &'a ThreadRecord,
    /// The call in this pool that the job is a part of.
    pub origin: Option<&'a Frame<'a>>,
    pub root: Root,
    pub tokens: Option<&'a Tokens<'a>>,
    /// Woken when any call under the same outermost one panics.
    pub panic_wakers: &'a WakerSet,
}

pub struct Frame<'a> {
    /// The call that encloses this one, in any pool.
    pub parent: Option<&'a Frame<'a>>,
    pub env: &'a JobEnv<'a>,
    pub site: CallSite,
    pub panic: FirstPanic,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// The record of the thread that will wait for this call.
    pub fn owner(&self) -> &'a ThreadRecord {
        self.env.record
    }

    /// `first`, and the calls around it that another thread may be waiting for.
    pub fn ancestors(first: Option<&'a Self>) -> impl Iterator<Item = &'a Self> {
        successors(first, |frame| frame.env.origin).take(LABEL_DEPTH)
    }

    pub fn label(first: Option<&'a Self>) -> Label {
        let mut ids = Self::ancestors(first).map(Self::id);
        std::array::from_fn(|_| ids.next().unwrap_or(0))
    }

    /// Runs one part of the call. If it panics, the call has failed.
    #[inline]
    pub fn run<R>(&self, part: impl FnOnce() -> R) -> Option<R> {
        panic::catch(part).map_err(|payload| self.fail(payload)).ok()
    }

    #[cold]
    fn fail(&self, payload: Payload) {
        self.panic.set(payload);
        // Other parts may be at a barrier that this one will never reach.
        self.env.panic_wakers.wake_all();
    }

    /// Resumes the first panic, once every part has ended. The results of the other parts are
    /// dropped beforehand, since a panic in a destructor would abort while unwinding.
    #[cold]
    pub fn fail_with<T>(&self, results: T) -> ! {
        self.run(|| drop(results));
        self.panic.resume()
    }

    /// Whether a part of this call, or of one around it, has panicked.
    pub fn has_panicked(&self) -> bool {
        successors(Some(self), |frame| frame.parent).any(|frame| frame.panic.is_set())
    }
}
