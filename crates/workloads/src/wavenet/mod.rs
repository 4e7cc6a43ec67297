//! The WaveNet of van den Oord and others: gated, dilated causal convolutions. And its clips.

pub mod audio;
mod wav;

use audio::CLASSES;
use unsnag::Padding;
use unsnag_backend::{Graph, Plan, Value, Window};

use crate::classes::one_hot;
use crate::{Examples, Network, Weights};

const SKIP_CHANNELS: usize = 512;
const TAPS: usize = 2;
const DILATIONS: usize = 10;
/// For the nodes, steps and names of one layer.
const OVERHEAD_PER_LAYER: f64 = 64e3;

#[derive(Clone, Copy)]
pub struct Size {
    pub layers: usize,
    pub width: usize,
    pub batch: usize,
    pub length: usize,
}

impl Size {
    fn weights(self) -> f64 {
        let [layers, width, taps, skip, classes] =
            [self.layers, self.width, TAPS, SKIP_CHANNELS, CLASSES].map(|it| it as f64);
        width * (taps * classes - width + layers * ((2.0 * taps + 1.0) * width + skip))
            + skip * (skip + classes)
    }

    /// Three products for each weight, less the gradient of the samples.
    fn flops_per_step(self) -> f64 {
        let positions = self.batch as f64 * self.length as f64;
        2.0 * positions * (3.0 * self.weights() - (TAPS * CLASSES) as f64 * self.width as f64)
    }

    pub fn bytes_to_build(self) -> f64 {
        4.0 * self.weights() + self.layers as f64 * OVERHEAD_PER_LAYER
    }

    /// Of a step's one-hot inputs.
    pub fn input_bytes(self) -> f64 {
        self.batch as f64 * self.length as f64 * (2 * CLASSES * size_of::<f32>()) as f64
    }
}

/// Every stretch of `length` samples, whose classes are the samples one later.
pub struct Clips {
    samples: Vec<u8>,
    pub length: usize,
}

impl Clips {
    /// They are shorter if the sound is.
    pub fn new(samples: Vec<u8>, length: usize) -> Self {
        Self { length: length.min(samples.len() - 1), samples }
    }
}

impl Examples for Clips {
    fn count(&self) -> usize {
        self.samples.len() - self.length
    }

    fn feed(&self, plan: &mut Plan, inputs: [Value; 2], chosen: &[usize]) -> anyhow::Result<()> {
        for (shift, input) in inputs.into_iter().enumerate() {
            let clips = chosen.iter().flat_map(|at| &self.samples[at + shift..][..self.length]);
            one_hot(&mut plan.input_mut(input)?, clips.map(|&class| class.into()));
        }
        Ok(())
    }
}

/// Its inputs and logits have the axes batch, time and class.
pub fn network(weights: &mut Weights, size: Size) -> anyhow::Result<Network> {
    let mut graph = Graph::new();
    let past = graph.input("past samples", &[size.batch, size.length, CLASSES])?;
    let mut x = causal(weights, &mut graph, "embedding", past, size.width, 1)?;
    let mut skips = Vec::new();
    for layer in 0..size.layers {
        let dilation = 1 << (layer % DILATIONS);
        let mut branch = |name| {
            causal(weights, &mut graph, &format!("layer{layer}.{name}"), x, size.width, dilation)
        };
        let (filter, gate) = (branch("filter")?, branch("gate")?);
        let (filter, gate) = (graph.tanh(filter)?, graph.sigmoid(gate)?);
        let gated = graph.multiply(filter, gate)?;
        skips.push(gated);
        if layer + 1 < size.layers {
            let change =
                weights.dense(&mut graph, &format!("layer{layer}.residual"), gated, size.width)?;
            x = graph.add(x, change)?;
        }
    }
    // The sum of every layer's projection is one product of all their outputs side by side.
    x = graph.concat(&skips, 2).and_then(|all| graph.name(all, "gated outputs"))?;
    for name in ["skip", "hidden"] {
        x = weights.dense(&mut graph, name, x, SKIP_CHANNELS)?;
        x = graph.relu(x)?;
    }
    let logits = weights.dense(&mut graph, "logits", x, CLASSES)?;
    let next = graph.input("next samples", &[size.batch, size.length, CLASSES])?;
    let loss = graph.softmax_cross_entropy(logits, next)?;
    Ok(Network { graph, inputs: [past, next], logits, loss, flops_per_step: size.flops_per_step() })
}

/// A convolution with a bias, from and to batch, time and channel.
fn causal(
    weights: &mut Weights,
    graph: &mut Graph,
    name: &str,
    x: Value,
    outputs: usize,
    dilation: usize,
) -> anyhow::Result<Value> {
    let inputs = graph.shape(x)?[2];
    let xavier = (6.0 / (TAPS * (inputs + outputs)) as f32).sqrt();
    let filter = weights.uniform(&format!("{name}.weights"), &[outputs, inputs, TAPS], xavier)?;
    let bias = weights.zeros(&format!("{name}.bias"), &[outputs, 1])?;
    let (filter, bias) = (graph.parameter(&filter), graph.parameter(&bias));
    let x = graph.permute(x, &[0, 2, 1])?;
    let y = graph.conv(x, filter, &Window::new().dilation(&[dilation]).padding(Padding::Causal))?;
    let y = graph.add(y, bias).and_then(|y| graph.name(y, name))?;
    Ok(graph.permute(y, &[0, 2, 1])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_output_depends_on_a_later_sample() -> anyhow::Result<()> {
        let weights = &mut Weights::new(&unsnag_backend::Device::builder().threads(2).build()?, 0);
        let size = Size { layers: 12, width: 8, batch: 1, length: 1200 };
        let Network { graph, logits, inputs, .. } = network(weights, size)?;
        let mut plan = weights.device.compile(&graph, &[logits])?;
        let mut logits_with = |changed_from: usize| -> anyhow::Result<Vec<f32>> {
            let classes =
                (0..).map(|time| (time * 7 + usize::from(time >= changed_from)) % CLASSES);
            one_hot(&mut plan.input_mut(inputs[0])?, classes);
            Ok(plan.run(&[])?[0].to_vec()?)
        };
        let unchanged = logits_with(size.length)?;
        for time in [0, 1, 600, 1199] {
            let first_difference =
                logits_with(time)?.iter().zip(&unchanged).position(|(a, b)| a != b);
            assert_eq!(first_difference.map(|at| at / CLASSES), Some(time));
        }
        Ok(())
    }
}
