//! The workload of tensorflow/tensorflow#13716: a very deep, plain network on MNIST.

mod data;
mod drawn;
mod idx;
mod model;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use unsnag_backend::Device;

use crate::supervisor::{Event, Format, supervise};
use crate::threads::{self, Threads};
use data::Batch;
use model::{Model, Size};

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
    /// Decides the first weights and the order of the digits
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print one JSON object in place of the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: threads::Options,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { layers, width, batch, .. } = options;
    let steps = options.steps.unwrap_or(DEFAULT_STEPS);
    for (flag, value) in [("steps", steps), ("layers", layers), ("width", width), ("batch", batch)]
    {
        ensure!(value > 0, "--{flag} must be at least 1");
    }
    ensure!(options.learning_rate.is_finite(), "--learning-rate must be finite");
    let size = Size { layers, width, batch };
    size.check_fits_in_memory()?;
    let format = if options.json { Format::Json } else { Format::Text };
    supervise(Threads::new(&options.threads)?, format, move |device, events| {
        train(&options, size, steps, device, events)
    })
}

fn train(
    options: &Options,
    size: Size,
    steps: usize,
    device: &Device,
    events: &Sender<Event>,
) -> anyhow::Result<()> {
    // The supervisor stops listening only when the process is about to end.
    let tell = |event| _ = events.send(event);
    let began = Instant::now();
    let (training, held_out) = match &options.data {
        Some(directory) => data::load(directory)?,
        None => drawn::digits().hold_out_a_tenth()?,
    };
    let mut random = SmallRng::seed_from_u64(options.seed);
    let mut model = Model::new(device, size, options.learning_rate, &mut random)?;
    let mut batch = Batch::new(size.batch)?;
    if options.data.is_none() {
        tell(Event::Note(
            "No --data was given, so the digits are drawn by this program, not MNIST's.".into(),
        ));
    }

    tell(Event::Started { steps, flops_per_step: size.flops_per_step() });
    let mut epochs = std::iter::repeat_with(|| {
        let mut order: Vec<usize> = (0..training.len()).collect();
        order.shuffle(&mut random);
        order
    })
    .flatten();
    for step in 1..=steps {
        let start = Instant::now();
        batch.fill(&training, epochs.by_ref());
        let loss = model.train(&batch)?;
        ensure!(loss.is_finite(), "the loss is {loss} at step {step}; the training has diverged");
        tell(Event::Step { loss, time: start.elapsed() });
        if options.data.is_none() && options.steps.is_none() && began.elapsed() > DEMO_TIME {
            break;
        }
    }

    let mut right = 0;
    for first in (0..held_out.len()).step_by(size.batch) {
        batch.fill(&held_out, first..held_out.len());
        let guesses = model.classify(&batch)?;
        right += guesses
            .iter()
            .zip(&held_out.labels[first..])
            .filter(|(guess, label)| guess == label)
            .count();
    }
    tell(Event::Finished {
        accuracy: right as f64 / held_out.len() as f64,
        weights_checksum: model.checksum()?,
    });
    Ok(())
}
