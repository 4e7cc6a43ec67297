//! The workload of tensorflow/tensorflow#13716: a very deep, plain network on MNIST.

mod data;
mod drawn;
mod files;
mod idx;
mod model;
mod network;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;

use crate::supervisor::Event;
use crate::training::{self, Run};
use data::Batch;
use model::Model;
use network::Size;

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
    let time = if data.is_none() && steps.is_none() { DEMO_TIME } else { Duration::MAX };
    let (steps, size) = (steps.unwrap_or(DEFAULT_STEPS), Size { layers, width, batch });
    training::check_flags(
        learning_rate,
        &[("steps", steps), ("layers", layers), ("width", width), ("batch", batch)],
    )?;
    crate::memory::check_fits(size.bytes())?;
    training::run(common, move |run| {
        let began = Instant::now();
        let (digits, held_out) = match &data {
            Some(directory) => data::load(directory)?,
            None => drawn::digits().hold_out_a_tenth()?,
        };
        let (mut model, mut batch) =
            (Model::new(run, size, learning_rate)?, Batch::new(size.batch)?);
        if data.is_none() {
            run.tell(Event::Note(
                "No --data was given, so the digits are drawn by this program, not MNIST's.".into(),
            ));
        }

        let mut random = run.weights.random.clone();
        let epoch = || {
            let mut order: Vec<usize> = (0..digits.len()).collect();
            order.shuffle(&mut random);
            order
        };
        let mut epochs = std::iter::repeat_with(epoch).flatten();
        let started =
            Event::Started { steps, flops_per_step: size.flops_per_step(), memory: model.memory() };
        run.steps(
            started,
            steps,
            || began.elapsed() > time,
            |run| {
                batch.fill(&digits, epochs.by_ref());
                model.train(run, &batch)
            },
        )?;
        finish(run, &mut model, &mut batch, &held_out)
    })
}

fn finish(
    run: &Run<'_>,
    model: &mut Model,
    batch: &mut Batch,
    held_out: &data::Digits,
) -> anyhow::Result<()> {
    let mut right = 0;
    for first in (0..held_out.len()).step_by(batch.images.shape()[0]) {
        batch.fill(held_out, first..held_out.len());
        let guesses = model.classify(batch)?;
        right += guesses
            .iter()
            .zip(&held_out.labels[first..])
            .filter(|&(&guess, &label)| guess == usize::from(label))
            .count();
    }
    run.finish(Some(right as f64 / held_out.len() as f64))
}
