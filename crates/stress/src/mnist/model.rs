//! The network, on the backend's public API.

use anyhow::ensure;
use unsnag_backend::{Graph, Memory, Optimiser, Plan, Value};

use super::data::{Batch, CLASSES, PIXELS};
use crate::training::Run;

/// For the nodes, steps and names of one layer.
const OVERHEAD_PER_LAYER: f64 = 16e3;

#[derive(Clone, Copy)]
pub struct Size {
    pub layers: usize,
    pub width: usize,
    pub batch: usize,
}

impl Size {
    fn weights(self) -> f64 {
        let width = self.width as f64;
        width * ((PIXELS + CLASSES) as f64 + (self.layers - 1) as f64 * width)
    }

    /// Three products for each layer, less the gradient of the images.
    pub fn flops_per_step(self) -> f64 {
        2.0 * self.batch as f64 * (3.0 * self.weights() - (PIXELS * self.width) as f64)
    }

    pub fn bytes(self) -> f64 {
        let [layers, width, batch] =
            [self.layers, self.width, self.batch].map(|count| count as f64);
        let activations = batch * ((layers + 4.0) * width + 3.0 * PIXELS as f64);
        // The checksum takes a copy of one layer at a time.
        let copy = width * (PIXELS as f64).max(if self.layers > 1 { width } else { 0.0 });
        4.0 * (self.weights() + activations + copy) + layers * OVERHEAD_PER_LAYER
    }
}

pub struct Model {
    images: Value,
    targets: Value,
    training: Plan,
    inference: Plan,
}

impl Model {
    pub fn new(run: &mut Run<'_>, size: Size, learning_rate: f32) -> anyhow::Result<Self> {
        let (device, mut graph) = (run.device, Graph::new());
        let images = graph.input("images", &[size.batch, PIXELS])?;
        let targets = graph.input("targets", &[size.batch, CLASSES])?;
        let mut x = images;
        for (layer, outputs) in
            std::iter::repeat_n(size.width, size.layers).chain([CLASSES]).enumerate()
        {
            x = run.dense(&mut graph, &format!("layer{layer}"), x, outputs)?;
        }
        let loss = graph.softmax_cross_entropy(x, targets)?;
        let step = graph.minimise(loss, Optimiser::sgd(learning_rate))?;
        let (training, inference) =
            (device.compile(&graph, &[step])?, device.compile(&graph, &[x])?);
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

    pub fn classify(&mut self, batch: &Batch) -> anyhow::Result<Vec<u8>> {
        let logits = self.inference.run(&[(self.images, batch.images.view())])?[0].to_vec();
        ensure!(
            logits.iter().all(|logit| logit.is_finite()),
            "the logits are not finite; the training has diverged"
        );
        let best = |row: &[f32]| {
            (0..).zip(row).max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(class, _)| class)
        };
        Ok(logits.chunks(CLASSES).map(best).collect())
    }
}
