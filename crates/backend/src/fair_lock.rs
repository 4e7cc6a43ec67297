//! A lock for many readers or one writer, who get it in the order that they came.
//!
//! A waiter sleeps until the lock is handed to it. It also polls now and then, to give up if its
//! caller wants to and to survive a lost wake-up. parking_lot's lock does neither, and its table of
//! sleepers is shared by the whole process, so a fork can leave it locked.

use scopeguard::ScopeGuard;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::Error;
use crate::process::lock_briefly;

/// The time between a waiter's polls doubles from the first of these to the second.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(4), Duration::from_millis(100)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Reader,
    Writer,
}

#[derive(Default)]
pub struct FairLock(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    readers: usize,
    has_writer: bool,
    /// Whether a writer that has left is still waking the readers that it admitted. They may preempt
    /// it. Nobody else is admitted meanwhile, or new readers could keep it off a core for long.
    is_handing_over: bool,
    waiting: VecDeque<Arc<Waiter>>,
}

struct Waiter {
    role: Role,
    thread: Thread,
    is_admitted: AtomicBool,
}

pub struct Held<'a> {
    lock: &'a FairLock,
    role: Role,
}

impl Queue {
    fn try_admit(&mut self, role: Role) -> bool {
        match role {
            _ if self.is_handing_over => return false,
            Role::Reader if !self.has_writer => self.readers += 1,
            Role::Writer if !self.has_writer && self.readers == 0 => self.has_writer = true,
            _ => return false,
        }
        true
    }

    /// Returns whether a writer has left.
    fn release(&mut self, role: Role) -> bool {
        match role {
            Role::Reader => self.readers -= 1,
            Role::Writer => self.has_writer = false,
        }
        role == Role::Writer
    }

    /// Takes out a waiter that gives up, which may have been admitted meanwhile. Returns as `release`.
    fn abandon(&mut self, waiter: &Arc<Waiter>) -> bool {
        self.waiting.retain(|other| !Arc::ptr_eq(other, waiter));
        waiter.is_admitted.load(Acquire) && self.release(waiter.role)
    }
}

impl FairLock {
    /// `may_wait` is asked before the first sleep and after each, and its error ends the wait.
    pub fn acquire(
        &self,
        role: Role,
        may_wait: impl Fn() -> Result<(), Error>,
    ) -> Result<Held<'_>, Error> {
        let mut queue = lock_briefly(&self.0);
        if queue.waiting.is_empty() && queue.try_admit(role) {
            return Ok(Held { lock: self, role });
        }
        let waiter =
            Arc::new(Waiter { role, thread: thread::current(), is_admitted: false.into() });
        queue.waiting.push_back(Arc::clone(&waiter));
        drop(queue);

        let on_failure = scopeguard::guard((), |()| self.change(|queue| queue.abandon(&waiter)));
        // Pairs with the store in `change`.
        let is_admitted = || waiter.is_admitted.load(Acquire);
        let poll = || {
            // Nobody admits those that queued during a hand-over, so they do it themselves.
            self.change(|_| false);
            if is_admitted() { Ok(()) } else { may_wait() }
        };
        poll()?;
        let [mut interval, longest] = POLL_INTERVALS;
        unsnag::blocking(|| {
            while !is_admitted() {
                thread::park_timeout(interval);
                interval = longest.min(2 * interval);
                if !is_admitted() {
                    poll()?;
                }
            }
            Ok::<_, Error>(())
        })?;
        ScopeGuard::into_inner(on_failure);
        Ok(Held { lock: self, role })
    }

    /// Makes a change, and hands the lock to those at the front who can have it then. The change
    /// says whether a writer has left.
    fn change(&self, change: impl FnOnce(&mut Queue) -> bool) {
        let (mut queue, mut admitted) = (lock_briefly(&self.0), Vec::new());
        let has_writer_left = change(&mut queue);
        while let Some(first) = queue.waiting.front().cloned()
            && queue.try_admit(first.role)
        {
            // Pairs with the loads in `acquire` and `abandon`.
            first.is_admitted.store(true, Release);
            admitted.extend(queue.waiting.pop_front());
        }
        let is_handing_over = has_writer_left && admitted.len() > 1;
        queue.is_handing_over |= is_handing_over;
        drop(queue);
        admitted.into_iter().for_each(|waiter| waiter.thread.unpark());
        if is_handing_over {
            lock_briefly(&self.0).is_handing_over = false;
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.lock.change(|queue| queue.release(self.role));
    }
}

#[cfg(test)]
mod tests {
    use super::Role::{Reader, Writer};
    use super::*;

    fn until_waiting(lock: &FairLock, count: usize) {
        while lock_briefly(&lock.0).waiting.len() != count {
            thread::yield_now();
        }
    }

    #[test]
    fn waiters_go_in_the_order_that_they_came() {
        let (lock, order) = (&FairLock::default(), &Mutex::new(Vec::new()));
        let first = lock.acquire(Reader, || Ok(()));
        thread::scope(|scope| {
            for (index, role) in [Writer, Reader, Writer, Reader].into_iter().enumerate() {
                let note = move |_held| order.lock().unwrap().push(index);
                scope.spawn(move || lock.acquire(role, || Ok(())).map(note));
                until_waiting(lock, index + 1);
            }
            drop(first);
            let _again = lock.acquire(Writer, || Ok(()));
            assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3]);
        });
    }

    #[test]
    fn writer_that_gives_up_lets_the_readers_behind_it_in() {
        let (lock, gives_up) = (FairLock::default(), AtomicBool::new(false));
        let _first = lock.acquire(Reader, || Ok(()));
        let may_wait = || match gives_up.load(Acquire) {
            true => Err(unsnag::Error::Cancelled.into()),
            false => Ok(()),
        };
        thread::scope(|scope| {
            scope.spawn(|| assert!(lock.acquire(Writer, may_wait).is_err()));
            until_waiting(&lock, 1);
            scope.spawn(|| assert!(lock.acquire(Reader, || Ok(())).is_ok()));
            until_waiting(&lock, 2);
            gives_up.store(true, Release);
        });
    }

    #[test]
    fn waiter_whose_wake_up_is_lost_goes_on() {
        let lock = FairLock::default();
        let held = lock.acquire(Writer, || Ok(()));
        thread::scope(|scope| {
            scope.spawn(|| assert!(lock.acquire(Writer, || Ok(())).is_ok()));
            until_waiting(&lock, 1);
            // The hand-over, without its wake-up.
            std::mem::forget(held);
            lock_briefly(&lock.0).waiting.pop_front().unwrap().is_admitted.store(true, Release);
        });
    }
}
