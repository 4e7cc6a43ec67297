//! The optimizers' steps.

use unsnag::{Error, Executor};

use super::math::vectorised;
use super::parallel::{Pointers, for_each_range};
use crate::optimizer::{Method, Rule};

const COST_PER_WEIGHT: usize = 4;

/// A moment that has decayed to a subnormal number would slow every later step.
#[inline(always)]
fn flushed(x: f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { 0.0 } else { x }
}

pub fn check_finite(what: &str, number: f32, out: &mut [f32]) -> Result<(), Error> {
    if !number.is_finite() {
        return Err(Error::Shape(format!("{what} must be finite, not {number}")));
    }
    out.fill(number);
    Ok(())
}

/// `written` has the method's state, and then the weights.
pub fn descend(
    Rule { method, decay, .. }: Rule,
    [rate, factor]: [f32; 2],
    gradient: &[f32],
    written: &mut [&mut [f32]],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (kept, gradient) = (1.0 - rate * decay, (gradient, factor));
    match (method, written) {
        (Method::Plain, [weights]) => {
            each(gradient, [weights], executor, |slope, [weight]| [weight * kept - rate * slope])
        }
        (Method::Momentum(beta), [velocities, weights]) => {
            each(gradient, [velocities, weights], executor, |slope, [velocity, weight]| {
                let velocity = flushed(beta * velocity + slope);
                [velocity, weight * kept - rate * velocity]
            })
        }
        (Method::Adam([first, second, epsilon]), [means, squares, [steps], weights]) => {
            // The count stops at 2²⁴, long after it has ceased to matter.
            *steps += 1.0;
            let unbias = |beta: f32| 1.0 / (1.0 - libm::pow(beta.into(), (*steps).into()));
            let (rate, scale) = (rate * unbias(first) as f32, unbias(second) as f32);
            each(gradient, [means, squares, weights], executor, |slope, [mean, square, weight]| {
                let mean = flushed(first * mean + (1.0 - first) * slope);
                let square = flushed(second * square + (1.0 - second) * slope * slope);
                [mean, square, weight * kept - rate * mean / ((scale * square).sqrt() + epsilon)]
            })
        }
        _ => unreachable!("the graph gives each method its state"),
    }
}

/// Replaces the elements at each place with what `step` gives for them and their slope.
fn each<const N: usize>(
    (gradient, factor): (&[f32], f32),
    written: [&mut [f32]; N],
    executor: &dyn Executor,
    step: impl Fn(f32, [f32; N]) -> [f32; N] + Copy + Sync,
) -> Result<(), Error> {
    assert!(written.iter().all(|it| it.len() == gradient.len()));
    let written = &Pointers(written.map(<[f32]>::as_mut_ptr));
    for_each_range(executor, gradient.len(), 1, COST_PER_WEIGHT, |range| {
        // SAFETY: the assertion puts the range within each slice, and no other thread has the range.
        let mut own = { written }.0.map(|all| unsafe {
            std::slice::from_raw_parts_mut(all.add(range.start), range.len())
        });
        vectorised!(move || {
            for (at, &slope) in gradient[range].iter().enumerate() {
                let new = step(slope * factor, std::array::from_fn(|which| own[which][at]));
                own.iter_mut().zip(new).for_each(|(all, new)| all[at] = new);
            }
        })
    })
}
