//! Layer and RMS normalisation.

use unsnag::{Error, Executor};

use super::math::{fold_pairwise, vectorised};
use super::parallel::for_each_piece;

const COST: usize = 3;

#[inline(always)]
fn mean_of(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold_pairwise(row, 0.0, term, |a, b| a + b) / row.len() as f32
}

/// What is taken from each element, and what it is then multiplied by.
#[inline(always)]
fn statistics(x: &[f32], centres: bool, epsilon: f32) -> [f32; 2] {
    let mean = if centres { mean_of(x, |x| x) } else { 0.0 };
    [mean, 1.0 / (mean_of(x, |x| (x - mean) * (x - mean)) + epsilon).sqrt()]
}

/// Of each row of `len`. The scale and the shift round as ops of their own would.
pub fn normalize(
    x: &[f32],
    len: usize,
    (centres, epsilon): (bool, f32),
    affine: [Option<&[f32]>; 2],
    out: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    for_each_piece(executor, out, len, COST, |first, rows| {
        vectorised!(|| {
            for (x, out) in x[first..].chunks(len).zip(rows.chunks_mut(len)) {
                let [mean, factor] = statistics(x, centres, epsilon);
                let pairs = out.iter_mut().zip(x).map(|(out, x)| (out, (x - mean) * factor));
                match affine {
                    [Some(scales), Some(shifts)] => {
                        for (((out, normal), scale), shift) in pairs.zip(scales).zip(shifts) {
                            *out = normal * scale + shift;
                        }
                    }
                    [Some(scales), None] => {
                        for ((out, normal), scale) in pairs.zip(scales) {
                            *out = normal * scale;
                        }
                    }
                    [None, _] => {
                        for (out, normal) in pairs {
                            *out = normal;
                        }
                    }
                }
            }
        })
    })
}

/// The gradient of `x`, from that of its normalised rows.
pub fn normalize_gradient(
    [x, slopes]: [&[f32]; 2],
    len: usize,
    (centres, epsilon): (bool, f32),
    out: &mut [f32],
    executor: &dyn Executor,
) -> Result<(), Error> {
    for_each_piece(executor, out, len, 2 * COST, |first, rows| {
        vectorised!(|| {
            for (at, out) in (first..).step_by(len).zip(rows.chunks_mut(len)) {
                let (x, slopes) = (&x[at..][..len], &slopes[at..][..len]);
                let [mean, factor] = statistics(x, centres, epsilon);
                for ((out, x), slope) in out.iter_mut().zip(x).zip(slopes) {
                    *out = (x - mean) * factor * slope;
                }
                let along = mean_of(out, |it| it);
                let shift = if centres { mean_of(slopes, |it| it) } else { 0.0 };
                for ((out, x), slope) in out.iter_mut().zip(x).zip(slopes) {
                    *out = factor * (slope - shift - (x - mean) * factor * along);
                }
            }
        })
    })
}
