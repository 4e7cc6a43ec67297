//! Arithmetic, functions of each element, and reductions.

use unsnag::{Activation, Matmul};

use crate::error::bad_shape;
use crate::op::{Kernel, Map, Product};
use crate::{Error, Function, Graph, Operator, Value, Window};

impl Graph {
    /// The matrix product, batched and broadcast as by [`unsnag::Matmul`].
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        let shape = Matmul::<f32>::new(self.layout(a)?, self.layout(b)?).output_shape()?;
        if let Some(fused) = self.as_attention(a, b, &shape)? {
            return Ok(fused);
        }
        self.kernel(Kernel::product(Product::Matmul), &[a, b], &shape)
    }

    /// `a + b`, with broadcasting.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.combine(Operator::Add, a, b)
    }

    /// `a - b`, with broadcasting.
    pub fn subtract(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.combine(Operator::Subtract, a, b)
    }

    /// `a · b` for each pair of elements, with broadcasting.
    pub fn multiply(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.combine(Operator::Multiply, a, b)
    }

    /// `a / b` for each pair of elements, with broadcasting.
    pub fn divide(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.combine(Operator::Divide, a, b)
    }

    /// `a` to the power of `b` for each pair of elements, with broadcasting.
    pub fn pow(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.combine(Operator::Pow, a, b)
    }

    /// An activation of each element. If it follows a product whose result nothing else needs, that applies it as it writes.
    pub fn activate(&mut self, activation: Activation, x: Value) -> Result<Value, Error> {
        self.map(Map::Activate(activation), &[x])
    }

    /// `x · (1 + erf(x / √2)) / 2` for each element.
    pub fn gelu(&mut self, x: Value) -> Result<Value, Error> {
        self.activate(Activation::Gelu, x)
    }

    /// `x · sigmoid(x)` for each element.
    pub fn silu(&mut self, x: Value) -> Result<Value, Error> {
        self.activate(Activation::Silu, x)
    }

    /// A function of each element.
    pub fn apply(&mut self, function: Function, x: Value) -> Result<Value, Error> {
        self.map(Map::Function(function), &[x])
    }

    /// The exponential of each element.
    pub fn exp(&mut self, x: Value) -> Result<Value, Error> {
        self.apply(Function::Exp, x)
    }

    /// The natural logarithm of each element.
    pub fn log(&mut self, x: Value) -> Result<Value, Error> {
        self.apply(Function::Log, x)
    }

    /// The error function of each element.
    pub fn erf(&mut self, x: Value) -> Result<Value, Error> {
        self.apply(Function::Erf, x)
    }

    /// `max(x, 0)` for each element.
    pub fn relu(&mut self, x: Value) -> Result<Value, Error> {
        self.activate(Activation::Relu, x)
    }

    /// The hyperbolic tangent of each element.
    pub fn tanh(&mut self, x: Value) -> Result<Value, Error> {
        self.map(Map::Tanh, &[x])
    }

    /// `1 / (1 + exp(-x))` for each element.
    pub fn sigmoid(&mut self, x: Value) -> Result<Value, Error> {
        self.map(Map::Sigmoid, &[x])
    }

    /// The square root of each element.
    pub fn sqrt(&mut self, x: Value) -> Result<Value, Error> {
        self.map(Map::Sqrt, &[x])
    }

    /// The sums over some axes, which the result lacks.
    pub fn sum(&mut self, x: Value, axes: &[usize]) -> Result<Value, Error> {
        self.check_axes(x, axes)?;
        if axes.is_empty() {
            return Ok(x);
        }
        let labels = (0..self.shape(x)?.len()).collect::<Vec<_>>();
        let kept = labels.iter().copied().filter(|axis| !axes.contains(axis)).collect();
        let one = self.filled(1.0, &[])?;
        self.contract(x, one, [labels, Vec::new(), kept])
    }

    /// The means over some axes, which the result lacks.
    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value, Error> {
        let (_, [_, len]) = self.moving_last(x, axes)?;
        let (total, share) = (self.sum(x, axes)?, self.filled(1.0 / len as f32, &[])?);
        self.multiply(total, share)
    }

    /// The largest elements over some axes, which the result lacks. The first of equals gets the
    /// gradient.
    pub fn max(&mut self, x: Value, axes: &[usize]) -> Result<Value, Error> {
        let (order, [kept, len]) = self.moving_last(x, axes)?;
        if len == 0 {
            let shape = self.shape(x)?;
            bad_shape!("shape {shape:?} has no elements along {axes:?} to take the largest of");
        }
        if kept == 0 {
            // Any reduction gives the same empty result, and a pool needs channels.
            return self.sum(x, axes);
        }
        let rows = self.permute(x, &order)?;
        let shape = self.shape(rows)?[..order.len() - axes.len()].to_vec();
        let rows = self.reshape(rows, &[1, kept, len])?;
        let largest = self.max_pool(rows, &[len], &Window::new())?;
        self.reshape(largest, &shape)
    }

    /// The exponentials, scaled to add up to 1 along an axis.
    pub fn softmax(&mut self, x: Value, axis: usize) -> Result<Value, Error> {
        self.along(x, axis, |graph, rows, matrix| graph.kernel(Kernel::Softmax, &[rows], &matrix))
    }

    /// The inputs must have one shape.
    pub(super) fn map(&mut self, map: Map, inputs: &[Value]) -> Result<Value, Error> {
        let shape = self.shape(inputs[0])?.to_vec();
        self.kernel_like_inputs(Kernel::map(map), inputs, &shape)
    }
}
