//! The workload of tensorflow/tensorflow#13716: a very deep, plain network on MNIST.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;
use unsnag_backend::Optimizer;
use unsnag_workloads::mnist::{self, Size};
use unsnag_workloads::{Examples, Network, count_right};

use crate::training;

const DEFAULT_STEPS: usize = 100;
/// With no flags, a run ends within a minute also on a slow machine.
const DEMO_TIME: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub struct Options {
    /// A directory of MNIST's IDX files, plain or gzip [default: draw digits]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Steps of gradient descent [default: 100; on drawn digits, at most 40 seconds' worth]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Dense layers before the logits
    #[arg(long, value_name = "N", default_value_t = 100)]
    layers: usize,
    /// Units in each layer
    #[arg(long, value_name = "N", default_value_t = 500)]
    width: usize,
    /// Digits in each step
    #[arg(long, value_name = "N", default_value_t = 256)]
    batch: usize,
    /// How far each step moves the weights
    #[arg(long, value_name = "RATE", default_value_t = 1e-4)]
    learning_rate: f32,
    #[command(flatten)]
    common: training::Options,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { data, steps, layers, width, batch, learning_rate, common } = options;
    let is_demo = data.is_none() && steps.is_none();
    let (steps, size) = (steps.unwrap_or(DEFAULT_STEPS), Size { layers, width, batch });
    let counts = [("steps", steps), ("layers", layers), ("width", width), ("batch", batch)];
    training::check_flags(learning_rate, &counts)?;
    crate::memory::check_fits(size.bytes())?;
    training::run(common, move |run| {
        run.deadline = is_demo.then(|| Instant::now() + DEMO_TIME);
        let (digits, held_out) = match &data {
            Some(directory) => mnist::load(directory)?,
            None => mnist::draw_digits().hold_out_a_tenth()?,
        };
        let Network { mut graph, inputs, logits, loss, flops_per_step } =
            mnist::network(&mut run.weights, size)?;
        let step = graph.minimize(loss, Optimizer::sgd(learning_rate))?;
        let mut training = run.weights.device.compile(&graph, &[step])?;
        let mut inference = run.weights.device.compile(&graph, &[logits])?;
        if data.is_none() {
            run.note("No --data was given, so the digits are drawn by this program, not MNIST's.");
        }

        let mut random = run.weights.random.clone();
        let epoch = || {
            let mut order: Vec<usize> = (0..digits.count()).collect();
            order.shuffle(&mut random);
            order
        };
        let mut epochs = std::iter::repeat_with(epoch).flatten();
        run.steps(steps, flops_per_step, training.memory(), |run| {
            digits.feed(&mut training, inputs, &Vec::from_iter(epochs.by_ref().take(batch)))?;
            Ok(run.plan(&mut training)?[0].iter().sum())
        })?;

        let mut right = 0;
        for (first, labels) in (0..).step_by(batch).zip(held_out.labels.chunks(batch)) {
            // A last, short batch is filled up with digits that are not counted.
            let chosen = Vec::from_iter((first..held_out.count()).cycle().take(batch));
            held_out.show(&mut inference, inputs[0], &chosen)?;
            right += count_right(&inference.run(&[])?[0], labels.iter().map(|&it| it.into()))?;
        }
        run.finish(Some(right as f64 / held_out.count() as f64))
    })
}
