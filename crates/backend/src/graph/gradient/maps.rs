//! The gradients of ops on each element.

use unsnag::Activation;

use crate::error::misuse;
use crate::op::{Kernel, Map};
use crate::{Error, Function, Graph, Operator, Value};

impl Graph {
    pub(super) fn pull_back_map(
        &mut self,
        map: Map,
        inputs: &[Value],
        position: usize,
        [result, gradient]: [Value; 2],
    ) -> Result<Value, Error> {
        let times = |graph: &mut Self, x: Value, factor: f32| {
            let factor = graph.filled(factor, &[])?;
            graph.multiply(x, factor)
        };
        match (map, position) {
            (Map::Copy | Map::Add | Map::Activate(Activation::Identity), _)
            | (Map::Subtract, 0) => Ok(gradient),
            (Map::Subtract, _) => times(self, gradient, -1.0),
            (Map::Multiply, _) => self.multiply(gradient, inputs[1 - position]),
            (Map::Divide, 0) => self.divide(gradient, inputs[1]),
            (Map::Divide, _) => {
                let slope = self.divide(result, inputs[1])?;
                self.multiply(gradient, slope).and_then(|part| times(self, part, -1.0))
            }
            (Map::Sqrt, _) => self.divide(gradient, result).and_then(|part| times(self, part, 0.5)),
            (Map::Activate(Activation::Relu), _) => {
                self.map(Map::ReluGradient, &[result, gradient])
            }
            (
                Map::Activate(own @ (Activation::Gelu | Activation::GeluTanh | Activation::Silu)),
                _,
            ) => self.map(Map::ActivationGradient(own), &[inputs[0], gradient]),
            // The first of equals gets it.
            (Map::Min | Map::Max, _) => {
                let is_first = self.combine(Operator::Equal, inputs[0], result)?;
                self.only_where(is_first, position == 0, gradient)
            }
            (Map::Tanh, _) => self.map(Map::TanhGradient, &[result, gradient]),
            (Map::Sigmoid, _) => self.map(Map::SigmoidGradient, &[result, gradient]),
            (Map::ReluGradient | Map::TanhGradient | Map::SigmoidGradient, 1) => {
                self.map(map, &[inputs[0], gradient])
            }
            // The slopes are 1 - y² and y - y².
            (Map::TanhGradient | Map::SigmoidGradient, _) => {
                let linear = self.filled(f32::from(map == Map::SigmoidGradient), &[])?;
                let scaled = times(self, inputs[0], -2.0)?;
                let bend = self.add(scaled, linear)?;
                self.multiply(gradient, inputs[1]).and_then(|both| self.multiply(both, bend))
            }
            (Map::Function(Function::Exp), _) => self.multiply(gradient, result),
            (Map::Function(Function::Log), _) => self.divide(gradient, inputs[0]),
            (Map::Function(Function::Negate), _) => times(self, gradient, -1.0),
            (Map::Function(Function::Erf), _) => {
                let square = self.multiply(inputs[0], inputs[0])?;
                let bell = times(self, square, -1.0).and_then(|it| self.exp(it))?;
                let slope = times(self, bell, std::f32::consts::FRAC_2_SQRT_PI)?;
                self.multiply(gradient, slope)
            }
            _ => misuse!("{} has no gradient", Kernel::map(map).name()),
        }
    }

    /// `gradient` where `condition` is as `wanted`, and 0 elsewhere.
    pub(super) fn only_where(
        &mut self,
        condition: Value,
        wanted: bool,
        gradient: Value,
    ) -> Result<Value, Error> {
        let zero = self.filled(0.0, &[])?;
        let [yes, no] = if wanted { [gradient, zero] } else { [zero, gradient] };
        self.select(condition, yes, no)
    }
}
