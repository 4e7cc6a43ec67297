//! Cancellation: a token, and the calls that obey it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, ptr};

use crate::sched::{CancelFlag, Tokens, under_tokens, with_tokens};

/// Asks the work under [`Pool::with_cancel`](crate::Pool::with_cancel) to stop early.
///
/// Clones share one flag, and a cancelled token stays cancelled.
///
/// ```
/// let token = unsnag_pool::CancelToken::new();
/// let timer = token.clone();
/// std::thread::spawn(move || timer.cancel());
/// unsnag_pool::with_cancel(&token, || while !unsnag_pool::is_cancelled() { /* a piece of work */ });
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(Arc<CancelFlag>);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels, and returns without waiting for the work to stop.
    pub fn cancel(&self) {
        // Pairs with the load in `is_set`.
        self.0.cancelled.store(true, Release);
        self.0.wakers.wake_all();
    }

    /// Whether [`cancel`](Self::cancel) has been called on this token or a clone.
    pub fn is_cancelled(&self) -> bool {
        is_set(&self.0)
    }

    /// Whether the calling code runs under a [`with_cancel`] of this token or a clone.
    pub fn is_watched(&self) -> bool {
        with_tokens(|tokens| Tokens::flags(tokens).any(|flag| ptr::eq(flag, &*self.0)))
    }
}

#[inline]
fn is_set(flag: &CancelFlag) -> bool {
    // Pairs with the store in `cancel`.
    flag.cancelled.load(Acquire)
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

/// [`Pool::with_cancel`](crate::Pool::with_cancel), without entering any pool.
pub fn with_cancel<R>(token: &CancelToken, body: impl FnOnce() -> R) -> R {
    with_tokens(|outer| under_tokens(Some(&Tokens { flag: &token.0, outer }), body))
}

/// Runs `body` as if no [`with_cancel`] were around it, for work that must end once it has begun.
///
/// ```
/// use unsnag_pool::{CancelToken, is_cancelled, with_cancel, without_cancel};
///
/// let token = CancelToken::new();
/// token.cancel();
/// with_cancel(&token, || assert!(!without_cancel(is_cancelled)));
/// ```
pub fn without_cancel<R>(body: impl FnOnce() -> R) -> R {
    under_tokens(None, body)
}

/// Gives `share` a form of `work` that runs under the caller's cancel tokens, on whichever thread.
///
/// A [`Pool`](crate::Pool) carries tokens by itself; this is for other threads. Whatever else `share`
/// runs, such as unrelated jobs while it waits, is not cancelled.
///
/// ```
/// use unsnag_pool::{CancelToken, carry_cancel, is_cancelled, with_cancel};
///
/// let token = CancelToken::new();
/// token.cancel();
/// with_cancel(&token, || {
///     carry_cancel(&|| assert!(is_cancelled()), |work| std::thread::scope(|it| _ = it.spawn(work)))
/// });
/// ```
pub fn carry_cancel(work: &(dyn Fn() + Sync), share: impl FnOnce(&(dyn Fn() + Sync))) {
    with_tokens(|tokens| without_cancel(|| share(&|| under_tokens(tokens, work))));
}

/// Whether a token of any [`with_cancel`] around this code is cancelled.
///
/// A long task can poll this to stop early.
#[inline]
pub fn is_cancelled() -> bool {
    with_tokens(|tokens| Tokens::flags(tokens).any(is_set))
}
