//! Who may use a device's parameters: many readers, or one writer.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use unsnag::Executor;

use crate::Error;
use crate::error::misuse;

const WRITER: usize = 1;
const READER: usize = 2;
const POLL: Duration = Duration::from_micros(200);

thread_local! {
    static IS_IN_A_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Waiters poll, since a lock's wake-up can be lost and a turn lasts a whole step anyway.
#[derive(Default)]
pub struct Turns(AtomicUsize);

pub struct Turn<'a> {
    turns: &'a Turns,
    role: usize,
    working: Working,
}

/// Marks a thread that a turn cannot end without.
struct Working {
    was_in_a_turn: bool,
}

/// Marks every thread that it runs work on.
pub struct InTurn<'a>(pub &'a dyn Executor);

impl Executor for InTurn<'_> {
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.0.run(helpers, &|| {
            let _working = Working::begin();
            work();
        });
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

impl Turns {
    pub fn read(&self) -> Result<Turn<'_>, Error> {
        self.enter(READER)
    }

    pub fn write(&self) -> Result<Turn<'_>, Error> {
        // New readers are kept out first, so that a stream of them cannot starve a writer.
        let turn = self.enter(WRITER)?;
        // Pairs with the subtraction in `Turn::drop`.
        turn.working.wait_until(|| self.0.load(Acquire) == WRITER)?;
        Ok(turn)
    }

    fn enter(&self, role: usize) -> Result<Turn<'_>, Error> {
        let admit = |state| (state & WRITER == 0).then_some(state + role);
        let working = Working::begin();
        // Pairs with the subtraction in `Turn::drop`.
        working.wait_until(|| self.0.fetch_update(Acquire, Relaxed, admit).is_ok())?;
        Ok(Turn { turns: self, role, working })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.0.fetch_sub(self.role, Release);
    }
}

impl Working {
    fn begin() -> Self {
        Self { was_in_a_turn: IS_IN_A_TURN.replace(true) }
    }

    fn wait_until(&self, ready: impl Fn() -> bool) -> Result<(), Error> {
        if ready() {
            return Ok(());
        }
        if self.was_in_a_turn {
            misuse!(
                "this call began in the middle of a plan that it must wait for; the closure of \
                 `run_with_gradients` must not use the device, and an executor must not take up other work"
            );
        }
        unsnag::blocking(|| {
            while !ready() {
                std::thread::sleep(POLL);
            }
        });
        Ok(())
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        IS_IN_A_TURN.set(self.was_in_a_turn);
    }
}
