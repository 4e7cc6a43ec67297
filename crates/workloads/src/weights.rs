//! A model's parameters, drawn from a seed.

use anyhow::Result;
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
        let random = SmallRng::seed_from_u64(seed);
        Self { device: device.clone(), random, parameters: Vec::new() }
    }

    pub fn parameter(&mut self, name: &str, tensor: Tensor<f32>) -> Result<Parameter> {
        let parameter = self.device.parameter(name, tensor)?;
        self.parameters.push(parameter.clone());
        Ok(parameter)
    }

    pub fn zeros(&mut self, name: &str, shape: &[usize]) -> Result<Parameter> {
        self.parameter(name, Tensor::zeros(shape)?)
    }

    /// A parameter that is uniform between minus and plus `bound`.
    pub fn uniform(&mut self, name: &str, shape: &[usize], bound: f32) -> Result<Parameter> {
        let tensor = Tensor::from_fn(shape, |_| bound * (2.0 * self.random.random::<f32>() - 1.0))?;
        self.parameter(name, tensor)
    }

    /// `x` times Xavier uniform weights, plus a bias.
    pub fn dense(
        &mut self,
        graph: &mut Graph,
        name: &str,
        x: Value,
        units: usize,
    ) -> Result<Value> {
        let inputs = *graph.shape(x)?.last().expect("it has features");
        let xavier = (6.0 / (inputs + units) as f32).sqrt();
        let weights = self.uniform(&format!("{name}.weights"), &[inputs, units], xavier)?;
        let bias = self.zeros(&format!("{name}.bias"), &[units])?;
        let (weights, bias) = (graph.parameter(&weights), graph.parameter(&bias));
        let product = graph.matmul(x, weights)?;
        let sum = graph.add(product, bias)?;
        Ok(graph.name(sum, name)?)
    }

    pub fn checksum(&self) -> Result<u64> {
        let mut hash = Xxh3::new();
        for parameter in &self.parameters {
            hash.update(bytemuck::cast_slice(parameter.to_tensor()?.as_slice()));
        }
        Ok(hash.digest())
    }
}
