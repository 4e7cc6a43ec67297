//! Layer and RMS normalisation.

use unsnag::{Error, Executor};

use super::math::{fold_pairwise, vectorised};
use super::parallel::for_each_piece;

const COST: usize = 3;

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
                let total = if centres { fold_pairwise(x, 0.0, |x| x, |a, b| a + b) } else { 0.0 };
                let mean = total / len as f32;
                let squares = fold_pairwise(x, 0.0, |x| (x - mean) * (x - mean), |a, b| a + b);
                let factor = 1.0 / (squares / len as f32 + epsilon).sqrt();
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
