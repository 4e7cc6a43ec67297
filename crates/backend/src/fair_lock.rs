//! A lock for many readers or one writer, who get it in the order that they came.
//!
//! A waiter sleeps until the lock is handed to it. It also looks up now and then, to give up if its
//! caller wants to and to survive a lost wake-up. parking_lot's lock does neither, and its table of
//! sleepers is shared by the whole process, so a fork can leave it locked.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::Error;
use crate::process::lock_briefly;

/// The time between a waiter's looks doubles from the first of these to the second.
const LOOKS: [Duration; 2] = [Duration::from_millis(4), Duration::from_millis(100)];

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
    /// Whether a writer that has left is still waking those that it let in. They may take its core, and
    /// nobody else gets in meanwhile, or it could wait long for a core and never reach the queue again.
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

    /// Says whether it was a writer.
    fn release(&mut self, role: Role) -> bool {
        match role {
            Role::Reader => self.readers -= 1,
            Role::Writer => self.has_writer = false,
        }
        role == Role::Writer
    }
}

impl FairLock {
    /// `may_wait` is asked before the first sleep and after each, and its error ends the wait.
    pub fn acquire(
        &self,
        role: Role,
        may_wait: impl Fn() -> Result<(), Error>,
    ) -> Result<Held<'_>, Error> {
        let waiter = {
            let mut queue = lock_briefly(&self.0);
            if queue.waiting.is_empty() && queue.try_admit(role) {
                return Ok(Held { lock: self, role });
            }
            let waiter =
                Arc::new(Waiter { role, thread: thread::current(), is_admitted: false.into() });
            queue.waiting.push_back(Arc::clone(&waiter));
            waiter
        };
        let place = Place { lock: self, waiter: &waiter };
        let mut nap = LOOKS[0];
        // Pairs with the store in `change`.
        let is_admitted = || waiter.is_admitted.load(Acquire);
        let look = || {
            // A hand-over that has ended leaves those that came during it to let each other in.
            self.change(|_| false);
            if is_admitted() { Ok(()) } else { may_wait() }
        };
        look()?;
        unsnag::blocking(|| {
            while !is_admitted() {
                thread::park_timeout(nap);
                nap = LOOKS[1].min(2 * nap);
                if !is_admitted() {
                    look()?;
                }
            }
            Ok::<_, Error>(())
        })?;
        std::mem::forget(place);
        Ok(Held { lock: self, role })
    }

    /// Makes a change, and hands the lock to those at the front who can have it then. The change
    /// says whether a writer has left.
    fn change(&self, change: impl FnOnce(&mut Queue) -> bool) {
        let (mut queue, mut admitted) = (lock_briefly(&self.0), Vec::new());
        let has_writer_left = change(&mut queue);
        while let Some(role) = queue.waiting.front().map(|first| first.role)
            && queue.try_admit(role)
        {
            // Pairs with the loads in `acquire` and `Place::drop`.
            admitted.extend(
                queue.waiting.pop_front().inspect(|it| it.is_admitted.store(true, Release)),
            );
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

/// A place in the queue, which is given up on an error or a panic.
struct Place<'a> {
    lock: &'a FairLock,
    waiter: &'a Arc<Waiter>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.lock.change(|queue| match self.waiter.is_admitted.load(Acquire) {
            true => queue.release(self.waiter.role),
            false => {
                queue.waiting.retain(|other| !Arc::ptr_eq(other, self.waiter));
                false
            }
        });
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
