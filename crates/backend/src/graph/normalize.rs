//! Layer and RMS normalisation.

use crate::error::{bad_shape, misuse};
use crate::op::Kernel;
use crate::{Error, Graph, Value};

impl Graph {
    /// `(x - mean) / sqrt(variance + epsilon) · scale + shift`, with the statistics of each line along the last axis.
    /// The scale and the shift broadcast. `epsilon` must be finite and not negative.
    pub fn layer_norm(
        &mut self,
        x: Value,
        scale: Value,
        shift: Option<Value>,
        epsilon: f32,
    ) -> Result<Value, Error> {
        let normal = self.normalize(x, true, epsilon)?;
        let scaled = self
            .with_affine_part(normal, scale, 1)?
            .map_or_else(|| self.multiply(normal, scale), Ok)?;
        let Some(shift) = shift else { return Ok(scaled) };
        self.with_affine_part(scaled, shift, 2)?.map_or_else(|| self.add(scaled, shift), Ok)
    }

    /// `x / sqrt(mean(x²) + epsilon) · scale` in the same way.
    pub fn rms_norm(&mut self, x: Value, scale: Value, epsilon: f32) -> Result<Value, Error> {
        let normal = self.normalize(x, false, epsilon)?;
        self.with_affine_part(normal, scale, 1)?.map_or_else(|| self.multiply(normal, scale), Ok)
    }

    pub(super) fn normalize(
        &mut self,
        x: Value,
        centres: bool,
        epsilon: f32,
    ) -> Result<Value, Error> {
        let shape = self.shape(x)?.to_vec();
        if shape.is_empty() {
            bad_shape!("a normalisation needs an axis");
        }
        if !(epsilon.is_finite() && epsilon >= 0.0) {
            misuse!("a normalisation's epsilon must be finite and not negative, not {epsilon}");
        }
        let x = self.contiguous(x, &shape)?;
        self.kernel(Kernel::Normalize { centres, epsilon }, &[x], &shape)
    }

    /// The normalisation with `part` as its input at this position, if it has all before that and `part` is a row.
    /// The bits are the same as those of an op of its own.
    pub(super) fn with_affine_part(
        &mut self,
        normal: Value,
        part: Value,
        position: usize,
    ) -> Result<Option<Value>, Error> {
        let Some((kernel @ Kernel::Normalize { .. }, mut inputs)) = self.maker(normal) else {
            return Ok(None);
        };
        let (kernel, shape) = (kernel.clone(), self.shape(normal)?.to_vec());
        let row = &shape[shape.len() - 1..];
        let own = self.layout(part)?;
        if inputs.len() != position
            || own.rank() > shape.len()
            || !own.shape().ends_with(row)
            || own.len() != row[0]
        {
            return Ok(None);
        }
        inputs.push(self.contiguous(part, row)?);
        self.kernel(kernel, &inputs, &shape).map(Some)
    }
}
