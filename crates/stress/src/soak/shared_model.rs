//! One device that every caller reads and trains. No reader may see half a step.

use unsnag::{CurrentPool, Tensor};
use unsnag_backend::{Device, Error, Graph, Parameter, Plan};
use unsnag_testkit::Dice;

const SIDE: usize = 128;

pub struct Model {
    device: Device,
    /// Between steps, every element of one is 1 and every element of the other is -1.
    weights: [Parameter; 2],
}

/// A caller's own plans.
pub struct Plans {
    read: Plan,
    swap: Plan,
}

impl Model {
    pub fn new() -> Result<Self, Error> {
        let device = Device::builder().executor(CurrentPool).build()?;
        let filled = |name, value| device.parameter(name, Tensor::from_fn(&[SIDE; 2], |_| value)?);
        Ok(Self { weights: [filled("one", 1.0)?, filled("other", -1.0)?], device })
    }

    pub fn plans(&self) -> Result<Plans, Error> {
        let mut graph = Graph::new();
        let [one, other] = self.weights.each_ref().map(|weights| graph.parameter(weights));
        let product = graph.matmul(one, other)?;
        let swap = [graph.assign(one, other)?, graph.assign(other, one)?];
        let compile = |outputs: &[_]| self.device.compile(&graph, outputs);
        Ok(Plans { read: compile(&[product])?, swap: compile(&swap)? })
    }
}

impl Plans {
    pub fn trial(&mut self, dice: &mut Dice<'_>) {
        if dice.one_in(2) {
            self.swap.run(&[]).unwrap();
        }
        let product = self.read.run(&[]).unwrap().remove(0);
        assert!(product.iter().all(|sum| sum == -(SIDE as f32)), "a reader saw half a step");
    }
}
