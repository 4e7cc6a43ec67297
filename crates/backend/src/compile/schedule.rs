//! When each task runs, and so when each tensor needs memory.

use super::arena::Lifetime;
use super::program::{Operand, Program, Source, Task};
use crate::op::Kernel;

pub struct Schedule {
    /// Of each task, from 1, or 0 if it is not run in a step. Inputs are written in wave 0.
    pub waves: Vec<usize>,
    /// For each tensor, the one whose memory it has: itself, unless it is written in place.
    pub owners: Vec<usize>,
    /// Of each owner in the arena.
    pub lifetimes: Vec<Lifetime>,
}

impl Schedule {
    pub fn new(program: &Program) -> Self {
        let Program { storages, outputs, .. } = program;
        let steps = program.numbered_tasks().filter(|(_, task)| !program.is_constant(&task.output));
        let waves = waves(program, steps, program.is_sequential);
        let steps = || program.numbered_tasks().filter(|&(index, _)| waves[index] > 0);
        // The last wave that reads each tensor, and how often it does.
        let mut last_reads = vec![(0, 0); storages.len()];
        for (index, task) in steps() {
            for input in &task.inputs {
                let (wave, reads) = &mut last_reads[input.storage];
                if waves[index] > *wave {
                    (*wave, *reads) = (waves[index], 0);
                }
                *reads += usize::from(waves[index] == *wave);
            }
        }
        outputs.iter().for_each(|output| last_reads[output.storage].0 = usize::MAX);

        let life = |storage: usize, first: usize| Lifetime {
            len: program.arena_bytes(storage).div_ceil(size_of::<f32>()),
            first,
            last: last_reads[storage].0.max(first),
        };
        let input_life = |storage: usize| match storages[storage].source {
            Source::Input(_) => life(storage, 0),
            _ => Lifetime::default(),
        };
        let mut lifetimes: Vec<_> = (0..storages.len()).map(input_life).collect();
        let mut owners: Vec<_> = (0..storages.len()).collect();
        for (index, task) in steps().filter(|(_, task)| !program.is_update(task)) {
            let own = life(task.output.storage, waves[index]);
            let can_be_overwritten = |input: &&Operand| {
                let reads = || task.inputs.iter().filter(|other| other == input).count();
                [input, &task.output].iter().all(|it| storages[it.storage].base.is_none())
                    && last_reads[input.storage] == (own.first, reads())
                    && lifetimes[owners[input.storage]].len == own.len
            };
            match task.overwritable().find(can_be_overwritten) {
                Some(input) => {
                    owners[task.output.storage] = owners[input.storage];
                    lifetimes[owners[input.storage]].last = own.last;
                }
                None => lifetimes[task.output.storage] = own,
            }
        }
        Self { waves, owners, lifetimes }
    }
}

/// A step runs in the first wave after all that it reads, and in sequence also after the one before it. An update
/// waits for every reader of its parameters, for every gradient that the host will see, and for all that could fail.
pub fn waves<'a>(
    program: &Program,
    steps: impl Iterator<Item = (usize, &'a Task)>,
    in_sequence: bool,
) -> Vec<usize> {
    let mut waves = vec![0; program.tasks.len()];
    // For a result, the wave that writes it; for a parameter that is updated, the last that reads it.
    let mut busy_until = vec![0; program.storages.len()];
    let (updates, others): (Vec<_>, Vec<_>) = steps.partition(|(_, task)| program.is_update(task));
    let is_updated = |storage: &usize| program.storages[*storage].is_updated;
    let mut last_awaited = 0;
    for (count, (index, task)) in (1..).zip(others) {
        let inputs = task.inputs.iter().map(|input| input.storage);
        let results = inputs.clone().filter(|storage| !is_updated(storage));
        waves[index] = match in_sequence {
            // The waves between are for updates.
            true => 2 * count,
            false => 1 + results.map(|storage| busy_until[storage]).max().unwrap_or(0),
        };
        for storage in inputs.filter(is_updated).chain([task.output.storage]) {
            busy_until[storage] = busy_until[storage].max(waves[index]);
        }
        if matches!(task.kernel, Kernel::Expose) || task.kernel.can_fail() && !task.is_repeat {
            last_awaited = last_awaited.max(waves[index]);
        }
    }
    for (index, task) in updates {
        waves[index] =
            1 + task.operands().map(|it| busy_until[it.storage]).fold(last_awaited, usize::max);
    }
    waves
}
