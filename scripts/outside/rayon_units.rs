//! Mounts the unit tests of rayon's own core on our public API, for `scripts/test-rayon`.

pub use rayon_core::*;

/// Two private helpers that those tests use, in terms of the public API.
mod unwind {
    pub fn halt_unwinding<R>(body: impl FnOnce() -> R) -> std::thread::Result<R> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
    }
}

mod registry {
    pub fn in_worker<R: Send>(body: impl FnOnce((), bool) -> R + Send) -> R {
        rayon_core::scope(|_| body((), false))
    }
}

macro_rules! mount {
    ($($module:ident),*) => {$(
        mod $module {
            use crate::*;
            mod test;
        }
    )*};
}

mount!(broadcast, join, scope, spawn, thread_pool);
mod test;
