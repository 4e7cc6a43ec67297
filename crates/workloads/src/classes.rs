//! Between classes and rows of numbers.

use anyhow::ensure;
use unsnag::{View, ViewMut};

/// Fills each row along the last axis of a plan's input with zeros, but for a 1 at its class.
pub fn one_hot(input: &mut ViewMut<'_, f32>, classes: impl Iterator<Item = usize>) {
    let len = input.shape()[input.shape().len() - 1];
    for (row, class) in
        input.as_mut_slice().expect("inputs are row-major").chunks_mut(len).zip(classes)
    {
        row.fill(0.0);
        row[class] = 1.0;
    }
}

/// The class with the largest logit in each row.
pub fn most_likely(logits: &View<'_, f32>) -> anyhow::Result<Vec<usize>> {
    let (len, logits) = (logits.shape()[1], logits.to_vec()?);
    ensure!(
        logits.iter().all(|logit| logit.is_finite()),
        "the logits are not finite; the training has diverged"
    );
    let best = |row: &[f32]| (0..len).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0);
    Ok(logits.chunks(len).map(best).collect())
}
