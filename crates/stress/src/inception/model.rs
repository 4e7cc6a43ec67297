//! The stem and its head, on the backend's public API.

use anyhow::anyhow;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use unsnag::{Padding, Tensor};
use unsnag_backend::{Error, Graph, Moments, Optimizer, Parameter, Plan, Value, Window};
use unsnag_workloads::rows;

use super::stripes::{CLASSES, COLOURS, HEIGHT, WIDTH, draw};
use crate::training::Run;

const EPSILON: f32 = 1e-3;

/// Each convolution's output channels, size, stride and padding, and whether a max pool follows.
const STEM: [(usize, usize, usize, Padding<'_>, bool); 5] = [
    (32, 3, 2, Padding::Valid, false),
    (32, 3, 1, Padding::Valid, false),
    (64, 3, 1, Padding::SameUpper, true),
    (80, 1, 1, Padding::Valid, false),
    (192, 3, 1, Padding::Valid, true),
];

pub struct Model {
    /// Each convolution's filter, scale and shift, and then the head's weights and bias.
    weights: Vec<Parameter>,
    /// In training, the sum of each one's gradient over the parts of a batch.
    gradients: Vec<Parameter>,
}

/// The graph for one part of a batch. Its outputs are the part's share of the loss, and the logits.
pub struct Pass {
    pub graph: Graph,
    images: Value,
    targets: Value,
    pub outputs: Vec<Value>,
    pub flops: f64,
}

impl Model {
    pub fn new(run: &mut Run<'_>, train: bool) -> anyhow::Result<Self> {
        let (drawn, mut weights, mut channels) = (&mut run.weights, Vec::new(), COLOURS);
        for (number, (outputs, size, ..)) in (1..).zip(STEM) {
            let name = |part| format!("conv{number}.{part}");
            let he = (6.0 / (channels * size * size) as f32).sqrt();
            weights.extend([
                drawn.uniform(&name("weights"), &[outputs, channels, size, size], he)?,
                drawn.parameter(&name("scale"), Tensor::from_fn(&[outputs], |_| 1.0)?)?,
                drawn.zeros(&name("shift"), &[outputs])?,
            ]);
            channels = outputs;
        }
        weights.push(drawn.uniform("head.weights", &[channels, CLASSES], 0.01)?);
        weights.push(drawn.zeros("head.bias", &[CLASSES])?);
        let gradient = |of: &Parameter| {
            let name = format!("{}.gradient", of.name());
            Ok(drawn.device.parameter(&name, Tensor::zeros(of.shape())?)?)
        };
        let gradients =
            weights.iter().filter(|_| train).map(gradient).collect::<anyhow::Result<_>>()?;
        Ok(Self { weights, gradients })
    }

    pub fn pass(&self, len: usize) -> anyhow::Result<Pass> {
        let (mut graph, mut flops) = (Graph::new(), 0.0);
        let passes = if self.gradients.is_empty() { 1 } else { 3 };
        let weights: Vec<_> = self.weights.iter().map(|it| graph.parameter(it)).collect();
        let images = graph.input("images", &[len, HEIGHT, WIDTH, COLOURS])?;
        let targets = graph.input("targets", &[len, CLASSES])?;
        let (mut x, (layers, head)) = (graph.permute(images, &[0, 3, 1, 2])?, weights.as_chunks());
        for (number, (&[filter, scale, shift], layer)) in (1..).zip(layers.iter().zip(STEM)) {
            let (channels, _, stride, padding, is_pooled) = layer;
            x = graph.conv(x, filter, &Window::new().stride(&[stride; 2]).padding(padding))?;
            graph.name(x, &format!("conv{number}"))?;
            let extents = graph.shape(x)?.iter().chain(&graph.shape(filter)?[1..]);
            let work: f64 = extents.map(|&len| len as f64).product();
            // The images need no gradient.
            flops += 2.0 * work * f64::from(passes.min(number + 1));
            let mut frozen = |x| Tensor::from_fn(&[channels], |_| x).map(|it| graph.constant(it));
            let moments = Moments { mean: frozen(0.0)?, variance: frozen(1.0)? };
            x = graph.batch_norm(x, moments, scale, shift, EPSILON)?;
            x = graph.relu(x).and_then(|x| graph.name(x, &format!("conv{number}.output")))?;
            if is_pooled {
                x = graph.max_pool(x, &[3, 3], &Window::new().stride(&[2, 2]))?;
                graph.name(x, &format!("conv{number}.pooled"))?;
            }
        }
        let features = graph.mean(x, &[2, 3])?;
        let logits = graph.matmul(features, head[0]).and_then(|x| graph.add(x, head[1]))?;
        let loss = graph.softmax_cross_entropy(logits, targets)?;
        let mut outputs = vec![loss, logits];
        for (gradient, sum) in graph.gradients(loss, &weights)?.into_iter().zip(&self.gradients) {
            let sum = graph.parameter(sum);
            outputs.push(graph.accumulate(sum, gradient)?);
        }
        Ok(Pass { graph, images, targets, outputs, flops })
    }

    /// Descends along the summed gradients, and clears them.
    pub fn update(&self, run: &Run<'_>, learning_rate: f32) -> anyhow::Result<Plan> {
        let (mut graph, mut outputs) = (Graph::new(), Vec::new());
        let zero = graph.constant(Tensor::zeros(&[])?);
        for (weights, sum) in self.weights.iter().zip(&self.gradients) {
            let (weights, sum) = (graph.parameter(weights), graph.parameter(sum));
            outputs.push(graph.descend(weights, sum, Optimizer::sgd(learning_rate))?);
            outputs.push(graph.assign(sum, zero)?);
        }
        Ok(run.weights.device.compile(&graph, &outputs)?)
    }

    /// Adds to a refusal the largest part below `len` that would fit.
    pub fn advise(&self, run: &Run<'_>, error: Error, len: usize) -> anyhow::Error {
        if !matches!(error, Error::MemoryLimit { .. }) {
            return error.into();
        }
        let needed = |len| {
            let pass = self.pass(len).ok()?;
            let memory = run.weights.device.estimate(&pass.graph, &pass.outputs).ok()?;
            // The update's plan holds one more copy of the gradients.
            Some(memory.total() + if self.gradients.is_empty() { 0 } else { memory.parameters })
        };
        let (mut fits, mut too_large) = (0, len);
        while too_large - fits > 1 {
            let middle = fits.midpoint(too_large);
            match needed(middle) {
                Some(bytes) if bytes <= run.memory_limit => fits = middle,
                _ => too_large = middle,
            }
        }
        match fits {
            0 => anyhow!("{error}\nnot even one image at a time would fit"),
            _ => anyhow!("{error}\n--micro-batch {fits} would fit"),
        }
    }
}

impl Pass {
    /// Draws `count` images, each from a seed of its own, and returns their classes. Targets are
    /// scaled so that the parts add up to the mean over the batch, and are 0 in any rows left over.
    pub fn fill(
        &self,
        plan: &mut Plan,
        seed: u64,
        count: usize,
        batch: usize,
    ) -> anyhow::Result<Vec<usize>> {
        let mut classes = Vec::new();
        for (index, image) in (0..).zip(rows(&mut plan.input_mut(self.images)?, 3)) {
            classes.push(draw(image, &mut SmallRng::seed_from_u64(seed.wrapping_add(index))));
        }
        let share = classes.len() as f32 / batch as f32;
        classes.truncate(count);
        let mut targets = plan.input_mut(self.targets)?;
        targets.fill(0.0);
        rows(&mut targets, 1).zip(&classes).for_each(|(row, &class)| row[class] = share);
        Ok(classes)
    }
}
