//! Softmax cross-entropy, row by row.

use unsnag::{Error, Executor};

use super::parallel::for_each_piece;

pub const COST_PER_LOGIT: usize = 16;

/// The largest logit, and the sum of the exponentials less it, which cannot overflow.
fn normaliser(logits: &[f32]) -> (f32, f32) {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    (largest, logits.iter().map(|logit| (logit - largest).exp()).sum())
}

pub fn losses(
    logits: &[f32],
    targets: &[f32],
    losses: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let classes = logits.len() / losses.len().max(1);
    for_each_piece(executor, losses, 1, classes * COST_PER_LOGIT, |first, losses| {
        for (row, loss) in (first..).zip(losses) {
            let [logits, targets] = [logits, targets].map(|all| &all[row * classes..][..classes]);
            let (largest, sum) = normaliser(logits);
            let log_sum = sum.ln();
            // A class that is masked with -∞ and not wanted adds nothing.
            let wanted = logits.iter().zip(targets).filter(|&(_, &target)| target != 0.0);
            *loss = wanted.map(|(logit, target)| target * (log_sum - (logit - largest))).sum();
        }
    })
}

/// `weights` is the gradient of each row's loss.
pub fn gradient(
    logits: &[f32],
    targets: &[f32],
    weights: &[f32],
    gradient: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let classes = logits.len() / weights.len().max(1);
    for_each_piece(executor, gradient, classes, COST_PER_LOGIT, |first, rows| {
        for (row, gradient) in (first / classes..).zip(rows.chunks_mut(classes)) {
            let [logits, targets] = [logits, targets].map(|all| &all[row * classes..][..classes]);
            let (largest, sum) = normaliser(logits);
            let scale = targets.iter().sum::<f32>() / sum;
            for ((gradient, logit), target) in gradient.iter_mut().zip(logits).zip(targets) {
                *gradient = weights[row] * (scale * (logit - largest).exp() - target);
            }
        }
    })
}
