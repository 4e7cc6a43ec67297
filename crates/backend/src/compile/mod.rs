//! From a graph to a plan: drop what is not needed, fuse, order into waves, and place in memory.

mod arena;
mod constants;
mod fuse;
mod lists;
mod program;
mod schedule;

use std::cmp::Reverse;
use std::collections::HashMap;

use arena::Placement;
use program::{Operand, Program, Source, Task};
use schedule::Schedule;
use unsnag::{Scratch, ScratchSpace, Tensor};

use crate::error::misuse;
use crate::memory::{Memory, Reservation};
use crate::op::Kernel;
use crate::plan::{Feed, Scheduled};
use crate::step::{Dtype, Slot, Step};
use crate::{Device, Error, Graph, Parameter, Plan, Value, kernels};

/// How many tensors a refusal names.
const NAMED_TENSORS: usize = 4;

/// All that is decided before any tensor is allocated.
pub struct Draft {
    graph: usize,
    program: Program,
    schedule: Schedule,
    placement: Placement,
    scratch: Scratch,
    threads: usize,
    pub memory: Memory,
}

impl Draft {
    /// A lower bound on `Memory::compiling`, which is quick to find.
    pub fn least_bytes(graph: &Graph, outputs: &[Value]) -> Result<usize, Error> {
        let live = graph.nodes.iter().zip(graph.uses(outputs)?).filter(|&(_, uses)| uses > 0);
        Ok(live.map(|(node, _)| lists::least_draft_bytes(&node.op)).sum())
    }

    pub fn new(device: &Device, graph: &Graph, outputs: &[Value]) -> Result<Self, Error> {
        let program = Program::new(graph, outputs)?;
        let schedule = Schedule::new(&program);
        let placement = arena::place(&schedule.lifetimes)?;

        if let Some(foreign) = program.parameters().find(|parameter| !parameter.is_on(device)) {
            misuse!("parameter {:?} belongs to another device", foreign.name())
        }
        let mut scratch = Scratch::default();
        for task in program.tasks() {
            let inputs = task.inputs.iter().map(|it| program.dtype(it.storage).outline(&it.layout));
            scratch = scratch.max(kernels::scratch(&task.kernel, inputs, &task.output.layout)?);
        }
        let threads = device.parallelism().max(1);
        let (constants, while_folding) = program.constant_bytes()?;
        let arena = placement.len * size_of::<f32>();
        let all_scratch = scratch.bytes().saturating_mul(threads);
        // Constants are folded before the arena and the scratch exist.
        let folding = (while_folding - constants).saturating_sub(arena.saturating_add(all_scratch));
        let memory = Memory {
            parameters: program.parameters().map(Parameter::bytes).sum(),
            constants,
            arena,
            arena_live: placement.live * size_of::<f32>(),
            scratch: all_scratch,
            lists: program.list_bytes(),
            compiling: program.draft_bytes().saturating_add(folding),
        };
        Ok(Self { graph: graph.id, program, schedule, placement, scratch, threads, memory })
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
        let (parameters, largest) = (self.program.parameters(), || self.largest_live());
        let reservation = Reservation::new(device, self.memory, parameters, largest)?;
        let mut plan = self.build(device, reservation)?;
        plan.reservation.give_back(plan.memory.compiling);
        Ok(plan)
    }

    fn build(self, device: &Device, reservation: Reservation) -> Result<Plan, Error> {
        let Self { graph, mut program, schedule, placement, scratch, threads, memory } = self;
        // Maps take no scratch, but must be computed in the same modes as in a run.
        ScratchSpace::new(Scratch::default(), threads)?
            .lend(&*device.0.executor, |executor| program.compute_constants(executor))?;
        let mut arena = Tensor::<f32>::zeros(&[placement.len])?;
        let (first, storages) = (arena.as_mut_slice().as_mut_ptr(), &program.storages);
        let slot = |Operand { storage, offset, layout }| {
            let first = match &storages[storage].source {
                Source::Parameter(parameter) => parameter.0.slot.first,
                Source::Constant(constant) => return constant.slot(offset, layout),
                _ => first.wrapping_add(placement.offsets[schedule.owners[storage]]),
            };
            Slot { first: first.wrapping_add(offset), dtype: Dtype::F32, layout }
        };

        let (mut feeds, mut constants, mut updated) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, storage) in storages.iter().enumerate() {
            match &storage.source {
                &Source::Input(value) => {
                    let (name, layout) = (program.name(index).into(), storage.layout.clone());
                    let slot = slot(Operand { storage: index, offset: 0, layout });
                    feeds.insert(value, Feed { name, slot, is_filled: false });
                }
                Source::Parameter(parameter) if storage.is_updated => {
                    updated.push(parameter.clone())
                }
                Source::Constant(tensor) => constants.push(tensor.clone()),
                _ => {}
            }
        }
        let parameters = program.parameters().cloned().collect();
        let gradient = |task: &Task| {
            Some((program.exposed_update(task)?.clone(), slot(task.inputs[0].clone())))
        };
        let gradients = program.tasks().filter_map(gradient).collect();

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
        Ok(Plan {
            device: device.clone(),
            graph,
            scratch: ScratchSpace::new(scratch, threads)?,
            outputs: program.outputs.into_iter().map(slot).collect(),
            first_update: steps.partition_point(|it| it.wave < updating_wave),
            _arena: arena,
            _constants: constants,
            parameters,
            updated,
            feeds,
            gradients,
            steps,
            memory,
            reservation,
        })
    }
}
