//! Who may use a device's parameters: many readers, or one writer.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use unsnag::{CancelToken, Executor};

use crate::Error;
use crate::error::misuse;
use crate::fair_lock::{FairLock, Held, Role};
use crate::process::lock_briefly;

/// A gradient hook may be waiting for any thread that wants a turn. After this long, it is taken to
/// be. A hook is handed parameters, so a call on one is the likelier to be its own.
const HOOK_TIME: Duration = Duration::from_secs(60);
const HOOK_TIME_FOR_PARAMETER: Duration = Duration::from_secs(5);

thread_local! {
    static IS_IN_A_TURN: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Turns {
    /// Writers take this first. A save holds only this, so the writers that wait for it are not yet
    /// in the way of readers.
    changes: FairLock,
    values: FairLock,
    /// Never cancelled. It marks a gradient hook and the parallel calls inside it.
    in_hook: CancelToken,
    hook_began: Mutex<Option<Instant>>,
}

/// What a turn is wanted for, which decides when to stop waiting for it.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Plan(&'a dyn Executor),
    Parameter,
    File,
}

pub struct Turn<'a> {
    _held: [Option<Held<'a>>; 2],
    _working: Working,
}

impl Turns {
    pub fn read(&self, wanted: Wanted<'_>) -> Result<Turn<'_>, Error> {
        let values = self.values.acquire(Role::Reader, || self.may_wait(wanted))?;
        Ok(Turn { _held: [Some(values), None], _working: Working::begin() })
    }

    /// A reader's turn that may be long.
    pub fn hold_still(&self) -> Result<Turn<'_>, Error> {
        let changes = self.changes.acquire(Role::Reader, || self.may_wait(Wanted::File))?;
        Ok(Turn { _held: [None, Some(changes)], _working: Working::begin() })
    }

    pub fn write(&self, wanted: Wanted<'_>) -> Result<Turn<'_>, Error> {
        let changes = self.changes.acquire(Role::Writer, || self.may_wait(wanted))?;
        let values = self.values.acquire(Role::Writer, || self.may_wait(wanted))?;
        Ok(Turn { _held: [Some(values), Some(changes)], _working: Working::begin() })
    }

    /// Runs the host's code in the middle of a writer's turn.
    pub fn run_hook<R>(&self, hook: impl FnOnce() -> R) -> R {
        *lock_briefly(&self.hook_began) = Some(Instant::now());
        scopeguard::defer!(*lock_briefly(&self.hook_began) = None);
        unsnag::with_cancel(&self.in_hook, hook)
    }

    fn may_wait(&self, wanted: Wanted<'_>) -> Result<(), Error> {
        if IS_IN_A_TURN.get() || self.in_hook.is_watched() {
            misuse!(
                "this call began in the middle of a plan that it must wait for; the closure of \
                 `run_with_gradients` must not use any device, and an executor must not take up other work"
            );
        }
        let limit = match wanted {
            Wanted::Plan(executor) => check_cancel(executor).map(|()| HOOK_TIME)?,
            Wanted::File => HOOK_TIME,
            Wanted::Parameter => HOOK_TIME_FOR_PARAMETER,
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

/// Marks a thread that a turn cannot end without.
struct Working {
    was_in_a_turn: bool,
}

impl Working {
    fn begin() -> Self {
        Self { was_in_a_turn: IS_IN_A_TURN.replace(true) }
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        IS_IN_A_TURN.set(self.was_in_a_turn);
    }
}

/// Marks every thread that it runs work on.
pub struct InTurn<'a> {
    pub executor: &'a dyn Executor,
    pub may_cancel: bool,
}

impl Executor for InTurn<'_> {
    fn parallelism(&self) -> usize {
        self.executor.parallelism()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.executor.run(helpers, &|| {
            let _working = Working::begin();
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
        let turns = Turns::default();
        *lock_briefly(&turns.hook_began) = Instant::now().checked_sub(2 * HOOK_TIME);
        for wanted in [Wanted::Plan(&unsnag::Serial), Wanted::Parameter, Wanted::File] {
            let is_refused = turns.may_wait(wanted).is_err();
            // A machine that has just started has no such instant.
            assert_eq!(is_refused, lock_briefly(&turns.hook_began).is_some());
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
        let (turns, (sender, polls)) = (&Turns::default(), std::sync::mpsc::channel());
        std::thread::scope(|scope| {
            let _saving = turns.hold_still().unwrap();
            scope.spawn(|| assert!(turns.write(Wanted::Plan(&Polled(sender))).is_ok()));
            polls.recv().unwrap();
            // This thread is in a turn, so a wait would be an error.
            assert!(turns.read(Wanted::Parameter).is_ok());
        });
    }
}
