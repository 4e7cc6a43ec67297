//! Who may use a device's parameters: many readers, or one writer.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

const WRITER: usize = 1;
const READER: usize = 2;
const POLL: Duration = Duration::from_micros(200);

/// Waiters poll, since a lock's wake-up can be lost and a turn lasts a whole step anyway.
#[derive(Default)]
pub struct Turns(AtomicUsize);

pub struct Turn<'a> {
    turns: &'a Turns,
    role: usize,
}

impl Turns {
    pub fn read(&self) -> Turn<'_> {
        self.enter(READER)
    }

    pub fn write(&self) -> Turn<'_> {
        // New readers are kept out first, so that a stream of them cannot starve a writer.
        let turn = self.enter(WRITER);
        // Pairs with the subtraction in `Turn::drop`.
        wait_until(|| self.0.load(Acquire) == WRITER);
        turn
    }

    fn enter(&self, role: usize) -> Turn<'_> {
        let admit = |state| (state & WRITER == 0).then_some(state + role);
        // Pairs with the subtraction in `Turn::drop`.
        wait_until(|| self.0.fetch_update(Acquire, Relaxed, admit).is_ok());
        Turn { turns: self, role }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.0.fetch_sub(self.role, Release);
    }
}

fn wait_until(ready: impl Fn() -> bool) {
    if !ready() {
        unsnag::blocking(|| {
            while !ready() {
                std::thread::sleep(POLL);
            }
        });
    }
}
