//! Cancellation: a token, and the calls that watch it.

use std::fmt;
use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::bell::Bells;
use super::context::Context;
use super::frame::Heritage;
use crate::sync::AtomicBool;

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

impl Context<'_> {
    pub fn tokens(&self) -> impl Iterator<Item = &CancelToken> {
        successors(self.heritage.cancel, |watched| watched.outer).map(|watched| watched.token)
    }

    pub fn is_cancelled(&self) -> bool {
        self.tokens().any(CancelToken::is_cancelled)
    }

    pub fn with_cancel<R>(&self, token: &CancelToken, body: impl FnOnce() -> R) -> R {
        let watched = Watched { token, outer: self.heritage.cancel };
        let heritage = Heritage { cancel: Some(&watched), ..self.heritage };
        Context::install(self.post, heritage, self.top(), |_| body())
    }
}

/// Whether a token of any [`with_cancel`](super::Pool::with_cancel) around this code is cancelled.
///
/// A long task can poll this to stop early.
pub fn is_cancelled() -> bool {
    Context::with_current(|context| context.is_some_and(Context::is_cancelled))
}
