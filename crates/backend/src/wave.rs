//! Running steps wave by wave.

use std::sync::Arc;

use unsnag::{Error, Executor};

use crate::Trace;
use crate::kernels::MIN_COST_PER_THREAD;
use crate::slot::Slot;
use crate::step::Step;

pub struct Scheduled {
    pub wave: usize,
    pub step: Step,
    pub name: Option<Arc<str>>,
}

pub fn waves(steps: &[Scheduled]) -> impl Iterator<Item = &[Scheduled]> {
    steps.chunk_by(|one, next| one.wave == next.wave)
}

/// # Safety
/// These must be whole waves of one plan, whose earlier ones have ended. Nothing else may use their memory, and
/// `bases` must be what their slots count from. The caller must hold the device's parameter lock if they use a
/// parameter, and for writing if they update any.
pub unsafe fn run(
    steps: &[Scheduled],
    bases: &[Slot],
    executor: &dyn Executor,
    trace: Option<&Trace>,
) -> Result<(), Error> {
    waves(steps).try_for_each(|steps| {
        let others =
            steps.iter().skip(1).fold(0usize, |cost, it| cost.saturating_add(it.step.cost));
        let helpers = (others / MIN_COST_PER_THREAD).min(steps.len().saturating_sub(1));
        unsnag::for_each_on(executor, helpers + 1, steps.len(), |index| {
            let Scheduled { step, name, .. } = &steps[index];
            // SAFETY: the caller promises the lock and the memory, and the waves run in order. Compiling keeps
            // the outputs of one wave disjoint, and `for_each_on` gives each step to one thread.
            let run = |executor: &dyn Executor| unsafe { step.run(bases, executor) };
            let outcome = match trace {
                None => run(executor),
                Some(trace) => trace.record(step.kernel.name(), name, executor, &run),
            };
            outcome.map_err(|error| match (error, name) {
                (Error::Shape(cause), Some(name)) => Error::Shape(format!("in {name:?}: {cause}")),
                (error, _) => error,
            })
        })
    })
}
