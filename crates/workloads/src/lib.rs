//! The networks that `unsnag-stress` and `unsnag-mpi` both train, and the readers of their data.

#![expect(missing_docs, reason = "it is not published, and some names need no more words")]

mod classes;
pub mod mnist;
pub mod wavenet;
mod weights;

pub use classes::{check_loss, count_right, rows};
use unsnag_backend::{Graph, Plan, Value};
pub use weights::Weights;

/// A classifier's graph for one batch, still without an optimizer.
pub struct Network {
    pub graph: Graph,
    /// The examples, and their classes as one-hot rows.
    pub inputs: [Value; 2],
    pub logits: Value,
    /// The mean over the batch.
    pub loss: Value,
    pub flops_per_step: f64,
}

/// Numbered examples to train on.
pub trait Examples {
    fn count(&self) -> usize;

    /// Writes the `chosen` examples, one for each place in the batch, to a [`Network`]'s `inputs`.
    fn feed(&self, plan: &mut Plan, inputs: [Value; 2], chosen: &[usize]) -> anyhow::Result<()>;
}
