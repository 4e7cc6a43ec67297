//! Cancellation: a token, and the calls that watch it.

use std::cell::Cell;
use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, ptr};

use super::bell::Bells;
use super::context::{Context, Finally};
use super::frame::Heritage;
use crate::sync::{self, AtomicBool};

/// Asks the work under [`Pool::with_cancel`](super::Pool::with_cancel) to stop early.
///
/// Clones share one flag, and a cancelled token stays cancelled.
///
/// ```
/// let token = unsnag::CancelToken::new();
/// let timer = token.clone();
/// std::thread::spawn(move || timer.cancel());
/// unsnag::with_cancel(&token, || while !unsnag::is_cancelled() { /* a piece of work */ });
/// ```
#[derive(Clone)]
pub struct CancelToken(Arc<Flag>);

struct Flag {
    cancelled: AtomicBool,
    bells: Bells,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self(Arc::new(Flag { cancelled: AtomicBool::new(false), bells: Bells::new() }))
    }

    /// Cancels, and returns without waiting for the work to stop.
    pub fn cancel(&self) {
        // Pairs with the load in `is_cancelled`.
        self.0.cancelled.store(true, Release);
        self.0.bells.ring();
    }

    /// Whether [`cancel`](Self::cancel) has been called on this token or a clone.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Acquire)
    }

    /// Whether the calling code runs under a [`with_cancel`] of this token or a clone.
    pub fn is_watched(&self) -> bool {
        with_watched(|watched| tokens(watched).any(|token| Arc::ptr_eq(&token.0, &self.0)))
    }

    pub(super) fn bells(&self) -> &Bells {
        &self.0.bells
    }
}

impl Default for CancelToken {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

/// The tokens of the `with_cancel` calls around a job, innermost first.
pub struct Watched<'a> {
    token: &'a CancelToken,
    outer: Option<&'a Watched<'a>>,
}

sync::thread_local! {
    /// The tokens around a thread that is in no pool. In a pool, they go with its context.
    static OUTSIDE: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

pub fn tokens<'a>(watched: Option<&'a Watched<'a>>) -> impl Iterator<Item = &'a CancelToken> {
    successors(watched, |watched| watched.outer).map(|watched| watched.token)
}

#[inline]
pub fn with_watched<R>(body: impl FnOnce(Option<&Watched<'_>>) -> R) -> R {
    Context::with_current(|context| match context {
        Some(context) => body(context.heritage.cancel),
        // SAFETY: `watch` keeps the pointer null or on a value further up this stack.
        None => body(unsafe { OUTSIDE.with(Cell::get).cast::<Watched<'_>>().as_ref() }),
    })
}

/// Runs `body` under these tokens and no others.
pub fn watch<R>(cancel: Option<&Watched<'_>>, body: impl FnOnce() -> R) -> R {
    let address = |watched: Option<&Watched<'_>>| watched.map_or(0, |it| ptr::from_ref(it).addr());
    if with_watched(address) == address(cancel) {
        return body();
    }
    Context::with_current(|context| match context {
        Some(context) => {
            let heritage = Heritage { cancel, ..context.heritage };
            Context::install(context.post, heritage, context.top(), |_| body())
        }
        None => {
            let watched = cancel.map_or(ptr::null(), |watched| ptr::from_ref(watched).cast());
            let outer = OUTSIDE.with(|outside| outside.replace(watched));
            let _restore = Finally(|| OUTSIDE.with(|outside| outside.set(outer)));
            body()
        }
    })
}

/// [`Pool::with_cancel`](super::Pool::with_cancel), without entering any pool.
pub fn with_cancel<R>(token: &CancelToken, body: impl FnOnce() -> R) -> R {
    with_watched(|outer| watch(Some(&Watched { token, outer }), body))
}

/// Runs `body` as if no [`with_cancel`] were around it, for work that must end once it has begun.
///
/// ```
/// let token = unsnag::CancelToken::new();
/// token.cancel();
/// unsnag::with_cancel(&token, || assert!(!unsnag::without_cancel(unsnag::is_cancelled)));
/// ```
pub fn without_cancel<R>(body: impl FnOnce() -> R) -> R {
    watch(None, body)
}

/// Whether a token of any [`with_cancel`] around this code is cancelled.
///
/// A long task can poll this to stop early.
#[inline]
pub fn is_cancelled() -> bool {
    with_watched(|watched| tokens(watched).any(CancelToken::is_cancelled))
}
