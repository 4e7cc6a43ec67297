//! Tensors of 8-bit integers with scales and zero points.

use std::sync::Arc;

use unsnag::{Layout, Matmul, PackedIntegers};

use crate::error::bad_shape;
use crate::op::{Kernel, Product, Typed};
use crate::{Dtype, Error, Graph, Value};

/// Integers that stand for `(integers - zero_point) · scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantized {
    /// Of `u8` or `i8`.
    pub integers: Value,
    /// Of `f32`.
    pub scale: Value,
    /// Of the integers' type.
    pub zero_point: Value,
}

impl Graph {
    /// `x / scale`, rounded to the nearest even, plus the zero point, and clamped to its type. That is `u8` or `i8`.
    /// The scale and the zero point broadcast.
    pub fn quantize(&mut self, x: Value, scale: Value, zero_point: Value) -> Result<Value, Error> {
        self.broadcasting(
            Kernel::Typed(Typed::Quantize(self.dtype(zero_point)?)),
            &[x, scale, zero_point],
        )
    }

    /// As `u8`, with the one scale and zero point that just span all elements and 0. So each element's result depends
    /// on the whole batch.
    pub fn quantize_dynamically(&mut self, x: Value) -> Result<Quantized, Error> {
        let in_memory = self.permute(x, &crate::order::of(self.layout(x)?))?;
        let all = self.contiguous(in_memory, &[self.layout(x)?.len()])?;
        let range = self.kernel(Kernel::QuantizationRange, &[all], &[2])?;
        let [scale, zero] =
            [0, 1].map(|at| self.slice(range, 0, at..at + 1).and_then(|it| self.reshape(it, &[])));
        let (scale, zero_point) = (scale?, self.cast(zero?, Dtype::U8)?);
        Ok(Quantized { integers: self.quantize(x, scale, zero_point)?, scale, zero_point })
    }

    /// `(integers - zero_point) · scale` as `f32`, with broadcasting. The integers may have any type.
    pub fn dequantize(
        &mut self,
        Quantized { integers, scale, zero_point }: Quantized,
    ) -> Result<Value, Error> {
        let (floats, zero) = (self.cast(integers, Dtype::F32)?, self.cast(zero_point, Dtype::F32)?);
        let centred = self.subtract(floats, zero)?;
        self.multiply(centred, scale)
    }

    /// `(x - zero_points) · weights` in `i32`, exactly, where `x` is `u8` or `i8`. It has one zero point of its type, or
    /// one for each row.
    ///
    /// # Errors
    /// Also, when it is compiled, if a sum could overflow.
    pub fn exact_matmul(
        &mut self,
        x: Value,
        zero_points: Value,
        weights: &Arc<PackedIntegers>,
    ) -> Result<Value, Error> {
        let shape = Matmul::<f32>::new(self.layout(x)?, &Layout::row_major(weights.shape())?)
            .output_shape()?;
        let (rows, zeros) =
            (shape[..shape.len() - 1].iter().product(), self.layout(zero_points)?.len());
        if zeros != 1 && zeros != rows {
            bad_shape!("{rows} rows need one zero point or one each, not {zeros}");
        }
        let [terms, columns] = [0, 1].map(|axis| weights.shape()[axis]);
        let inputs = [self.reshape(x, &[rows, terms])?, self.contiguous(zero_points, &[zeros])?];
        let product = Product::Integers { weights: Arc::clone(weights), is_scaled: false };
        let sums = self.kernel(Kernel::product(product), &inputs, &[rows, columns])?;
        self.reshape(sums, &shape)
    }
}
