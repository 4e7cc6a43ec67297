//! A thread pool whose waits cannot starve.

mod executor;
mod pool;
mod sync;

pub use executor::{Executor, Serial};
pub use pool::*;
