//! The workload with the most ops: a WaveNet of gated, dilated causal convolutions, trained with Adam.

use std::path::PathBuf;
use std::process::ExitCode;

use rand::Rng;
use unsnag_backend::Optimizer;
use unsnag_workloads::wavenet::{self, Clips, Size, audio};
use unsnag_workloads::{Examples, Network};

use crate::training;

#[derive(clap::Args)]
pub struct Options {
    /// A WAV file [default: generate tones]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Steps of Adam
    #[arg(long, value_name = "N", default_value_t = 100)]
    steps: usize,
    /// Gated layers, with dilations from 1 to 512 over and over
    #[arg(long, value_name = "N", default_value_t = 50)]
    layers: usize,
    /// Residual channels
    #[arg(long, value_name = "N", default_value_t = 32)]
    width: usize,
    /// Clips in each step
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// Samples in each clip, or the whole file if that is shorter
    #[arg(long, value_name = "N", default_value_t = 8192)]
    length: usize,
    /// How far each step moves the weights
    #[arg(long, value_name = "RATE", default_value_t = 1e-3)]
    learning_rate: f32,
    #[command(flatten)]
    common: training::Options,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { data, steps, layers, width, batch, length, learning_rate, common } = options;
    let sizes = [("layers", layers), ("width", width), ("batch", batch), ("length", length)];
    training::check_flags(learning_rate, &[&[("steps", steps)], &sizes[..]].concat())?;
    let size = Size { layers, width, batch, length };
    crate::memory::check_fits(size.bytes_to_build())?;
    // A file may be shorter than the clips, but tones are made to their length.
    crate::memory::check_fits(if data.is_none() { size.input_bytes() } else { 0.0 })?;
    training::run(common, move |run| {
        let samples = match &data {
            Some(path) => audio::read(path)?,
            None => audio::tones(length.min(audio::MAX_SAMPLES / 4) * 4, &mut run.weights.random),
        };
        let clips = Clips::new(samples, length);
        let Network { mut graph, inputs, loss, flops_per_step, .. } =
            wavenet::network(&mut run.weights, Size { length: clips.length, ..size })?;
        let step = graph.minimize(loss, Optimizer::adam(learning_rate))?;
        let mut plan = run.weights.device.compile(&graph, &[step])?;
        run.steps(steps, flops_per_step, plan.memory(), |run| {
            let starts = (0..batch).map(|_| run.weights.random.random_range(0..clips.count()));
            clips.feed(&mut plan, inputs, &Vec::from_iter(starts))?;
            Ok(run.plan(&mut plan)?[0].iter().sum())
        })?;
        run.finish(None)
    })
}
