//! Cross-entropies.

use crate::error::bad_shape;
use crate::op::Kernel;
use crate::{Error, Graph, Value};

impl Graph {
    /// The cross-entropy between `targets` and the softmax of `logits` along the last axis, averaged over the other
    /// axes. Targets are probabilities of the same shape, such as one-hot rows, or else [labels](Self::label_losses).
    pub fn softmax_cross_entropy(&mut self, logits: Value, targets: Value) -> Result<Value, Error> {
        let losses = self.row_losses(logits, targets, !self.dtype(targets)?.is_float())?;
        self.mean(losses, &[0])
    }

    /// `-log(softmax(logits))` along the last axis, at each of these `i64` or `i32` labels, whose shape is that of the
    /// other axes. To leave out padding, multiply its losses by 0. A label that is no class makes the run fail.
    pub fn label_losses(&mut self, logits: Value, labels: Value) -> Result<Value, Error> {
        let (losses, shape) =
            (self.row_losses(logits, labels, true)?, self.shape(labels)?.to_vec());
        self.reshape(losses, &shape)
    }

    fn row_losses(
        &mut self,
        logits: Value,
        targets: Value,
        are_labels: bool,
    ) -> Result<Value, Error> {
        let (shape, given) = (self.shape(logits)?, self.shape(targets)?);
        let Some((&classes @ 1.., rows)) = shape.split_last() else {
            bad_shape!("logits {shape:?} need at least one class");
        };
        if are_labels && given != rows {
            bad_shape!("logits {shape:?} need labels of shape {rows:?}, not {given:?}");
        } else if !are_labels && given != shape {
            bad_shape!("logits {shape:?} and targets {given:?} need the same shape");
        }
        let matrix = [self.layout(logits)?.len() / classes, classes];
        let (kernel, targets) = match are_labels {
            true => (Kernel::LabelLoss, self.indices(targets)?),
            false => (Kernel::CrossEntropy, self.contiguous(targets, &matrix)?),
        };
        let inputs = [self.contiguous(logits, &matrix)?, targets];
        self.kernel(kernel, &inputs, &matrix[..1])
    }
}
