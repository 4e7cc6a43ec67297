//! The network, on the backend's public API.

use anyhow::ensure;
use indicatif::HumanBytes;
use rand::Rng;
use rand::rngs::SmallRng;
use unsnag::Tensor;
use unsnag_backend::{Device, Graph, Parameter, Plan, Value};
use xxhash_rust::xxh3::Xxh3;

use super::data::{Batch, CLASSES, PIXELS};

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

    /// The system grants more memory than it has, and kills a process that uses it. So ask first.
    pub fn check_fits_in_memory(self) -> anyhow::Result<()> {
        let [layers, width, batch] =
            [self.layers, self.width, self.batch].map(|count| count as f64);
        let activations = batch * ((layers + 4.0) * width + 3.0 * PIXELS as f64);
        // The checksum takes a copy of one layer at a time.
        let copy = width * (PIXELS as f64).max(if self.layers > 1 { width } else { 0.0 });
        let needed = 4.0 * (self.weights() + activations + copy) + layers * OVERHEAD_PER_LAYER;

        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
        let available = system.available_memory().min(limit);
        ensure!(
            available == 0 || needed <= available as f64,
            "the model is too large to allocate: it needs {:.1} GiB of memory, and {} is available",
            needed / f64::from(1 << 30),
            HumanBytes(available)
        );
        Ok(())
    }
}

pub struct Model {
    parameters: Vec<Parameter>,
    images: Value,
    targets: Value,
    training: Plan,
    inference: Plan,
}

impl Model {
    pub fn new(
        device: &Device,
        size: Size,
        learning_rate: f32,
        random: &mut SmallRng,
    ) -> anyhow::Result<Self> {
        let (mut graph, mut parameters) = (Graph::new(), Vec::new());
        let images = graph.input("images", &[size.batch, PIXELS])?;
        let targets = graph.input("targets", &[size.batch, CLASSES])?;
        let (mut x, mut inputs) = (images, PIXELS);
        for (layer, outputs) in
            std::iter::repeat_n(size.width, size.layers).chain([CLASSES]).enumerate()
        {
            let xavier = (6.0 / (inputs + outputs) as f32).sqrt();
            let weights = Tensor::from_fn(&[inputs, outputs], |_| {
                xavier * (2.0 * random.random::<f32>() - 1.0)
            })?;
            let weights = device.parameter(&format!("layer{layer}.weights"), weights)?;
            let bias =
                device.parameter(&format!("layer{layer}.bias"), Tensor::zeros(&[outputs])?)?;
            let (w, b) = (graph.parameter(&weights), graph.parameter(&bias));
            let product = graph.matmul(x, w)?;
            (x, inputs) = (graph.add(product, b)?, outputs);
            parameters.extend([weights, bias]);
        }
        let loss = graph.softmax_cross_entropy(x, targets)?;
        let step = graph.sgd(loss, learning_rate)?;
        let (training, inference) =
            (device.compile(&graph, &[step])?, device.compile(&graph, &[x])?);
        Ok(Self { parameters, images, targets, training, inference })
    }

    /// Takes one step, and returns the loss before it.
    pub fn train(&mut self, batch: &Batch) -> anyhow::Result<f32> {
        let inputs = [(self.images, batch.images.view()), (self.targets, batch.targets.view())];
        Ok(self.training.run(&inputs)?[0].iter().sum())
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

    pub fn checksum(&self) -> anyhow::Result<u64> {
        let mut hash = Xxh3::new();
        for parameter in &self.parameters {
            hash.update(bytemuck::cast_slice(parameter.get()?.as_slice()));
        }
        Ok(hash.digest())
    }
}
