//! What keeps a pool well when something outside the scheduler goes wrong: blocking that it was not
//! told of, a deadlock, or a fork.

mod fork;
pub mod monitor;
mod report;
mod sample;
mod spares;
mod stalls;
mod widening;

pub use fork::PerProcess;
pub use report::{Recoveries, Report};
