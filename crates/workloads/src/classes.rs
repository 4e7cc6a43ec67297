//! Between classes and rows of numbers.

use std::slice::ChunksMut;

use anyhow::ensure;
use unsnag::{View, ViewMut};

/// A plan's input, cut into rows that each hold its last `axes` axes.
pub fn rows<'a>(input: &'a mut ViewMut<'_, f32>, axes: usize) -> ChunksMut<'a, f32> {
    let len = input.shape().iter().rev().take(axes).product();
    input.as_mut_slice().expect("inputs are row-major").chunks_mut(len)
}

/// Fills each row along the last axis of a plan's input with zeros, but for a 1 at its class.
pub fn one_hot(input: &mut ViewMut<'_, f32>, classes: impl Iterator<Item = usize>) {
    for (row, class) in rows(input, 1).zip(classes) {
        row.fill(0.0);
        row[class] = 1.0;
    }
}

/// How many rows have their largest logit at their class. Rows past the classes do not count.
pub fn count_right(
    logits: &View<'_, f32>,
    classes: impl IntoIterator<Item = usize>,
) -> anyhow::Result<usize> {
    let (len, logits) = (logits.shape()[1], logits.to_vec()?);
    let are_finite = logits.iter().all(|logit| logit.is_finite());
    ensure!(are_finite, "the logits are not finite; the training has diverged");
    let best = |row: &[f32]| (0..len).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    Ok(logits.chunks(len).zip(classes).filter(|&(row, class)| best(row) == Some(class)).count())
}

pub fn check_loss(loss: f32, step: usize) -> anyhow::Result<()> {
    ensure!(loss.is_finite(), "the loss is {loss} at step {step}; the training has diverged");
    Ok(())
}
