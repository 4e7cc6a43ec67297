//! Locks that survive a fork. A child has none of its parent's other threads, so a lock that one of
//! them held would stay held for ever.

use std::sync::{Mutex, MutexGuard, TryLockError};

use once_cell::race::OnceBox;

use crate::Error;

/// A value that starts afresh in each forked child.
pub struct PerProcess<T> {
    process: u32,
    value: T,
    child: OnceBox<Self>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self { process: std::process::id(), value: T::default(), child: OnceBox::new() }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        // Only the newest link counts, since the id of an ancestor that has ended can recur.
        match self.child.get() {
            Some(child) => child.get(),
            None if self.process == std::process::id() => &self.value,
            None => self.child.get_or_init(Box::default).get(),
        }
    }
}

pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// For a lock that is never held for long. It never sleeps, so no lost wake-up can hang it.
pub fn lock_briefly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    /// Among many busy threads, one that yields may wait long for its core.
    const SPINS: usize = 2000;
    let mut tries = 0;
    loop {
        match try_lock(mutex) {
            Some(guard) => return guard,
            None if tries < SPINS => std::hint::spin_loop(),
            None => std::thread::yield_now(),
        }
        tries += 1;
    }
}

/// A value that a child keeps, unless the fork caught another thread in the middle of changing it.
#[derive(Default)]
pub struct Inherited<T> {
    /// Held around the lock of `value`, which is then free unless a fork left it locked.
    outer: PerProcess<Mutex<()>>,
    value: Mutex<T>,
}

impl<T> Inherited<T> {
    /// Calls `access` with the lock held.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> Result<R, Error> {
        let _outer = lock_briefly(self.outer.get());
        let forked = "this process was forked while another thread changed the device or a constant; build another";
        let mut value = try_lock(&self.value).ok_or_else(|| Error::Misuse(forked.into()))?;
        Ok(access(&mut value))
    }
}
