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
pub struct Turns {
    state: AtomicUsize,
    /// How many are polling. It only keeps a newcomer from going first, so it needs no ordering.
    waiting: AtomicUsize,
}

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
    fn parallelism(&self) -> usize {
        self.0.parallelism()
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

/// A wait ends with an error if the executor cancels.
impl Turns {
    pub fn read(&self, executor: &dyn Executor) -> Result<Turn<'_>, Error> {
        self.enter(READER, executor)
    }

    pub fn write(&self, executor: &dyn Executor) -> Result<Turn<'_>, Error> {
        // New readers are kept out first, so that a stream of them cannot starve a writer.
        let turn = self.enter(WRITER, executor)?;
        // Pairs with the subtraction in `Turn::drop`.
        let is_alone = || self.state.load(Acquire) == WRITER;
        if !is_alone() {
            turn.working.wait_until(executor, is_alone)?;
        }
        Ok(turn)
    }

    fn enter(&self, role: usize, executor: &dyn Executor) -> Result<Turn<'_>, Error> {
        let admit = |state| (state & WRITER == 0).then_some(state + role);
        // Pairs with the subtraction in `Turn::drop`.
        let is_admitted = || self.state.fetch_update(Acquire, Relaxed, admit).is_ok();
        let working = Working::begin();
        // Otherwise a loop of steps would starve everyone else.
        let gives_way = role == WRITER && !working.was_in_a_turn && self.waiting.load(Relaxed) > 0;
        if gives_way || !is_admitted() {
            self.waiting.fetch_add(1, Relaxed);
            let outcome = working.wait_until(executor, is_admitted);
            self.waiting.fetch_sub(1, Relaxed);
            outcome?;
        }
        Ok(Turn { turns: self, role, working })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.state.fetch_sub(self.role, Release);
    }
}

impl Working {
    fn begin() -> Self {
        Self { was_in_a_turn: IS_IN_A_TURN.replace(true) }
    }

    /// Sleeps first.
    fn wait_until(&self, executor: &dyn Executor, ready: impl Fn() -> bool) -> Result<(), Error> {
        if self.was_in_a_turn {
            misuse!(
                "this call began in the middle of a plan that it must wait for; the closure of \
                 `run_with_gradients` must not use any device, and an executor must not take up other work"
            );
        }
        unsnag::blocking(|| {
            while !executor.is_cancelled() {
                std::thread::sleep(POLL);
                if ready() {
                    return Ok(());
                }
            }
            Err(unsnag::Error::Cancelled.into())
        })
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        IS_IN_A_TURN.set(self.was_in_a_turn);
    }
}

#[cfg(test)]
mod tests {
    use unsnag::Serial;

    use super::*;

    #[test]
    fn writer_that_comes_again_lets_a_waiting_reader_go_first() {
        let (turns, reads) = (Turns::default(), AtomicUsize::new(0));
        let mut turn = turns.write(&Serial);
        std::thread::scope(|scope| {
            scope.spawn(|| turns.read(&Serial).map(|_turn| reads.fetch_add(1, Relaxed)));
            while turns.waiting.load(Relaxed) == 0 {
                std::thread::yield_now();
            }
            let start = std::time::Instant::now();
            drop(turn);
            turn = turns.write(&Serial);
            assert!(reads.load(Relaxed) == 1 || start.elapsed() >= POLL);
            drop(turn);
        });
    }
}
