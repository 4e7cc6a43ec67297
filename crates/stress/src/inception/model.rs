//! A network with its parameters, and the graphs that run and train it.

use anyhow::{Context, Result};
use unsnag::Tensor;
use unsnag_backend::{Dtype, Graph, Operator, Optimizer, Parameter, Plan, Value};
use unsnag_workloads::{Weights, rows};

use super::layers::{Layers, Parameters};
use super::{COLOURS, stem, v3};

const WEIGHT_DECAY: f32 = 0.01;
const MAX_NORM: f32 = 1.0;
/// The rate rises for so many steps. It never depends on how many there will be, so that a run can be extended.
const WARM_UP: f32 = 5.0;
/// An `f32` holds every count below this.
pub const MAX_COUNT: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Network {
    /// The first five convolutions, trained with SGD
    Stem,
    /// The whole network, trained with AdamW
    V3,
}

#[derive(Clone, Copy)]
pub struct Design {
    pub network: Network,
    /// The images' height and width.
    pub size: [usize; 2],
    pub classes: usize,
    pub dropout: f32,
    pub seed: u64,
}

pub struct Model {
    design: Design,
    pub parameters: Parameters,
    /// In training, the sum of each trained parameter's gradient over the parts of a batch.
    pub gradients: Vec<Parameter>,
}

/// The graph for one part of a batch. Its outputs start with the part's share of the loss, and the logits.
pub struct Pass {
    pub graph: Graph,
    pub images: Value,
    targets: Value,
    /// Of each image in the run, if dropout needs them.
    numbers: Option<Value>,
    pub outputs: Vec<Value>,
    pub activations: Vec<(String, Value)>,
    pub flops_per_image: f64,
}

impl Model {
    pub fn new(design: Design, weights: &mut Weights, train: bool) -> Result<Self> {
        let mut model = Self { design, parameters: Parameters::default(), gradients: Vec::new() };
        model.pass(weights, 1, false)?;
        for of in model.parameters.trained.iter().filter(|_| train) {
            let name = format!("{}.gradient", of.name());
            model.gradients.push(weights.device.temporary(&name, Tensor::zeros(of.shape())?)?);
        }
        Ok(model)
    }

    pub fn pass(&mut self, weights: &mut Weights, len: usize, train: bool) -> Result<Pass> {
        let Design { network, size: [height, width], classes, dropout, seed } = self.design;
        let mut graph = Graph::new();
        let images = graph.input("images", &[len, height, width, COLOURS])?;
        let targets = graph.input("targets", &[len, classes])?;
        let numbers =
            (train && dropout > 0.0).then(|| graph.input("numbers", &[len])).transpose()?;
        let x = graph.permute(images, &[0, 3, 1, 2])?;

        let mut layers = Layers {
            graph,
            parameters: &mut self.parameters,
            weights,
            flops: Vec::new(),
            activations: Vec::new(),
        };
        let mut features = match network {
            Network::Stem => stem::features(&mut layers, x),
            Network::V3 => v3::features(&mut layers, x),
        }?;
        if let Some(numbers) = numbers {
            features = layers.graph.dropout(features, dropout, seed, numbers)?;
        }
        let logits = match network {
            Network::Stem => stem::head(&mut layers, features, classes),
            Network::V3 => v3::head(&mut layers, features, classes),
        }?;
        let Layers { mut graph, flops, activations, .. } = layers;
        let loss = graph.softmax_cross_entropy(logits, targets)?;

        let (mut outputs, forward) = (vec![loss, logits], flops.iter().sum::<f64>());
        if train {
            let trained =
                Vec::from_iter(self.parameters.trained.iter().map(|it| graph.parameter(it)));
            for (gradient, sum) in graph.gradients(loss, &trained)?.into_iter().zip(&self.gradients)
            {
                let sum = graph.parameter(sum);
                outputs.push(graph.accumulate(sum, gradient)?);
            }
        }
        // The images need no gradient.
        let flops_per_image = if train { 3.0 * forward - flops[0] } else { forward } / len as f64;
        Ok(Pass { graph, images, targets, numbers, outputs, activations, flops_per_image })
    }

    /// The first descends along the summed gradients, counts the step, and gives their norm. The second clears them.
    pub fn update(&self, weights: &Weights, steps: &Parameter, rate: f32) -> Result<[Plan; 2]> {
        let mut graph = Graph::new();
        let [trained, sums] = [&self.parameters.trained, &self.gradients]
            .map(|all| Vec::from_iter(all.iter().map(|it| graph.parameter(it))));
        let [one, warm_up] = [1.0, WARM_UP].map(|it| graph.number(Dtype::F32, it));
        let (steps, one, zero) = (graph.parameter(steps), one?, graph.number(Dtype::F32, 0f32)?);
        let count = graph.add(steps, one)?;
        let optimizer = match self.design.network {
            Network::Stem => Optimizer::sgd(rate),
            Network::V3 => {
                let share = graph
                    .divide(count, warm_up?)
                    .and_then(|it| graph.combine(Operator::Min, it, one))?;
                Optimizer::adamw(rate, WEIGHT_DECAY).scale_rate_by(share).clip_norm(MAX_NORM)
            }
        };
        let mut outputs = vec![graph.norm(&sums)?, graph.assign(steps, count)?];
        outputs.extend(graph.descend_all(&trained, &sums, optimizer)?);
        let cleared =
            sums.into_iter().map(|sum| graph.assign(sum, zero)).collect::<Result<Vec<_>, _>>()?;
        let descent =
            weights.device.compile(&graph, &outputs).context("the optimizer alone does not fit")?;
        Ok([descent, weights.device.compile(&graph, &cleared)?])
    }
}

impl Pass {
    /// Has `draw` write the images of these numbers, and returns the classes that it gives. Targets are scaled so that
    /// the parts add up to the mean over the batch, and are 0 in any rows left over.
    pub fn fill(
        &self,
        plan: &mut Plan,
        numbers: std::ops::Range<usize>,
        batch: usize,
        mut draw: impl FnMut(usize, &mut [f32]) -> Result<usize>,
    ) -> Result<Vec<usize>> {
        let (mut classes, mut len) = (Vec::new(), 0);
        for (number, image) in (numbers.start..).zip(rows(&mut plan.input_mut(self.images)?, 3)) {
            match numbers.contains(&number) {
                true => classes.push(draw(number, image)?),
                false => image.fill(0.0),
            }
            len += 1;
        }
        if let Some(input) = self.numbers {
            let mut input = plan.input_mut(input)?;
            (numbers.start..)
                .zip(rows(&mut input, 0))
                .for_each(|(number, row)| row[0] = (number % MAX_COUNT) as f32);
        }
        let mut targets = plan.input_mut(self.targets)?;
        targets.fill(0.0);
        rows(&mut targets, 1)
            .zip(&classes)
            .for_each(|(row, &class)| row[class] = len as f32 / batch as f32);
        Ok(classes)
    }
}
