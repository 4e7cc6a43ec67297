//! What both networks are built with. A network is built for several sizes of batch, and has one set of parameters.

use std::collections::BTreeMap;

use anyhow::Result;
use unsnag::Tensor;
use unsnag_backend::{Graph, Parameter, Value, Window};
use unsnag_workloads::Weights;

/// Of every batch normalisation.
pub const EPSILON: f32 = 1e-3;

#[derive(Default)]
pub struct Parameters {
    pub by_name: BTreeMap<String, Parameter>,
    /// All but the frozen statistics, in the order that they were made.
    pub trained: Vec<Parameter>,
}

#[derive(Clone, Copy)]
pub enum Start {
    /// Between minus and plus this.
    Uniform(f32),
    Filled(f32),
    /// The same, and it is never trained.
    Frozen(f32),
}

pub struct Layers<'a> {
    pub graph: Graph,
    pub parameters: &'a mut Parameters,
    pub weights: &'a mut Weights,
    /// The operations of each convolution's forward pass.
    pub flops: Vec<f64>,
    /// What each ReLU gives, by its layer's name.
    pub activations: Vec<(String, Value)>,
}

impl Layers<'_> {
    /// It is made at its first use.
    pub fn parameter(&mut self, name: &str, shape: &[usize], start: Start) -> Result<Value> {
        if !self.parameters.by_name.contains_key(name) {
            let new = match start {
                Start::Uniform(bound) => self.weights.uniform(name, shape, bound),
                Start::Filled(x) | Start::Frozen(x) => {
                    self.weights.parameter(name, Tensor::from_fn(shape, |_| x)?)
                }
            }?;
            self.parameters
                .trained
                .extend((!matches!(start, Start::Frozen(_))).then(|| new.clone()));
            self.parameters.by_name.insert(name.into(), new);
        }
        Ok(self.graph.parameter(&self.parameters.by_name[name]))
    }

    /// For `x`, and drawn as by He and others.
    pub fn filter(
        &mut self,
        name: &str,
        x: Value,
        outputs: usize,
        size: [usize; 2],
    ) -> Result<Value> {
        let inputs = self.graph.shape(x)?[1];
        let bound = (6.0 / (inputs * size[0] * size[1]) as f32).sqrt();
        self.parameter(name, &[outputs, inputs, size[0], size[1]], Start::Uniform(bound))
    }

    pub fn conv(&mut self, name: &str, x: Value, filter: Value, window: &Window) -> Result<Value> {
        let y = self.graph.conv(x, filter, window)?;
        let extents = self.graph.shape(y)?.iter().chain(&self.graph.shape(filter)?[1..]);
        self.flops.push(extents.fold(2.0, |flops, &len| flops * len as f64));
        Ok(self.graph.name(y, name)?)
    }

    pub fn relu(&mut self, name: &str, x: Value) -> Result<Value> {
        let y = self.graph.relu(x).and_then(|y| self.graph.name(y, name))?;
        self.activations.push((name.into(), y));
        Ok(y)
    }

    /// Halves the image.
    pub fn max_pool(&mut self, name: &str, x: Value) -> Result<Value> {
        let pooled = self.graph.max_pool(x, &[3, 3], &Window::new().stride(&[2, 2]))?;
        Ok(self.graph.name(pooled, name)?)
    }
}
