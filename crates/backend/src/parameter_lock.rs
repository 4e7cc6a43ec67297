//! The lock on all of a device's parameters: many readers, or one writer.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use scopeguard::ScopeGuard;
use unsnag::{CancelToken, Executor};

use crate::Error;
use crate::error::misuse;
use crate::fair_lock::{FairLock, Held, Role};
use crate::process::lock_briefly;

/// A gradient hook may be waiting for a thread that wants the lock. After this long, we assume that
/// deadlock and fail the call. A hook is handed parameters, so a call on one is suspected sooner.
const HOOK_TIME: Duration = Duration::from_secs(60);
const HOOK_TIME_FOR_PARAMETER: Duration = Duration::from_secs(5);

thread_local! {
    /// Whether this thread holds a parameter lock, or works for one that does. It must not wait.
    static IS_UNDER_LOCK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct ParameterLock {
    /// Writers take this first. A save holds only this, so the writers that wait for it are not yet
    /// in the way of readers.
    changes: FairLock,
    values: FairLock,
    /// Never cancelled. It marks a gradient hook and the parallel calls inside it.
    in_hook: CancelToken,
    hook_began: Mutex<Option<Instant>>,
}

/// What the lock is wanted for, which decides when to stop waiting for it.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Plan(&'a dyn Executor),
    Parameter,
    File,
}

pub struct Guard<'a> {
    _held: [Option<Held<'a>>; 2],
    _mark: Mark,
}

impl ParameterLock {
    pub fn read(&self, purpose: Purpose<'_>) -> Result<Guard<'_>, Error> {
        let values = self.values.acquire(Role::Reader, || self.may_wait(purpose))?;
        Ok(Guard { _held: [Some(values), None], _mark: mark_thread() })
    }

    /// A read lock that may be held for long. Writers that wait for it do not hold up other readers.
    pub fn block_writers(&self) -> Result<Guard<'_>, Error> {
        let changes = self.changes.acquire(Role::Reader, || self.may_wait(Purpose::File))?;
        Ok(Guard { _held: [None, Some(changes)], _mark: mark_thread() })
    }

    pub fn write(&self, purpose: Purpose<'_>) -> Result<Guard<'_>, Error> {
        let changes = self.changes.acquire(Role::Writer, || self.may_wait(purpose))?;
        let values = self.values.acquire(Role::Writer, || self.may_wait(purpose))?;
        Ok(Guard { _held: [Some(values), Some(changes)], _mark: mark_thread() })
    }

    /// Runs the host's code while the write lock is held.
    pub fn run_hook<R>(&self, hook: impl FnOnce() -> R) -> R {
        *lock_briefly(&self.hook_began) = Some(Instant::now());
        scopeguard::defer!(*lock_briefly(&self.hook_began) = None);
        unsnag::with_cancel(&self.in_hook, hook)
    }

    fn may_wait(&self, purpose: Purpose<'_>) -> Result<(), Error> {
        if IS_UNDER_LOCK.get() || self.in_hook.is_watched() {
            misuse!(
                "this call began in the middle of a plan that it must wait for; the closure of \
                 `run_with_gradients` must not use any device, and an executor must not take up other work"
            );
        }
        let limit = match purpose {
            Purpose::Plan(executor) => check_cancel(executor).map(|()| HOOK_TIME)?,
            Purpose::File => HOOK_TIME,
            Purpose::Parameter => HOOK_TIME_FOR_PARAMETER,
        };
        if lock_briefly(&self.hook_began).is_some_and(|began| began.elapsed() > limit) {
            misuse!(
                "the closure of `run_with_gradients` has held the parameters for {limit:?}; it must \
                 not use any device, nor wait for a thread that does"
            );
        }
        Ok(())
    }
}

pub fn check_cancel(executor: &dyn Executor) -> Result<(), Error> {
    match executor.is_cancelled() || unsnag::is_cancelled() {
        true => Err(unsnag::Error::Cancelled.into()),
        false => Ok(()),
    }
}

type Mark = ScopeGuard<bool, fn(bool)>;

/// Sets `IS_UNDER_LOCK` until the result is dropped.
fn mark_thread() -> Mark {
    scopeguard::guard(IS_UNDER_LOCK.replace(true), |before| IS_UNDER_LOCK.set(before))
}

/// An executor that sets `IS_UNDER_LOCK` on every thread that it runs work on.
pub struct UnderLock<'a> {
    pub executor: &'a dyn Executor,
    pub may_cancel: bool,
}

impl Executor for UnderLock<'_> {
    fn parallelism(&self) -> usize {
        self.executor.parallelism()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.executor.run(helpers, &|| {
            let _mark = mark_thread();
            work();
        });
    }

    fn is_cancelled(&self) -> bool {
        self.may_cancel && self.executor.is_cancelled()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_waits_for_a_hook_without_end() {
        let lock = ParameterLock::default();
        *lock_briefly(&lock.hook_began) = Instant::now().checked_sub(2 * HOOK_TIME);
        for purpose in [Purpose::Plan(&unsnag::Serial), Purpose::Parameter, Purpose::File] {
            let is_refused = lock.may_wait(purpose).is_err();
            // A machine that has just started has no such instant.
            assert_eq!(is_refused, lock_briefly(&lock.hook_began).is_some());
        }
    }

    #[test]
    fn writer_that_waits_for_a_save_is_not_in_the_way_of_readers() {
        struct Polled(std::sync::mpsc::Sender<()>);
        impl Executor for Polled {
            fn parallelism(&self) -> usize {
                1
            }
            fn run(&self, _: usize, _: &(dyn Fn() + Sync)) {}
            fn is_cancelled(&self) -> bool {
                self.0.send(()).is_err()
            }
        }
        let (lock, (sender, polls)) = (&ParameterLock::default(), std::sync::mpsc::channel());
        std::thread::scope(|scope| {
            let _saving = lock.block_writers().unwrap();
            scope.spawn(|| assert!(lock.write(Purpose::Plan(&Polled(sender))).is_ok()));
            polls.recv().unwrap();
            // This thread holds the lock, so a wait would be an error.
            assert!(lock.read(Purpose::Parameter).is_ok());
        });
    }
}
