//! A work-stealing thread pool whose waits cannot starve.
//!
//! A thread that waits for a parallel call runs only parts of that call, so it may hold a lock
//! meanwhile. A thread that blocks gives its place to a spare, so tasks may wait for each other.
//!
//! ```
//! use unsnag_pool::{Barrier, Pool};
//!
//! let pool = Pool::builder().threads(2).build()?;
//! assert_eq!(pool.map_reduce(1..101, |i| i, |a, b| a + b), Some(5050));
//!
//! // Eight tasks meet, although the pool has two threads.
//! let barrier = Barrier::new(8);
//! pool.scope(|scope| (0..8).for_each(|_| scope.spawn(|_| barrier.wait().unwrap())));
//! # Ok::<(), unsnag_pool::BuildError>(())
//! ```
//!
//! Start at [`Pool`], or at the free functions such as [`join`] and [`for_each`]. The crate `unsnag`
//! re-exports them, and adds tensor kernels. `docs/pool.md` in the repository gives the promises and
//! the protocol.

// The scheduler has parts that only fixed pools use.
#![cfg_attr(not(any(test, feature = "fixed")), allow(dead_code, unused_imports))]

// `pub(crate)` is for the tests that compile this file as a module, over a `sync` of their own.
pub(crate) mod budget;
pub(crate) mod builder;
pub(crate) mod calls;
pub(crate) mod error;
#[cfg(any(test, feature = "fixed"))]
pub mod fixed;
mod global;
pub(crate) mod health;
pub(crate) mod pool;
pub(crate) mod sched;
pub(crate) mod sync;

pub use budget::ThreadBudget;
pub use builder::PoolBuilder;
pub use calls::cancel::{CancelToken, carry_cancel, is_cancelled, with_cancel, without_cancel};
pub use calls::{Barrier, Latch, Member, Scope, Task, blocking};
pub use error::{BuildError, LoopError, TeamError, WaitError};
pub use global::{
    CurrentPool, for_each, for_each_chunk_mut, join, map_reduce, scope, spawn, team, try_for_each,
};
pub use health::{Recoveries, Report};
pub use pool::Pool;
