//! Executors that misreport their threads, so that kernels cut work up as on any machine.

use unsnag::{CurrentPool, Executor};

use crate::Dice;

/// The current pool, for which kernels plan as if it had so many threads.
pub(crate) struct Misreporting(usize);

impl Misreporting {
    pub fn draw(dice: &mut Dice<'_>) -> Self {
        Self(dice.pick(&[1, 2, 3, 48]))
    }
}

impl Executor for Misreporting {
    fn parallelism(&self) -> usize {
        self.0
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        CurrentPool.run(helpers, work);
    }
}

/// Breaks the contract: it never works on the caller, and ignores how many helpers are wanted.
pub struct Pretender {
    /// The parallelism that it claims.
    pub threads: usize,
    /// How many new threads call `work`.
    pub calls: usize,
}

impl Executor for Pretender {
    fn parallelism(&self) -> usize {
        self.threads
    }

    fn run(&self, _helpers: usize, work: &(dyn Fn() + Sync)) {
        std::thread::scope(|scope| (0..self.calls).for_each(|_| drop(scope.spawn(work))));
    }
}
