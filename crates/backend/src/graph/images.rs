//! Ops on tensors whose axes are batch, channel and space. Their results lie with the channels last.

use std::sync::Arc;

use unsnag::{Conv, Layout};

use crate::error::{bad_shape, misuse};
use crate::op::{Kernel, Op, Pass, Product};
use crate::{Error, Graph, Value, Window, order};

/// A mean and a variance for each channel, for [`Graph::batch_norm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moments {
    /// The mean.
    pub mean: Value,
    /// The variance.
    pub variance: Value,
}

impl Graph {
    /// The convolution, as by [`unsnag::Conv`].
    pub fn conv(&mut self, x: Value, filter: Value, window: &Window) -> Result<Value, Error> {
        let shape =
            window.apply(Conv::new(self.layout(x)?, self.layout(filter)?)).output_shape()?;
        self.convolve(Pass::Forward, [x, filter], Arc::new(window.clone()), &shape)
    }

    /// The transposed convolution, as by [`unsnag::Conv::transposed`], to these extents in space.
    pub fn conv_transposed(
        &mut self,
        x: Value,
        filter: Value,
        window: &Window,
        space: &[usize],
    ) -> Result<Value, Error> {
        let conv = window.apply(Conv::transposed(self.layout(x)?, self.layout(filter)?));
        let shape = [&conv.output_shape()?[..2], space].concat();
        // It refuses extents that do not fit the input.
        conv.scratch(&Layout::row_major(&shape)?)?;
        self.convolve(Pass::Transposed, [x, filter], Arc::new(window.clone()), &shape)
    }

    pub(super) fn convolve(
        &mut self,
        pass: Pass,
        inputs: [Value; 2],
        window: Arc<Window>,
        shape: &[usize],
    ) -> Result<Value, Error> {
        let (rank, conv) = (shape.len(), Op::Kernel(Kernel::product(Product::Conv(pass, window))));
        if pass != Pass::FilterGradient {
            return self.push(conv, &inputs, order::dense(shape, &order::channels_last(rank))?);
        }
        // Tiles sum in place only if the output channels are adjacent, and each border adds to the sums again.
        let summed = order::dense(shape, &Vec::from_iter((2..rank).chain([1, 0])))?;
        let gradient = self.push(conv, &inputs, summed)?;
        self.in_order(gradient, &Vec::from_iter(0..rank))
    }

    /// The mean and the variance of each channel, over the batch and space, to normalise by in training.
    pub fn moments(&mut self, x: Value) -> Result<Moments, Error> {
        let axes: Vec<_> = (0..self.shape(x)?.len()).filter(|&axis| axis != 1).collect();
        let mean = self.mean(x, &axes)?;
        let centre = self.for_each_channel(x, mean)?;
        let deviation = self.subtract(x, centre)?;
        let square = self.multiply(deviation, deviation)?;
        Ok(Moments { mean, variance: self.mean(square, &axes)? })
    }

    /// `(x - mean) / sqrt(variance + epsilon) · scale + shift`, with a value of each for each channel.
    ///
    /// If it follows a product whose result nothing else needs, that applies it as it writes.
    /// `epsilon` must be finite and not negative.
    ///
    /// ```
    /// let mut graph = unsnag_backend::Graph::new();
    /// let x = graph.input("images", &[8, 3, 32, 32])?;
    /// let (scale, shift) = (graph.input("scale", &[3])?, graph.input("shift", &[3])?);
    /// let own = graph.moments(x)?;
    /// let normal = graph.batch_norm(x, own, scale, shift, 1e-5)?;
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn batch_norm(
        &mut self,
        x: Value,
        Moments { mean, variance }: Moments,
        scale: Value,
        shift: Value,
        epsilon: f32,
    ) -> Result<Value, Error> {
        if !(epsilon.is_finite() && epsilon >= 0.0) {
            misuse!(
                "a batch normalisation's epsilon must be finite and not negative, not {epsilon}"
            );
        }
        for statistic in [mean, variance, scale, shift] {
            self.for_each_channel(x, statistic)?;
        }
        let epsilon = self.filled(epsilon, &[])?;
        let variance = self.add(variance, epsilon)?;
        let deviation = self.sqrt(variance)?;
        let factor = self.divide(scale, deviation)?;
        let moved = self.multiply(mean, factor)?;
        let offset = self.subtract(shift, moved)?;
        let factor = self.for_each_channel(x, factor)?;
        let offset = self.for_each_channel(x, offset)?;
        let scaled = self.multiply(x, factor)?;
        self.add(scaled, offset)
    }

    /// A vector, shaped to broadcast over the channels of `x`.
    fn for_each_channel(&mut self, x: Value, vector: Value) -> Result<Value, Error> {
        let (shape, own) = (self.shape(x)?, self.shape(vector)?);
        if shape.get(1..2) != Some(own) {
            bad_shape!("shape {own:?} is not one value for each channel of shape {shape:?}");
        }
        let column = [own, &vec![1; shape.len() - 2]].concat();
        self.reshape(vector, &column)
    }
}
