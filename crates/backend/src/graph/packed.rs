//! Products with weights that the user has packed. Any number of graphs and plans can share those.

use std::sync::Arc;

use unsnag::{Conv, Layout, Matmul, PackedFilter, PackedIntegers, PackedMatrix};

use crate::op::{Kernel, Op, Product};
use crate::{Error, Graph, Value, Window, kernels, order};

impl Graph {
    /// `x` times weights in any form that a [`PackedMatrix`] has, such as 4-bit blocks. It has no gradient.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use unsnag::{Activations, BlockFormat, PackedMatrix, QuantizedMatrix, Tensor, View, ZeroPoints};
    /// use unsnag_backend::{Device, Graph};
    ///
    /// let weights = Tensor::from_fn(&[32, 2], |_| 0.5)?;
    /// let weights = QuantizedMatrix::quantize(&weights, BlockFormat::new(4, 32)?, ZeroPoints::Middle)?;
    /// let weights = Arc::new(PackedMatrix::from_blocks(&weights, Activations::F32)?);
    ///
    /// let mut graph = Graph::new();
    /// let x = graph.input("x", &[32])?;
    /// let y = graph.packed_matmul(x, &weights)?;
    /// let mut plan = Device::builder().build()?.compile(&graph, &[y])?;
    /// assert_eq!(plan.run(&[(x, View::new(&[1.0; 32], &[32])?)])?[0].to_vec()?, [16.0; 2]);
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn packed_matmul(
        &mut self,
        x: Value,
        weights: &Arc<PackedMatrix<f32>>,
    ) -> Result<Value, Error> {
        let shape = Matmul::with_packed(self.layout(x)?, weights).output_shape()?;
        self.kernel(Kernel::product(Product::PackedMatmul(Arc::clone(weights))), &[x], &shape)
    }

    /// The [convolution](Self::conv) with a packed filter. It has no gradient.
    pub fn packed_conv(
        &mut self,
        x: Value,
        filter: &Arc<PackedFilter<f32>>,
        window: &Window,
    ) -> Result<Value, Error> {
        let conv = window.apply(Conv::with_packed(self.layout(x)?, filter));
        let shape = conv.output_shape()?;
        let product = Product::PackedConv(Arc::clone(filter), Arc::new(window.clone()));
        let layout = order::dense(&shape, &order::channels_last(shape.len()))?;
        self.push(Op::Kernel(Kernel::product(product)), &[x], layout)
    }

    /// `x` times 8-bit weights, which have one scale or one for each column. Each row of `x` is quantised to 8 bits
    /// with a scale of its own, so its result does not depend on the others. It has no gradient.
    ///
    /// # Errors
    /// Also if a sum could overflow `i32`.
    pub fn integer_matmul(
        &mut self,
        x: Value,
        weights: &Arc<PackedIntegers>,
        scales: &[f32],
    ) -> Result<Value, Error> {
        let shape = Matmul::<f32>::new(self.layout(x)?, &Layout::row_major(weights.shape())?)
            .output_shape()?;
        let rows = shape[..shape.len() - 1].iter().product();
        let [terms, columns] = [0, 1].map(|axis| weights.shape()[axis]);
        let weights = Arc::new((Arc::clone(weights), scales.to_vec()));
        kernels::integer_scratch(&weights, &Layout::row_major(&[rows, columns])?)?;

        let x = self.contiguous(x, &[rows, terms])?;
        let quantized =
            self.kernel(Kernel::QuantizeRows, &[x], &[rows, 1 + kernels::row_len(terms)])?;
        let product =
            self.kernel(Kernel::IntegerMatmul(weights), &[quantized], &[rows, columns])?;
        self.reshape(product, &shape)
    }
}
