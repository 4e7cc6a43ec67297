//! GELU and SiLU.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use unsnag::Activation;

use super::is_about;
use crate::op::Map;
use crate::{Function, Graph, Value};

/// The coefficients of a cubic, from the constant on.
type Cubic = [f32; 4];

/// No spelling of a GELU's argument has more levels of ops.
const DEPTH: usize = 6;

impl Graph {
    /// The activation that `a · b` is, and its argument.
    pub(super) fn as_activation(&self, a: Value, b: Value) -> Option<(Activation, Value)> {
        if self.operands(b, Map::Sigmoid) == Some([a]) {
            return Some((Activation::Silu, a));
        }
        match self.scalar(b) {
            Some(factor) => {
                let [one, other] = self.operands(a, Map::Multiply)?;
                self.as_gelu(factor, one, other).or_else(|| self.as_gelu(factor, other, one))
            }
            None => self.as_gelu(1.0, a, b),
        }
    }

    /// Matches `factor · x · (1 + f(argument))`, where the half may also be inside either of the last two.
    fn as_gelu(&self, factor: f32, x: Value, gate: Value) -> Option<(Activation, Value)> {
        const SLOPE: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let (gate, of_gate) = self.unscaled(gate);
        let (curve, _) =
            self.beside(gate, Map::Add, |it| self.scalar(it).filter(|&it| it == 1.0))?;
        let (activation, [argument], wanted) =
            match self.operands(curve, Map::Function(Function::Erf)) {
                Some(argument) => (Activation::Gelu, argument, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
                None => (
                    Activation::GeluTanh,
                    self.operands(curve, Map::Tanh)?,
                    [0.0, SLOPE, 0.0, SLOPE * 0.044715],
                ),
            };
        let fits = |&(x, of_x): &(Value, f32)| {
            let agrees = |found: Cubic| {
                found.into_iter().zip(wanted).all(|(found, wanted)| is_about(found, wanted))
            };
            factor * of_gate * of_x == 0.5 && self.cubic(argument, x, DEPTH).is_some_and(agrees)
        };
        [(x, 1.0), self.unscaled(x)].into_iter().find(fits).map(|(x, _)| (activation, x))
    }

    /// A value as a polynomial in `x`.
    fn cubic(&self, value: Value, x: Value, depth: usize) -> Option<Cubic> {
        if value == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(number) = self.scalar(value) {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let (map, [a, b]) = [Map::Add, Map::Multiply, Map::Divide]
            .into_iter()
            .find_map(|map| Some((map, self.operands(value, map)?)))?;
        let (a, b) = (self.cubic(a, x, depth.checked_sub(1)?)?, self.cubic(b, x, depth - 1)?);
        let of_product = |power: usize| {
            (0..4).filter_map(|own| Some(a[own] * b.get(power.checked_sub(own)?)?)).sum::<f32>()
        };
        match map {
            Map::Add => Some(std::array::from_fn(|power| a[power] + b[power])),
            Map::Multiply => (4..7)
                .all(|power| of_product(power) == 0.0)
                .then(|| std::array::from_fn(of_product)),
            _ => (b[1..] == [0.0; 3]).then(|| a.map(|it| it / b[0])),
        }
    }
}
