//! Locks that survive a fork. A child has none of its parent's other threads, so a lock that one of
//! them held would stay held for ever.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, TryLockError};

use once_cell::race::OnceBox;

use crate::Error;
use crate::error::misuse;

/// A value that starts afresh in each forked child.
pub struct PerProcess<T> {
    process: u32,
    value: T,
    heir: OnceBox<Self>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self { process: std::process::id(), value: T::default(), heir: OnceBox::new() }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        // The last in the line, since the id of an ancestor that has ended can recur.
        match self.heir.get() {
            Some(heir) => heir.get(),
            None if self.process == std::process::id() => &self.value,
            None => self.heir.get_or_init(Box::default).get(),
        }
    }
}

fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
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
    door: PerProcess<Mutex<()>>,
    value: Mutex<T>,
}

pub struct Guard<'a, T> {
    // Released in this order, so that whoever gets through the door finds the value free.
    value: MutexGuard<'a, T>,
    _door: MutexGuard<'a, ()>,
}

impl<T> Inherited<T> {
    pub fn lock(&self) -> Result<Guard<'_, T>, Error> {
        let _door = lock_briefly(self.door.get());
        let Some(value) = try_lock(&self.value) else {
            misuse!(
                "this process was forked while another thread changed the device; build another"
            )
        };
        Ok(Guard { value, _door })
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
