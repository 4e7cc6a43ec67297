//! One rank's part of a workload: its graph, and its share of each batch.

use std::num::NonZero;
use std::ops::Range;

use anyhow::ensure;
use rand::Rng;
use rand::rngs::SmallRng;
use unsnag_backend::{Optimizer, Plan};
use unsnag_workloads::wavenet::{self, Clips, audio};
use unsnag_workloads::{Examples, Network, Weights, mnist};

use crate::{Kind, Options};

pub struct Workload {
    /// For this rank's examples.
    pub network: Network,
    pub optimizer: Optimizer,
    examples: Box<dyn Examples>,
    /// The size of the whole batch, and the places in it that are this rank's.
    pub batch: usize,
    pub own: Range<usize>,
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
        let own = batch * rank / ranks..batch * (rank + 1) / ranks;
        let data = options.data.as_deref();
        let (network, optimizer, examples): (_, _, Box<dyn Examples>) = match options.workload {
            Kind::Mnist => {
                let digits = match data {
                    Some(directory) => mnist::load(directory)?.0,
                    None => mnist::draw_digits(),
                };
                let size = mnist::Size { layers, width, batch: own.len() };
                (mnist::network(weights, size)?, Optimizer::sgd(learning_rate), Box::new(digits))
            }
            Kind::Wavenet => {
                let length = options.length.get() as usize;
                let tones = length.clamp(1024, audio::MAX_SAMPLES / 4) * 4;
                let samples = match data {
                    Some(path) => audio::read(path)?,
                    None => audio::tones(tones, &mut weights.random),
                };
                let clips = Clips::new(samples, length);
                let size = wavenet::Size { layers, width, batch: own.len(), length: clips.length };
                (wavenet::network(weights, size)?, Optimizer::adam(learning_rate), Box::new(clips))
            }
        };
        Ok(Self { network, optimizer, examples, batch, own })
    }

    /// Every rank draws the whole batch, so that it does not depend on how many there are.
    pub fn feed(&self, plan: &mut Plan, mut random: SmallRng) -> anyhow::Result<()> {
        let batch = (0..self.batch).map(|_| random.random_range(0..self.examples.count()));
        self.examples.feed(plan, self.network.inputs, &Vec::from_iter(batch)[self.own.clone()])
    }
}
