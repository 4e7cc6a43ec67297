//! Einsum: parse a spec, choose an order, run the plan. `docs/einsum.md` explains the design.

mod builder;
mod layouts;
mod network;
mod order;
mod plan;
mod spec;
mod steps;

pub use builder::EinsumBuilder;
pub use plan::Einsum;
pub use spec::{EinsumSpec, Label};
