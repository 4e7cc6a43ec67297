//! One rank's part of a workload: its graph, and its share of each batch.

use std::num::NonZero;
use std::ops::Range;

use anyhow::ensure;
use rand::Rng;
use rand::rngs::SmallRng;
use unsnag_backend::{Graph, Optimizer, Plan, Value};

use crate::mnist::{data, drawn, network};
use crate::wavenet::{audio, model};
use crate::weights::Weights;
use crate::{Kind, Options};

/// Writes a plan's inputs, from the examples with these numbers.
type Feed = Box<dyn Fn(&mut Plan, &[usize]) -> anyhow::Result<()>>;

pub struct Workload {
    pub graph: Graph,
    /// The mean over this rank's examples.
    pub loss: Value,
    pub optimizer: Optimizer,
    pub flops_per_step: f64,
    pub share: Share,
    examples: usize,
    feed: Feed,
}

/// The places in the whole batch that are this rank's.
#[derive(Clone)]
pub struct Share {
    pub own: Range<usize>,
    pub batch: usize,
}

impl Workload {
    pub fn new(
        options: &Options,
        weights: &mut Weights,
        [rank, ranks]: [usize; 2],
    ) -> anyhow::Result<Self> {
        let (batch, layers, width, learning_rate) = match options.workload {
            Kind::Mnist => (256, 100, 500, 1e-4),
            Kind::Wavenet => (7, 50, 32, 1e-3),
        };
        let batch = options.batch.map_or(batch, NonZero::get) as usize;
        let [layers, width] = [(options.layers, layers), (options.width, width)]
            .map(|(given, default)| given.map_or(default, NonZero::get).into());
        let learning_rate = options.learning_rate.unwrap_or(learning_rate);
        ensure!(batch >= ranks, "a batch of {batch} is too small for {ranks} ranks; raise --batch");
        ensure!(learning_rate.is_finite(), "--learning-rate must be finite");
        let share = Share { own: batch * rank / ranks..batch * (rank + 1) / ranks, batch };
        let make = match options.workload {
            Kind::Mnist => Self::mnist,
            Kind::Wavenet => Self::wavenet,
        };
        make(options, weights, [layers, width], learning_rate, share)
    }

    fn mnist(
        options: &Options,
        weights: &mut Weights,
        [layers, width]: [usize; 2],
        learning_rate: f32,
        share: Share,
    ) -> anyhow::Result<Self> {
        let digits = match &options.data {
            Some(directory) => data::load(directory)?.0,
            None => drawn::digits(),
        };
        let size = network::Size { layers, width, batch: share.own.len() };
        let network::Network { graph, images, targets, loss, .. } =
            network::Network::new(weights, size)?;
        let examples = digits.len();
        let feed: Feed = Box::new(move |plan, chosen| {
            let mut batch = data::Batch::new(chosen.len())?;
            batch.fill(&digits, chosen.iter().copied());
            for (input, values) in [(images, &batch.images), (targets, &batch.targets)] {
                unsnag::copy_into(&unsnag::Serial, values, plan.input_mut(input)?)?;
            }
            Ok(())
        });
        let (optimizer, flops_per_step) = (Optimizer::sgd(learning_rate), size.flops_per_step());
        Ok(Self { graph, loss, optimizer, flops_per_step, share, examples, feed })
    }

    fn wavenet(
        options: &Options,
        weights: &mut Weights,
        [layers, width]: [usize; 2],
        learning_rate: f32,
        share: Share,
    ) -> anyhow::Result<Self> {
        let length = options.length.get() as usize;
        let samples = match &options.data {
            Some(path) => audio::read(path)?,
            None => {
                audio::tones(length.clamp(1024, audio::MAX_SAMPLES / 4) * 4, &mut weights.random)
            }
        };
        let length = length.min(samples.len() - 1);
        let size = model::Size { layers, width, batch: share.own.len(), length };
        let model::Model { graph, loss, clips, .. } = model::Model::new(weights, size)?;
        let examples = samples.len() - length;
        let feed: Feed = Box::new(move |plan, starts| clips.feed(plan, &samples, starts));
        let (optimizer, flops_per_step) = (Optimizer::adam(learning_rate), size.flops_per_step());
        Ok(Self { graph, loss, optimizer, flops_per_step, share, examples, feed })
    }

    /// Every rank draws the whole batch, so that it does not depend on how many there are.
    pub fn feed(&self, plan: &mut Plan, mut random: SmallRng) -> anyhow::Result<()> {
        let batch = (0..self.share.batch).map(|_| random.random_range(0..self.examples));
        (self.feed)(plan, &Vec::from_iter(batch)[self.share.own.clone()])
    }
}
