//! The out-of-memory workload: the stem of Inception v3 on large images, with a small head.

mod model;
mod stripes;

use std::process::ExitCode;

use model::Model;
use rand::Rng;
use unsnag_workloads::count_right;

use crate::training;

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
    let counts = [("steps", steps), ("batch", batch), ("micro-batch", part)];
    training::check_flags(learning_rate, &counts)?;
    training::run(common, move |run| {
        let model = Model::new(run, train)?;
        let part = part.min(batch);
        let pass = model.pass(part)?;
        let plan = run.weights.device.compile(&pass.graph, &pass.outputs);
        let mut plan = plan.map_err(|error| model.advise(run, error, part))?;
        let mut update = train.then(|| model.update(run, learning_rate)).transpose()?;

        let (flops_per_step, mut right) = (pass.flops / part as f64 * batch as f64, 0);
        run.steps(steps, flops_per_step, plan.memory(), |run| {
            let (seed, mut loss) = (run.weights.random.random::<u64>(), 0.0);
            right = 0;
            for first in (0..batch).step_by(part) {
                let (seed, count) = (seed.wrapping_add(first as u64), part.min(batch - first));
                let classes = pass.fill(&mut plan, seed, count, batch)?;
                let outputs = run.plan(&mut plan)?;
                loss += outputs[0].iter().sum::<f32>();
                right += count_right(&outputs[1], classes)?;
            }
            update.iter_mut().try_for_each(|update| run.plan(update).map(drop))?;
            Ok(loss)
        })?;
        run.finish(Some(right as f64 / batch as f64))
    })
}
