//! The out-of-memory: the stem of Inception v3 on large images, with a small head.

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use unsnag::{Padding, Tensor};
use unsnag_backend::{Error, Graph, Memory, Optimiser, Parameter, Plan, Value, Window};

use crate::supervisor::Event;
use crate::training::{self, Run};

const HEIGHT: usize = 400;
const WIDTH: usize = 640;
const COLOURS: usize = 3;
const CLASSES: usize = 4;
const EPSILON: f32 = 1e-3;

/// Each convolution's output channels, size, stride and padding, and whether a max pool follows.
const STEM: [(usize, usize, usize, Padding<'_>, bool); 5] = [
    (32, 3, 2, Padding::Valid, false),
    (32, 3, 1, Padding::Valid, false),
    (64, 3, 1, Padding::SameUpper, true),
    (80, 1, 1, Padding::Valid, false),
    (192, 3, 1, Padding::Valid, true),
];

#[derive(clap::Args)]
pub struct Options {
    /// Batches to classify, or to train on
    #[arg(long, value_name = "N", default_value_t = 10)]
    steps: usize,
    /// Images in each step
    #[arg(long, value_name = "N", default_value_t = 32)]
    batch: usize,
    /// Train, and not only run forward
    #[arg(long)]
    train: bool,
    /// Take each batch in parts of so many images, which gives the same gradient in less memory
    #[arg(long, value_name = "N")]
    micro_batch: Option<usize>,
    /// How far each step moves the weights
    #[arg(long, value_name = "RATE", default_value_t = 0.02)]
    learning_rate: f32,
    #[command(flatten)]
    common: training::Options,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { steps, batch, train, micro_batch, learning_rate, common } = options;
    let part = micro_batch.unwrap_or(batch);
    training::check_positive(&[("steps", steps), ("batch", batch), ("micro-batch", part)])?;
    ensure!(learning_rate.is_finite(), "--learning-rate must be finite");
    training::run(common, move |run| {
        let model = Model::new(run, train)?;
        let part = part.min(batch);
        let pass = model.pass(part)?;
        let mut plan = run
            .weights
            .device
            .compile(&pass.graph, &pass.outputs)
            .map_err(|error| model.advise(run, error, part))?;
        let mut update = train.then(|| model.update(run, learning_rate)).transpose()?;

        let (flops_per_step, mut right) = (pass.flops / part as f64 * batch as f64, 0);
        run.steps(
            Event::Started { steps, flops_per_step, memory: plan.memory() },
            steps,
            || false,
            |run| {
                let (seed, mut loss) = (run.weights.random.random::<u64>(), 0.0);
                right = 0;
                for first in (0..batch).step_by(part) {
                    let classes = pass.fill(
                        &mut plan,
                        seed.wrapping_add(first as u64),
                        part.min(batch - first),
                        batch,
                    )?;
                    let outputs = run.plan(&mut plan, &[])?;
                    loss += outputs[0].iter().sum::<f32>();
                    let best =
                        |row: &[f32]| (0..CLASSES).max_by(|&a, &b| row[a].total_cmp(&row[b]));
                    right += outputs[1]
                        .to_vec()
                        .chunks(CLASSES)
                        .zip(classes)
                        .filter(|&(row, class)| best(row) == Some(class))
                        .count();
                }
                update.iter_mut().try_for_each(|update| run.plan(update, &[]).map(drop))?;
                Ok(loss)
            },
        )?;
        run.finish(Some(right as f64 / batch as f64))
    })
}

struct Model {
    /// Each convolution's filter, scale and shift, and then the head's weights and bias.
    weights: Vec<Parameter>,
    /// In training, the sum of each one's gradient over the parts of a batch.
    gradients: Vec<Parameter>,
}

/// The graph for one part of a batch. Its outputs are the part's share of the loss, and the logits.
struct Pass {
    graph: Graph,
    images: Value,
    targets: Value,
    outputs: Vec<Value>,
    flops: f64,
}

impl Model {
    fn new(run: &mut Run<'_>, train: bool) -> anyhow::Result<Self> {
        let (mut weights, mut channels) = (Vec::new(), COLOURS);
        for (number, (outputs, size, ..)) in (1..).zip(STEM) {
            let he = (6.0 / (channels * size * size) as f32).sqrt();
            weights.push(run.weights.uniform(
                &format!("conv{number}.weights"),
                &[outputs, channels, size, size],
                he,
            )?);
            weights.push(run.weights.parameter(
                &format!("conv{number}.scale"),
                Tensor::from_fn(&[outputs], |_| 1.0)?,
            )?);
            weights.push(
                run.weights
                    .parameter(&format!("conv{number}.shift"), Tensor::zeros(&[outputs])?)?,
            );
            channels = outputs;
        }
        weights.push(run.weights.uniform("head.weights", &[channels, CLASSES], 0.01)?);
        weights.push(run.weights.parameter("head.bias", Tensor::zeros(&[CLASSES])?)?);
        let gradient = |of: &Parameter| {
            Ok(run
                .weights
                .device
                .parameter(&format!("{}.gradient", of.name()), Tensor::zeros(of.shape())?)?)
        };
        let gradients =
            weights.iter().filter(|_| train).map(gradient).collect::<anyhow::Result<_>>()?;
        Ok(Self { weights, gradients })
    }

    fn pass(&self, len: usize) -> anyhow::Result<Pass> {
        let (mut graph, mut flops, passes) =
            (Graph::new(), 0.0, if self.gradients.is_empty() { 1 } else { 3 });
        let weights: Vec<_> = self.weights.iter().map(|it| graph.parameter(it)).collect();
        let (images, targets) = (
            graph.input("images", &[len, HEIGHT, WIDTH, COLOURS])?,
            graph.input("targets", &[len, CLASSES])?,
        );
        let (mut x, (layers, head)) = (graph.permute(images, &[0, 3, 1, 2])?, weights.as_chunks());
        for (number, (&[filter, scale, shift], (channels, _, stride, padding, is_pooled))) in
            (1..).zip(layers.iter().zip(STEM))
        {
            x = graph.conv(x, filter, &Window::new().stride(&[stride; 2]).padding(padding))?;
            graph.name(x, &format!("conv{number}"))?;
            let work = graph
                .shape(x)?
                .iter()
                .chain(&graph.shape(filter)?[1..])
                .map(|&len| len as f64)
                .product::<f64>();
            // The images need no gradient.
            flops += 2.0 * work * f64::from(passes.min(number + 1));
            let mut frozen = |value| {
                Tensor::from_fn(&[channels], |_| value).map(|tensor| graph.constant(tensor))
            };
            let statistics = [frozen(0.0)?, frozen(1.0)?];
            x = graph.batch_norm(x, statistics, [scale, shift], EPSILON)?;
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
    fn update(&self, run: &Run<'_>, learning_rate: f32) -> anyhow::Result<Plan> {
        let (mut graph, mut outputs) = (Graph::new(), Vec::new());
        let zero = graph.constant(Tensor::zeros(&[])?);
        for (weights, sum) in self.weights.iter().zip(&self.gradients) {
            let (weights, sum) = (graph.parameter(weights), graph.parameter(sum));
            outputs.extend([
                graph.descend(weights, sum, Optimiser::sgd(learning_rate))?,
                graph.assign(sum, zero)?,
            ]);
        }
        Ok(run.weights.device.compile(&graph, &outputs)?)
    }

    /// Adds to a refusal the largest part below `len` that would fit.
    fn advise(&self, run: &Run<'_>, error: Error, len: usize) -> anyhow::Error {
        if !matches!(error, Error::MemoryLimit { .. }) {
            return error.into();
        }
        let memory = |len| {
            self.pass(len)
                .ok()
                .and_then(|pass| run.weights.device.estimate(&pass.graph, &pass.outputs).ok())
        };
        // The update's plan holds one more copy of the gradients.
        let spare = |memory: Memory| if self.gradients.is_empty() { 0 } else { memory.parameters };
        let (mut fits, mut too_large) = (0, len);
        while too_large - fits > 1 {
            let middle = fits.midpoint(too_large);
            *if memory(middle).is_some_and(|it| it.total() + spare(it) <= run.memory_limit) {
                &mut fits
            } else {
                &mut too_large
            } = middle;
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
    fn fill(
        &self,
        plan: &mut Plan,
        seed: u64,
        count: usize,
        batch: usize,
    ) -> anyhow::Result<Vec<usize>> {
        let (mut images, mut classes) = (plan.input(self.images)?, Vec::new());
        let len = images.shape()[0];
        for (index, image) in (0..).zip(
            images
                .as_mut_slice()
                .expect("inputs are row-major")
                .chunks_mut(HEIGHT * WIDTH * COLOURS),
        ) {
            classes.push(draw(image, &mut SmallRng::seed_from_u64(seed.wrapping_add(index))));
        }
        classes.truncate(count);
        let mut targets = plan.input(self.targets)?;
        targets.fill(0.0);
        for (row, &class) in classes.iter().enumerate() {
            *targets.get_mut(&[row, class]).expect("it is a row and a class") =
                len as f32 / batch as f32;
        }
        Ok(classes)
    }
}

/// Coloured stripes that run in one of four directions, which is the class.
fn draw(image: &mut [f32], random: &mut SmallRng) -> usize {
    let (class, period) = (random.random_range(0..CLASSES), random.random_range(8..24));
    let colour: [f32; COLOURS] = std::array::from_fn(|_| random.random_range(0.5..1.5));
    let (down, across) = [(0, 1), (1, 0), (1, 1), (period - 1, 1)][class];
    let wave = |at: usize| (std::f32::consts::TAU * at as f32 / period as f32).sin();
    let line: Vec<f32> =
        (0..WIDTH + period).flat_map(|at| colour.map(|it| it * wave(at))).collect();
    for (y, row) in image.chunks_mut(WIDTH * COLOURS).enumerate() {
        match across {
            0 => {
                let level = wave(y);
                row.as_chunks_mut().0.fill(colour.map(|it| it * level));
            }
            _ => row.copy_from_slice(&line[y * down % period * COLOURS..][..row.len()]),
        }
    }
    class
}
