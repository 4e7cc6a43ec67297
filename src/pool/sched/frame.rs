//! An open parallel call. It lives on its caller's stack, and outlives every part of the call.

use std::iter::successors;
use std::ptr;

use super::call::CallSite;
use super::deque::{LABEL_DEPTH, Label, WITHIN_DEPTH};
use super::panic::{self, FirstPanic, Payload};
use super::record::{Root, ThreadRecord};
use super::registry::Registry;
use super::stamp::Stamp;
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
    /// The call that the job is a part of. In a fixed pool it may be a call of another pool.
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
    pub began: Stamp,
    pub panic: FirstPanic,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Unlike the id, it is not that of a later call at the same address. It is odd, and so never an id.
    pub fn serial(&self) -> usize {
        const SCATTER: usize = 0x9e37_79b9_7f4a_7c15_u64 as usize;
        self.id().wrapping_add(self.began.0.wrapping_mul(SCATTER)) | 1
    }

    /// The record of the thread that will wait for this call.
    pub fn owner(&self) -> &'a ThreadRecord {
        self.env.record
    }

    /// `first`, and the calls around it that another thread may be waiting for.
    pub fn ancestors(first: Option<&'a Self>) -> impl Iterator<Item = &'a Self> {
        successors(first, |frame| frame.env.origin).take(LABEL_DEPTH)
    }

    /// Whether a thread that helps in `pool` may wait for this call, or for one that needs it.
    pub fn is_awaited_in(&'a self, pool: &Registry) -> bool {
        Self::ancestors(Some(self)).any(|frame| frame.owner().helps_in(pool))
    }

    pub fn label(first: Option<&'a Self>) -> Label {
        Self::label_within(first, None)
    }

    /// The label of parts of `first` that were spawned `within` a call which does not wait for them.
    pub fn label_within(first: Option<&'a Self>, within: Option<&'a Self>) -> Label {
        let serials = Self::ancestors(within).take(WITHIN_DEPTH).map(Self::serial);
        let (mut label, names) = (Label::default(), Self::ancestors(first).map(Self::id));
        label.iter_mut().zip(names.chain(serials)).for_each(|(slot, name)| *slot = name);
        label
    }

    /// Runs one part of the call. If it panics, the call has failed.
    #[inline]
    pub fn run<R>(&self, part: impl FnOnce() -> R) -> Option<R> {
        panic::catch(part).map_err(|payload| self.fail(payload)).ok()
    }

    #[cold]
    pub fn fail(&self, payload: Payload) {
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
