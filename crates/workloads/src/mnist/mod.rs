//! The network of tensorflow/tensorflow#13716, which is very deep and plain, and its digits.

mod data;
mod drawn;
mod files;
pub mod idx;

use data::{CLASSES, PIXELS};
pub use data::{Digits, load};
pub use drawn::draw_digits;
use unsnag_backend::Graph;

use crate::{Network, Weights};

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
    fn flops_per_step(self) -> f64 {
        2.0 * self.batch as f64 * (3.0 * self.weights() - (PIXELS * self.width) as f64)
    }

    pub fn bytes(self) -> f64 {
        let [layers, width, batch] = [self.layers, self.width, self.batch].map(|it| it as f64);
        let activations = batch * ((layers + 4.0) * width + 3.0 * PIXELS as f64);
        // The checksum takes a copy of one layer at a time.
        let copy = width * (PIXELS as f64).max(if self.layers > 1 { width } else { 0.0 });
        4.0 * (self.weights() + activations + copy) + layers * OVERHEAD_PER_LAYER
    }
}

pub fn network(weights: &mut Weights, size: Size) -> anyhow::Result<Network> {
    let mut graph = Graph::new();
    let images = graph.input("images", &[size.batch, PIXELS])?;
    let targets = graph.input("targets", &[size.batch, CLASSES])?;
    let mut x = images;
    let widths = std::iter::repeat_n(size.width, size.layers).chain([CLASSES]);
    for (layer, outputs) in widths.enumerate() {
        x = weights.dense(&mut graph, &format!("layer{layer}"), x, outputs)?;
    }
    let loss = graph.softmax_cross_entropy(x, targets)?;
    let flops_per_step = size.flops_per_step();
    Ok(Network { graph, inputs: [images, targets], logits: x, loss, flops_per_step })
}
