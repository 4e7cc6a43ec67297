//! From a graph to a plan: drop what is not needed, fuse, order into waves, place in memory, and if that takes too
//! much, compute some tensors again.

mod arena;
mod constants;
mod fuse;
mod link;
mod lists;
mod program;
mod recompute;
mod schedule;

use std::cmp::Reverse;

use arena::Placement;
use link::Linked;
pub use program::Ends;
use program::{Program, Storage};
use recompute::Recomputation;
use schedule::Schedule;
use unsnag::{Scratch, ScratchSpace, Tensor};

use crate::constant::Packing;
use crate::error::misuse;
use crate::kernels::WinogradFilter;
use crate::memory::{self, Memory, Reservation};
use crate::{Device, Dtype, Error, Graph, Parameter, Plan, SharedPlan, Value, kernels};

/// How many tensors a refusal names.
const NAMED_TENSORS: usize = 4;
/// How many budgets are tried for a plan that does not fit as it is.
const MAX_ATTEMPTS: usize = 12;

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

    pub fn new(
        device: &Device,
        graph: &Graph,
        outputs: &[Value],
        ends: Ends,
    ) -> Result<Self, Error> {
        let program = Program::new(graph, outputs, ends)?;
        if let Some(huge) = program.storages.iter().find(|it| it.bytes() > isize::MAX as usize / 2)
        {
            let cause =
                format!("shape {:?} has more elements than memory can hold", huge.layout.shape());
            return Err(unsnag::Error::TooLarge(cause).into());
        }
        Self::of(device, graph.id, program)
    }

    /// Under a limit it computes some tensors again, if only that makes it fit.
    pub fn fitted(self, device: &Device) -> Result<Self, Error> {
        let Some(limit) = device.0.memory_limit else { return Ok(self) };
        Ok(self.shrunk(device, limit)?.unwrap_or(self))
    }

    /// One that fits, if this one does not.
    fn shrunk(&self, device: &Device, limit: usize) -> Result<Option<Self>, Error> {
        let excess = self.needed(device)?.saturating_sub(limit);
        let Some(room) = self.memory.arena.checked_sub(excess).filter(|_| excess > 0) else {
            return Ok(None);
        };
        let (mut recomputation, mut budget) = (Recomputation::new(&self.program), room);
        if recomputation.least_bytes() > room {
            return Ok(None);
        }
        let mut last_peak = usize::MAX;
        for attempt in 1..=MAX_ATTEMPTS {
            let Some((program, peak)) = recomputation.within(budget) else { break };
            let draft = Self::of(device, self.graph, program)?;
            let excess = draft.needed(device)?.saturating_sub(limit);
            if excess == 0 {
                return Ok(Some(draft));
            }
            if draft.memory.arena_live > room && peak >= last_peak {
                break;
            }
            // The arena has gaps, and the repeats have records.
            let step = (excess / 2).clamp(attempt * (room / 200), attempt * (room / 20));
            (budget, last_peak) = (budget.min(peak).saturating_sub(step), peak);
        }
        Ok(None)
    }

    /// What the device would hold with it. A shared plan also needs its outputs, but reuses a workspace.
    fn needed(&self, device: &Device) -> Result<usize, Error> {
        let Self { program, memory, .. } = self;
        let needed =
            memory::needed(device, *memory, &program.shared_constants()?, program.parameters())?;
        let outputs = program.outputs.iter().map(|output| &program.storages[output.storage]);
        Ok(
            match outputs
                .filter(|it| it.base.is_some())
                .map(Storage::bytes)
                .reduce(usize::saturating_add)
            {
                Some(bytes) => needed
                    .saturating_add(bytes)
                    .saturating_sub(device.0.registry.with(|it| it.in_workspaces)?),
                None => needed,
            },
        )
    }

    fn of(device: &Device, graph: usize, program: Program) -> Result<Self, Error> {
        let schedule = Schedule::new(&program);
        let placement = arena::place(&schedule.lifetimes)?;

        if let Some(foreign) = program.parameters().find(|parameter| !parameter.is_on(device)) {
            misuse!("parameter {:?} belongs to another device", foreign.name())
        }
        let mut scratch = Scratch::default();
        for task in program.tasks() {
            let inputs =
                task.inputs.iter().map(|it| (program.storages[it.storage].dtype, &it.layout));
            scratch = scratch.max(match program.weights_to_pack(task) {
                Some((filter, Packing::Winograd)) => {
                    WinogradFilter::scratch(filter.layout.shape())?
                }
                _ => kernels::scratch(&task.kernel, inputs, &task.output.layout)?,
            });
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
            repeated_percent: program.repeated_percent(),
        };
        Ok(Self { graph, program, schedule, placement, scratch, threads, memory })
    }

    /// The names and shapes of the largest tensors in the wave that needs most memory.
    fn largest_live(&self) -> Vec<((String, Vec<usize>), Dtype)> {
        let (lifetimes, wave) = (&self.schedule.lifetimes, self.placement.fullest);
        let is_live = |&id: &usize| {
            lifetimes[id].len > 0 && (lifetimes[id].first..=lifetimes[id].last).contains(&wave)
        };
        let mut live: Vec<_> = (0..lifetimes.len()).filter(is_live).collect();
        live.sort_by_key(|&id| Reverse(lifetimes[id].len));
        let describe = |&id: &usize| {
            let storage = &self.program.storages[id];
            ((self.program.name(id).to_owned(), storage.layout.shape().to_vec()), storage.dtype)
        };
        live.iter().take(NAMED_TENSORS).map(describe).collect()
    }

    fn reserve(&self, device: &Device, memory: Memory) -> Result<Reservation, Error> {
        let shared =
            device.0.memory_limit.map_or(Ok(Vec::new()), |_| self.program.shared_constants())?;
        Reservation::new(device, (memory, shared), self.program.parameters(), || {
            self.largest_live()
        })
    }

    pub fn into_plan(mut self, device: &Device) -> Result<Plan, Error> {
        let Self { graph, scratch, threads, memory, .. } = self;
        let mut reservation = self.reserve(device, memory)?;
        self.compute_constants(device)?;
        let mut arena = Tensor::<f32>::zeros(&[self.placement.len])?;
        let Linked {
            steps,
            feeds,
            outputs,
            constants,
            parameters,
            updated,
            gradients,
            first_update,
        } = self.link(Some(arena.as_mut_slice().as_mut_ptr()));
        let scratch = ScratchSpace::new(scratch, threads)?;
        reservation.give_back(memory.compiling);
        Ok(Plan {
            device: device.clone(),
            graph,
            scratch,
            outputs,
            first_update,
            _arena: arena,
            _constants: constants,
            parameters,
            updated,
            feeds,
            gradients,
            steps,
            memory,
            _reservation: reservation,
        })
    }

    pub fn into_shared_plan(mut self, device: &Device) -> Result<SharedPlan, Error> {
        if self.program.tasks().any(|task| self.program.is_update(task)) {
            misuse!("a shared plan cannot update a parameter");
        }
        let Self { graph, scratch, memory, .. } = self;
        // A plan that could not run even alone is refused here, where its tensors have names.
        if device.0.memory_limit.is_some_and(|limit| memory.total() > limit) {
            self.reserve(device, memory)?;
        }
        let mut reservation = self.reserve(device, Memory { arena: 0, scratch: 0, ..memory })?;
        self.compute_constants(device)?;
        let Linked { steps, feeds, outputs, constants, parameters, .. } = self.link(None);
        reservation.give_back(memory.compiling);
        let (device, _constants) = (device.clone(), constants);
        Ok(SharedPlan {
            device,
            graph,
            steps,
            feeds,
            outputs,
            _constants,
            parameters,
            scratch,
            memory,
            _reservation: reservation,
        })
    }

    fn compute_constants(&mut self, device: &Device) -> Result<(), Error> {
        // Maps take no scratch, but must be computed in the same modes as in a run.
        ScratchSpace::new(Scratch::default(), self.threads)?
            .lend(device.executor(), |executor| self.program.compute_constants(executor))
    }
}
