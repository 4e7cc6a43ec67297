//! Dropout.

use crate::error::{bad_shape, misuse};
use crate::op::{Dropout, Kernel};
use crate::{Dtype, Error, Graph, Value, order};

impl Graph {
    /// Makes each element 0 with a probability of `rate`, from 0 to below 1, and divides the others by `1 - rate`.
    ///
    /// The mask follows from the seed, the step, and how many dropouts the graph had before this one. So it is the
    /// same on any threads and CPU, and in a run that was resumed. `step` is one number of any type, which is
    /// [cast](Self::cast) to `i64`. It may instead have one for each index of the first axis, such as a count of the
    /// examples so far. An example's mask then does not depend on its batch.
    ///
    /// ```
    /// use unsnag::View;
    /// use unsnag_backend::{Device, Graph};
    ///
    /// let mut graph = Graph::new();
    /// let (x, step) = (graph.input("x", &[100])?, graph.input("step", &[])?);
    /// let thinned = graph.dropout(x, 0.5, 42, step)?;
    ///
    /// let mut plan = Device::builder().build()?.compile(&graph, &[thinned])?;
    /// let outputs = plan.run(&[(x, View::new(&[1.0; 100], &[100])?), (step, View::new(&[7.0], &[])?)])?;
    /// assert!(outputs[0].iter().all(|it| it == 0.0 || it == 2.0));
    /// # Ok::<(), unsnag_backend::Error>(())
    /// ```
    pub fn dropout(&mut self, x: Value, rate: f32, seed: u64, step: Value) -> Result<Value, Error> {
        let (shape, keys) = (self.shape(x)?.to_vec(), self.shape(step)?.to_vec());
        if !(0.0..1.0).contains(&rate) {
            misuse!("the rate of a dropout must be from 0 to below 1, not {rate}");
        }
        if self.layout(step)?.len() != 1 && shape.get(..1) != Some(&keys) {
            bad_shape!(
                "a dropout of shape {shape:?} takes one step, or one for each row, not {keys:?}"
            );
        }
        let keys = self.cast(step, Dtype::I64).and_then(|it| self.contiguous(it, &keys))?;
        let dropout = Dropout { rate, seed, site: self.dropouts };
        let mask = self.kernel(Kernel::DropoutMask(dropout), &[keys], &shape)?;
        let mask = self.in_order(mask, &order::of(self.layout(x)?))?;
        self.multiply(x, mask).inspect(|_| self.dropouts += 1)
    }
}
