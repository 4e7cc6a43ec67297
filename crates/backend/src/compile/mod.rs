//! From a graph to a plan: drop what is not needed, fuse, order into waves, and place in memory.

mod arena;
mod constants;
mod fuse;
mod program;
mod schedule;

use std::cmp::Reverse;

use arena::Placement;
use program::{Home, Operand, Program, Task};
use schedule::Schedule;
use unsnag::{Scratch, Tensor};

use crate::error::misuse;
use crate::memory::{Memory, Reservation};
use crate::op::Kernel;
use crate::plan::{Feed, Named};
use crate::step::{Slot, Step};
use crate::{Device, Error, Graph, Parameter, Plan, Value, kernels};

/// How many tensors a refusal names.
const NAMED_TENSORS: usize = 4;

/// All that is decided before any tensor is allocated.
pub struct Draft {
    graph: usize,
    program: Program,
    schedule: Schedule,
    placement: Placement,
    pub memory: Memory,
}

impl Draft {
    pub fn new(device: &Device, graph: &Graph, outputs: &[Value]) -> Result<Self, Error> {
        let program = Program::new(graph, outputs)?;
        let schedule = Schedule::new(&program);
        let placement = arena::place(&schedule.lifetimes)?;

        if let Some(stranger) = program.parameters().find(|parameter| !parameter.is_on(device)) {
            misuse!("parameter {:?} belongs to another device", stranger.name())
        }
        let mut scratch = Scratch::default();
        for (_, task) in program.tasks() {
            let layouts = task.inputs.iter().map(|input| &input.layout);
            scratch = scratch.max(kernels::scratch(&task.kernel, layouts, &task.output.layout)?);
        }
        let memory = Memory {
            parameters: program.parameters().map(Parameter::bytes).sum(),
            constants: program.constant_bytes()?,
            arena: placement.len * size_of::<f32>(),
            arena_live: placement.live * size_of::<f32>(),
            scratch: scratch.bytes().saturating_mul(device.parallelism()),
        };
        Ok(Self { graph: graph.id, program, schedule, placement, memory })
    }

    /// The names and shapes of the largest tensors in the wave that needs most memory.
    fn largest_live(&self) -> Vec<(String, Vec<usize>)> {
        let (lifetimes, wave) = (&self.schedule.lifetimes, self.placement.fullest);
        let is_live = |&id: &usize| {
            lifetimes[id].len > 0 && (lifetimes[id].first..=lifetimes[id].last).contains(&wave)
        };
        let mut live: Vec<_> = (0..lifetimes.len()).filter(is_live).collect();
        live.sort_by_key(|&id| Reverse(lifetimes[id].len));
        let describe = |&id: &usize| {
            (self.program.name(id).to_owned(), self.program.storages[id].layout.shape().to_vec())
        };
        live.iter().take(NAMED_TENSORS).map(describe).collect()
    }

    pub fn finish(self, device: &Device) -> Result<Plan, Error> {
        let reservation = Reservation::new(device, self.memory, self.program.parameters(), || {
            self.largest_live()
        })?;
        let Self { graph, mut program, schedule, placement, memory } = self;
        program.compute_constants(&*device.0.executor)?;
        let mut plan =
            Plan::new(device.clone(), graph, Tensor::zeros(&[placement.len])?, memory, reservation);
        let (arena, storages) = (plan.arena(), &program.storages);
        let slot = |Operand { storage, offset, layout }| {
            let first = match &storages[storage].home {
                Home::Parameter(parameter) => parameter.as_ptr(),
                Home::Constant(tensor) => tensor.as_slice().as_ptr().cast_mut(),
                _ => arena.wrapping_add(placement.offsets[schedule.owners[storage]]),
            };
            Slot { first: first.wrapping_add(offset), layout }
        };

        for (index, storage) in storages.iter().enumerate() {
            match &storage.home {
                &Home::Input(value) => {
                    let slot =
                        slot(Operand { storage: index, offset: 0, layout: storage.layout.clone() });
                    plan.feeds.insert(
                        value,
                        Feed { name: program.name(index).into(), slot, is_filled: false },
                    );
                }
                Home::Parameter(parameter) => plan.use_parameter(parameter, storage.is_updated),
                Home::Constant(tensor) => plan.constants.push(tensor.clone()),
                _ => {}
            }
        }
        for (_, task) in program.tasks() {
            let gradient = |owner: &Parameter| (owner.clone(), slot(task.inputs[0].clone()));
            plan.gradients.extend(program.exposed_update(task).map(gradient));
        }
        for (task, wave) in program.tasks.into_iter().zip(schedule.waves) {
            let is_in_place =
                |task: &Task| schedule.owners[task.output.storage] != task.output.storage;
            let is_idle = |task: &Task| matches!(task.kernel, Kernel::Expose) && is_in_place(task);
            let Some(task) = task.filter(|task| !is_idle(task)) else { continue };
            let target = &storages[task.output.storage];
            let step = Step::new(
                task.kernel,
                task.inputs.into_iter().map(slot).collect(),
                slot(task.output),
            );
            plan.schedule(wave, Named { step, name: target.name.clone() }, target.is_updated);
        }
        plan.outputs = program.outputs.into_iter().map(slot).collect();
        plan.order_waves();
        Ok(plan)
    }
}
