//! Gives each task the addresses of its operands.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::Draft;
use super::program::{Operand, Source, Storage, Task};
use crate::op::Kernel;
use crate::plan::Feed;
use crate::slot::Slot;
use crate::step::Step;
use crate::wave::Scheduled;
use crate::{Constant, Parameter, Value};

/// The parts of a [`Plan`](crate::Plan), which describes them.
#[derive(Default)]
pub struct Linked {
    pub steps: Vec<Scheduled>,
    pub feeds: HashMap<Value, Feed>,
    pub outputs: Vec<Slot>,
    pub constants: Vec<Constant>,
    pub parameters: Vec<Parameter>,
    pub updated: Vec<Parameter>,
    pub gradients: Vec<(Parameter, Slot)>,
    pub first_update: usize,
}

impl Draft {
    /// The constants must have been computed. Without an arena, slots count from the one that each run has.
    pub(super) fn link(self, arena: Option<*mut f32>) -> Linked {
        let Self { program, schedule, placement, .. } = self;
        let storages = &program.storages;
        let slot = |Operand { storage, offset, layout }| {
            let Storage { ref source, dtype, base, .. } = storages[storage];
            let (first, base) = match source {
                Source::Constant(constant) => return constant.array().slot(offset, layout),
                Source::Parameter(parameter) => (parameter.0.slot.first, None),
                _ if base.is_some() => (std::ptr::null_mut(), base),
                _ => {
                    let place = placement.offsets[schedule.owners[storage]];
                    (
                        arena.unwrap_or_default().wrapping_add(place).cast(),
                        arena.is_none().then_some(0),
                    )
                }
            };
            Slot { first: first.wrapping_add(offset * dtype.bytes()), base, dtype, layout }
        };

        let mut linked = Linked::default();
        for (index, storage) in storages.iter().enumerate() {
            match &storage.source {
                &Source::Input(value) => {
                    let (name, layout) = (program.name(index).into(), storage.layout.clone());
                    let slot = slot(Operand { storage: index, offset: 0, layout });
                    linked.feeds.insert(value, Feed { name, slot, is_filled: false });
                }
                Source::Parameter(parameter) if storage.is_updated => {
                    linked.updated.push(parameter.clone())
                }
                Source::Constant(tensor) => linked.constants.push(tensor.clone()),
                _ => {}
            }
        }
        linked.parameters = program.parameters().cloned().collect();
        let gradient = |task: &Task| {
            Some((program.exposed_update(task)?.clone(), slot(task.inputs[0].clone())))
        };
        linked.gradients = program.tasks().filter_map(gradient).collect();

        let mut steps = Vec::with_capacity(program.tasks().count());
        let mut updating_wave = usize::MAX;
        for (task, &wave) in program.tasks.into_iter().zip(&schedule.waves) {
            let Some(task) = task else { continue };
            let is_in_place = schedule.owners[task.output.storage] != task.output.storage;
            if is_in_place && matches!(task.kernel, Kernel::Expose) {
                continue;
            }
            let target = &storages[task.output.storage];
            if target.is_updated {
                updating_wave = updating_wave.min(wave);
            }
            // Collected in place, the slots would keep the operands' spare capacity.
            let mut inputs = Vec::with_capacity(task.inputs.len());
            inputs.extend(task.inputs.into_iter().map(slot));
            let step = Step::new(task.kernel, inputs, slot(task.output));
            steps.push(Scheduled { wave, step, name: target.name.clone() });
        }
        steps.sort_by_cached_key(|it| (it.wave, Reverse(it.step.cost)));
        let first_update = steps.partition_point(|it| it.wave < updating_wave);
        Linked {
            outputs: program.outputs.into_iter().map(slot).collect(),
            first_update,
            steps,
            ..linked
        }
    }
}
