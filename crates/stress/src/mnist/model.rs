//! The network's two plans: one trains it, and one classifies.

use unsnag_backend::{Memory, Optimizer, Plan, Value};

use super::data::Batch;
use super::network::{Network, Size};
use crate::classes::most_likely;
use crate::training::Run;

pub struct Model {
    images: Value,
    targets: Value,
    training: Plan,
    inference: Plan,
}

impl Model {
    pub fn new(run: &mut Run<'_>, size: Size, learning_rate: f32) -> anyhow::Result<Self> {
        let Network { mut graph, images, targets, logits, loss } =
            Network::new(&mut run.weights, size)?;
        let device = &run.weights.device;
        let step = graph.minimize(loss, Optimizer::sgd(learning_rate))?;
        let (training, inference) =
            (device.compile(&graph, &[step])?, device.compile(&graph, &[logits])?);
        Ok(Self { images, targets, training, inference })
    }

    pub fn memory(&self) -> Memory {
        self.training.memory()
    }

    /// Takes one step, and returns the loss before it.
    pub fn train(&mut self, run: &Run<'_>, batch: &Batch) -> anyhow::Result<f32> {
        let inputs = [(self.images, batch.images.view()), (self.targets, batch.targets.view())];
        Ok(run.plan(&mut self.training, &inputs)?[0].iter().sum())
    }

    pub fn classify(&mut self, batch: &Batch) -> anyhow::Result<Vec<usize>> {
        most_likely(&self.inference.run(&[(self.images, batch.images.view())])?[0])
    }
}
