//! Panics and cancellation reach waiters, asleep or about to be.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::harness::{model, pool};
use crate::shipped::{Barrier, CancelToken, Latch, WaitError};

#[test]
fn panic_ends_a_barrier_wait_and_reaches_the_caller() {
    model(|| {
        let pool = pool(1, 0);
        let barrier = Barrier::new(2);
        let mut waited = Ok(());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            pool.join(|| waited = barrier.wait(), || resume_unwind(Box::new(7)))
        }));
        assert_eq!(outcome.map(drop).unwrap_err().downcast_ref(), Some(&7));
        assert_eq!(waited, Err(WaitError::Panicked));
    });
}

#[test]
fn cancel_ends_a_latch_wait() {
    model(|| {
        let token = CancelToken::new();
        let canceller = token.clone();
        loom::thread::spawn(move || canceller.cancel());
        let waited = pool(1, 0).with_cancel(&token, || Latch::new(1).wait());
        assert_eq!(waited, Err(WaitError::Cancelled));
    });
}

/// A waiter that gives up must take its arrival back, unless the round has already ended with it.
#[test]
fn cancel_races_with_the_last_arrival() {
    model(|| {
        let (token, barrier) = (CancelToken::new(), std::sync::Arc::new(Barrier::new(2)));
        let (canceller, other) = (token.clone(), barrier.clone());
        loom::thread::spawn(move || {
            canceller.cancel();
            other.wait().unwrap();
        });
        if pool(1, 0).with_cancel(&token, || barrier.wait()).is_err() {
            barrier.wait().unwrap();
        }
    });
}
