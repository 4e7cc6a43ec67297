//! Checks the shipped pool under loom, with time-outs and the monitor off.
//!
//! A lost wake-up shows as a deadlock. `scripts/weaken-pool` shows that the models notice when the
//! protocol is weakened.

#[allow(dead_code, unused_imports)]
#[path = "../../src/pool/lib.rs"]
mod shipped;
mod sync;

mod blocking;
mod failure;
mod fixed_pools;
mod forking;
mod harness;
mod sleeping;

// The pool's `crate::` paths resolve through this, except that our own `sync` shadows its `sync`.
use shipped::*;
