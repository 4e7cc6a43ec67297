//! The softmax and its cross-entropy, row by row.

use unsnag::math::exp_of_negative;
use unsnag::{Error, Executor};

use super::math::{LANES, fold, vectorised};
use super::parallel::for_each_piece;

const COST_PER_LOGIT: usize = 4;
/// The loss takes a row through a buffer of this many elements on the stack.
const CHUNK: usize = 16 * LANES;

#[inline(always)]
fn sum(elements: &[f32]) -> f32 {
    fold(elements, 0.0, |a, b| a + b)
}

#[inline(always)]
fn largest(elements: &[f32]) -> f32 {
    fold(elements, f32::NEG_INFINITY, |a, b| if b > a { b } else { a })
}

/// Writes the exponentials of the logits less the largest, which cannot overflow, and sums them.
#[inline(always)]
fn exponentials(logits: &[f32], largest: f32, out: &mut [f32]) -> f32 {
    for (out, logit) in out.iter_mut().zip(logits) {
        *out = exp_of_negative(logit - largest);
    }
    sum(out)
}

pub fn softmax(
    logits: &[f32],
    classes: usize,
    out: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    for_each_piece(executor, out, classes, COST_PER_LOGIT, |first, rows| {
        vectorised!(|| {
            for (logits, out) in logits[first..].chunks(classes).zip(rows.chunks_mut(classes)) {
                let total = exponentials(logits, largest(logits), out);
                for out in out {
                    *out /= total;
                }
            }
        })
    })
}

pub fn cross_entropy(
    [logits, targets]: [&[f32]; 2],
    losses: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let classes = logits.len() / losses.len().max(1);
    for_each_piece(executor, losses, 1, classes * COST_PER_LOGIT, |first, losses| {
        vectorised!(|| {
            let mut buffer = [0.0; CHUNK];
            for (row, loss) in (first..).zip(losses) {
                let [logits, targets] = [logits, targets].map(|it| &it[row * classes..][..classes]);
                let (largest, mut total, mut wanted) = (largest(logits), 0.0, 0.0);
                for (logits, targets) in logits.chunks(CHUNK).zip(targets.chunks(CHUNK)) {
                    let buffer = &mut buffer[..logits.len()];
                    total += exponentials(logits, largest, buffer);
                    for ((term, logit), &target) in buffer.iter_mut().zip(logits).zip(targets) {
                        // A class that is masked with -∞ and not wanted adds nothing.
                        *term = if target == 0.0 { 0.0 } else { target * (logit - largest) };
                    }
                    wanted += sum(buffer);
                }
                *loss = sum(targets) * libm::logf(total) - wanted;
            }
        })
    })
}

/// `weights` is the gradient of each row's loss.
pub fn cross_entropy_gradient(
    [logits, targets, weights]: [&[f32]; 3],
    gradient: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let classes = logits.len() / weights.len().max(1);
    for_each_piece(executor, gradient, classes, COST_PER_LOGIT, |first, rows| {
        vectorised!(|| {
            for (row, gradient) in (first / classes..).zip(rows.chunks_mut(classes)) {
                let [logits, targets] = [logits, targets].map(|it| &it[row * classes..][..classes]);
                let total = exponentials(logits, largest(logits), gradient);
                let (scale, weight) = (sum(targets) / total, weights[row]);
                for (gradient, target) in gradient.iter_mut().zip(targets) {
                    *gradient = weight * (scale * *gradient - target);
                }
            }
        })
    })
}

fn check_labels(labels: &[i64], classes: usize) -> Result<(), Error> {
    match labels.iter().find(|&&label| !(0..classes as i64).contains(&label)) {
        Some(label) => Err(Error::Shape(format!("label {label} is none of the {classes} classes"))),
        None => Ok(()),
    }
}

pub fn label_loss(
    logits: &[f32],
    labels: &[i64],
    losses: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let classes = logits.len() / losses.len().max(1);
    check_labels(labels, classes)?;
    for_each_piece(executor, losses, 1, classes * COST_PER_LOGIT, |first, losses| {
        vectorised!(|| {
            let mut buffer = [0.0; CHUNK];
            for (row, loss) in (first..).zip(losses) {
                let logits = &logits[row * classes..][..classes];
                let (largest, mut total) = (largest(logits), 0.0);
                for logits in logits.chunks(CHUNK) {
                    total += exponentials(logits, largest, &mut buffer[..logits.len()]);
                }
                *loss = libm::logf(total) - (logits[labels[row] as usize] - largest);
            }
        })
    })
}

/// `weights` is the gradient of each row's loss.
pub fn label_loss_gradient(
    [logits, weights]: [&[f32]; 2],
    labels: &[i64],
    gradient: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let classes = logits.len() / weights.len().max(1);
    check_labels(labels, classes)?;
    for_each_piece(executor, gradient, classes, COST_PER_LOGIT, |first, rows| {
        vectorised!(|| {
            for (row, gradient) in (first / classes..).zip(rows.chunks_mut(classes)) {
                let (logits, label) = (&logits[row * classes..][..classes], labels[row] as usize);
                let scale = 1.0 / exponentials(logits, largest(logits), gradient);
                let of_label = weights[row] * (scale * gradient[label] - 1.0);
                for gradient in &mut *gradient {
                    *gradient = weights[row] * (scale * *gradient);
                }
                gradient[label] = of_label;
            }
        })
    })
}
