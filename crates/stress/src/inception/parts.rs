//! How many images to take at a time. The statistics are frozen, so the parts of a batch add up to its gradient.

use anyhow::{Result, anyhow};
use unsnag::Tensor;
use unsnag_backend::{Error, Memory};

use super::model::Model;
use crate::training::Run;

/// The choice changes the last bits. So it leaves room for this many threads' scratch, and is the same for fewer.
const THREADS: usize = 32;

pub struct Parts<'a, 'b> {
    pub model: &'a mut Model,
    pub run: &'a mut Run<'b>,
    pub train: bool,
}

impl Parts<'_, '_> {
    /// What the plan for so many images needs, and whether it fits.
    fn estimate(&mut self, len: usize) -> Result<(Memory, bool)> {
        let pass = self.model.pass(&mut self.run.weights, len, self.train)?;
        let device = &self.run.weights.device;
        let memory = device.estimate(&pass.graph, &pass.outputs)?;
        let needed = device.memory_in_use()?.saturating_add(memory.total() - memory.parameters);
        Ok((memory, needed <= self.run.memory_limit))
    }

    pub fn fits(&mut self, len: usize) -> bool {
        self.estimate(len).is_ok_and(|estimate| estimate.1)
    }

    /// The most images up to `most` whose plan fits and is `wanted`, or 0.
    fn largest(&mut self, most: usize, wanted: impl Fn(Memory) -> bool) -> usize {
        let (mut good, mut bad, mut next) = (0, most.saturating_add(1), most);
        while bad - good > 1 {
            match self.estimate(next) {
                Ok((memory, true)) if wanted(memory) => good = next,
                _ => bad = next,
            }
            next = good.midpoint(bad);
        }
        good
    }

    /// The largest part that fits, evened out so that the last is not mostly empty. It is 1 if none fits.
    pub fn choose(&mut self, batch: usize) -> Result<usize> {
        let (device, one) = (self.run.weights.device.clone(), self.estimate(1)?.0);
        let threads = device.parallelism();
        let spare =
            one.scratch / threads * THREADS.saturating_sub(threads) * usize::from(self.train);
        let _spare =
            device.temporary("more threads", Tensor::zeros(&[spare / size_of::<f32>()])?)?;
        Ok(batch.div_ceil(batch.div_ceil(self.largest(batch, |_| true).max(1))))
    }

    /// Tells the user if the plan for so many computes some tensors twice.
    pub fn note_repeats(&mut self, len: usize) -> Result<()> {
        if let percent @ 1.. = self.estimate(len)?.0.repeated_percent {
            let advice = match self.largest(len - 1, |it| it.repeated_percent == 0) {
                0 => String::new(),
                smaller => format!("; --micro-batch {smaller} needs none"),
            };
            self.run.note(format!("to fit, some tensors are computed again, which is about {percent}% more work{advice}"));
        }
        Ok(())
    }

    /// Adds to a refusal the largest part below `len` that would fit.
    pub fn advise(&mut self, error: Error, len: usize) -> anyhow::Error {
        if !matches!(error, Error::MemoryLimit { .. }) {
            return error.into();
        }
        match self.largest(len - 1, |_| true) {
            0 => anyhow!("{error}\nnot even one image at a time would fit"),
            fits => anyhow!("{error}\n--micro-batch {fits} would fit"),
        }
    }
}
