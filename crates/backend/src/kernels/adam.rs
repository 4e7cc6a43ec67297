//! Kingma and Ba's optimizer.

use unsnag::{Error, Executor};

use super::math::vectorised;
use super::parallel::{Pointers, for_each_range};
use crate::Optimizer;

const COST_PER_WEIGHT: usize = 4;

/// `written` has the running means of the gradient and of its square, and the weights.
pub fn adam(
    optimizer: &Optimizer,
    gradient: &[f32],
    written: [&mut [f32]; 3],
    steps: &mut f32,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let [first, second, epsilon] = optimizer.adam.expect("the graph chose this kernel for it");
    // The count stops at 2²⁴, long after it has ceased to matter.
    *steps += 1.0;
    let unbias = |beta: f32| 1.0 / (1.0 - libm::pow(beta.into(), (*steps).into()));
    let (rate, scale) = (optimizer.learning_rate * unbias(first) as f32, unbias(second) as f32);
    assert!(written.iter().all(|it| it.len() == gradient.len()));
    let written = &Pointers(written.map(<[f32]>::as_mut_ptr));
    for_each_range(executor, gradient.len(), 1, COST_PER_WEIGHT, |range| {
        // SAFETY: the assertion puts the range within each slice, and no other thread has the range.
        let [means, squares, weights] = { written }.0.map(|all| unsafe {
            std::slice::from_raw_parts_mut(all.add(range.start), range.len())
        });
        vectorised!(move || {
            // A moment that has decayed to a subnormal number would slow every later step.
            let flushed = |x: f32| if x.abs() < f32::MIN_POSITIVE { 0.0 } else { x };
            let moments = gradient[range].iter().zip(means).zip(squares);
            for (((&slope, mean), square), weight) in moments.zip(weights) {
                *mean = flushed(first * *mean + (1.0 - first) * slope);
                *square = flushed(second * *square + (1.0 - second) * slope * slope);
                *weight -= rate * *mean / ((scale * *square).sqrt() + epsilon);
            }
        })
    })
}
