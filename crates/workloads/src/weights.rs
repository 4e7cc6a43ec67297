//! A model's parameters, drawn from a seed.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use unsnag::Tensor;
use unsnag_backend::{Device, Graph, Parameter, Value};
use xxhash_rust::xxh3::Xxh3;

pub struct Weights {
    pub device: Device,
    pub random: SmallRng,
    parameters: Vec<Parameter>,
}

impl Weights {
    pub fn new(device: &Device, seed: u64) -> Self {
        Self {
            device: device.clone(),
            random: SmallRng::seed_from_u64(seed),
            parameters: Vec::new(),
        }
    }

    pub fn parameter(&mut self, name: &str, tensor: Tensor<f32>) -> anyhow::Result<Parameter> {
        let parameter = self.device.parameter(name, tensor)?;
        self.parameters.push(parameter.clone());
        Ok(parameter)
    }

    /// A parameter that is uniform between minus and plus `bound`.
    pub fn uniform(
        &mut self,
        name: &str,
        shape: &[usize],
        bound: f32,
    ) -> anyhow::Result<Parameter> {
        let tensor = Tensor::from_fn(shape, |_| bound * (2.0 * self.random.random::<f32>() - 1.0))?;
        self.parameter(name, tensor)
    }

    /// `x` times Xavier uniform weights, plus a bias.
    pub fn dense(
        &mut self,
        graph: &mut Graph,
        name: &str,
        x: Value,
        outputs: usize,
    ) -> anyhow::Result<Value> {
        let inputs = *graph.shape(x)?.last().expect("it has features");
        let weights = self.uniform(
            &format!("{name}.weights"),
            &[inputs, outputs],
            (6.0 / (inputs + outputs) as f32).sqrt(),
        )?;
        let bias = self.parameter(&format!("{name}.bias"), Tensor::zeros(&[outputs])?)?;
        let (weights, bias) = (graph.parameter(&weights), graph.parameter(&bias));
        let product = graph.matmul(x, weights)?;
        let sum = graph.add(product, bias)?;
        Ok(graph.name(sum, name)?)
    }

    pub fn checksum(&self) -> anyhow::Result<u64> {
        let mut hash = Xxh3::new();
        for parameter in &self.parameters {
            hash.update(bytemuck::cast_slice(parameter.to_tensor()?.as_slice()));
        }
        Ok(hash.digest())
    }
}
