//! Random uses of the library, each with an oracle. A trial runs on the current pool, and panics if
//! a result is wrong.
//!
//! `fuzz/` mounts this module too. It reaches outside only for `super::Storage`, which holds operands.

pub mod conv;
mod dice;
pub mod einsum;
pub mod graph;
mod graph_ops;
mod operand;
pub mod product;
pub mod program;

pub use dice::Dice;
use unsnag::{CurrentPool, Executor};

use super::Storage;

/// The current pool, for which kernels plan as if it had so many threads.
struct Claiming(usize);

impl Claiming {
    fn draw(dice: &mut Dice<'_>) -> Self {
        Self(dice.pick(&[1, 2, 3, 48]))
    }
}

impl Executor for Claiming {
    fn parallelism(&self) -> usize {
        self.0
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        CurrentPool.run(helpers, work);
    }
}
