//! Catching panics, and carrying the first of a call to its caller.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicPtr;

pub type Payload = Box<dyn Any + Send>;

/// The panic goes on to a caller, who sees any broken state just as without a pool.
#[inline]
pub fn catch<R>(body: impl FnOnce() -> R) -> Result<R, Payload> {
    catch_unwind(AssertUnwindSafe(body))
}

/// Runs user code that has no caller to report to. The panic hook has printed the message.
pub fn contain(body: impl FnOnce()) {
    if let Err(payload) = catch(body) {
        discard(payload);
    }
}

/// Drops `result` first, since a panic in its destructor would abort while unwinding.
#[cold]
pub fn resume_without<T>(result: T, payload: Payload) -> ! {
    contain(|| drop(result));
    resume_unwind(payload)
}

fn discard(payload: Payload) {
    // Dropping a payload can panic too, and so on without end.
    std::mem::forget(catch(|| drop(payload)));
}

/// A user's value that may be dropped while a panic unwinds, when a second would abort.
pub struct Contained<T>(pub Option<T>);

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        contain(|| drop(self.0.take()));
    }
}

/// Has no destructor: the call's owner always ends with `resume` if a part failed.
#[derive(Default)]
pub struct FirstPanic(AtomicPtr<Payload>);

impl FirstPanic {
    pub fn set(&self, payload: Payload) {
        let boxed = Box::into_raw(Box::new(payload));
        // Pairs with the swap in `resume`.
        if self.0.compare_exchange(ptr::null_mut(), boxed, Release, Relaxed).is_err() {
            // SAFETY: the box was made above, and the failed exchange did not share it.
            discard(*unsafe { Box::from_raw(boxed) });
        }
    }

    pub fn is_set(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    pub fn resume(&self) -> ! {
        // Pairs with the exchange in `set`.
        let boxed = self.0.swap(ptr::null_mut(), Acquire);
        assert!(!boxed.is_null(), "only a call that has failed is resumed");
        // SAFETY: `set` made it with `Box::into_raw`, and the swap gave it to us alone.
        resume_unwind(*unsafe { Box::from_raw(boxed) })
    }
}
