//! What a program can ask of a pool: the parallel calls, the waits, and cancellation.

mod barrier;
pub mod cancel;
mod handoff;
pub mod helpers;
pub mod join;
mod latch;
pub mod loops;
pub mod reduce;
pub mod scope;
pub mod shutdown;
pub mod task;
pub mod team;
mod wait;
mod work_share;

pub use self::{
    barrier::Barrier, latch::Latch, scope::Scope, task::Task, team::Member, wait::blocking,
};
