//! The global fixed pool.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use once_cell::race::OnceBox;
use scopeguard::defer;

use super::calls::On;
use super::pool::{Config, FixedPool};
use crate::sync;

static GLOBAL: OnceBox<FixedPool> = OnceBox::new();
/// While a thread builds the pool, one more than its process's count of forks. This is no `Mutex`, since
/// a wake-up could be lost there, and a child could inherit it locked.
static BUILDER: AtomicUsize = AtomicUsize::new(0);

impl FixedPool {
    /// The pool for calls from outside any other. It is built on first use, unless
    /// [`build_global`](Self::build_global) came first.
    ///
    /// # Panics
    /// If the system refuses its threads.
    #[inline]
    pub fn global() -> &'static Self {
        GLOBAL.get().unwrap_or_else(build_default)
    }

    /// Makes what `build` gives the global pool. If there is one already, it gives `Ok(false)`.
    ///
    /// # Errors
    /// That of `build`.
    pub fn build_global<E>(build: impl FnOnce() -> Result<Self, E>) -> Result<bool, E> {
        sync::count_forks();
        let this_process = sync::forks() + 1;
        let lock = |builder| (builder != this_process).then_some(this_process);
        // Pairs with the store below, so that we see a pool which another thread has just built.
        while BUILDER.fetch_update(Acquire, Relaxed, lock).is_err() {
            std::thread::sleep(Duration::from_micros(100));
        }
        // Pairs with the update above.
        defer! { BUILDER.store(0, Release) }
        Ok(GLOBAL.get().is_none() && GLOBAL.set(Box::new(build()?)).is_ok())
    }
}

#[cold]
fn build_default() -> &'static FixedPool {
    let built = FixedPool::build_global(|| {
        let (pool, workers) = FixedPool::new(Config::new(0));
        match workers.into_iter().try_for_each(|worker| worker.spawn(None)) {
            // The target has no threads, so the caller does all the work.
            Err(it) if it.kind() == io::ErrorKind::Unsupported && On::Current.index().is_none() => {
                let (pool, workers) = FixedPool::new(Config::new(1));
                workers.into_iter().for_each(|worker| worker.adopt_this_thread());
                Ok(pool)
            }
            started => started.map(|()| pool),
        }
    });
    if let Err(error) = built {
        panic!("cannot start the threads of the global pool: {error}");
    }
    GLOBAL.get().expect("it has just been built, by this thread or another")
}
