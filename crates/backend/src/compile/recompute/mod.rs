//! Trading time for memory: the same tasks one at a time, where some results are dropped and computed again.
//!
//! A repeat has the kernel and the layouts of its original, so no bit changes.

mod rehearsal;

use rehearsal::Rehearsal;

use super::program::{Operand, Program, Source, Task};
use super::schedule;
use crate::op::{Kernel, Pass, Product};

/// The repeats may cost so many times what the tasks themselves do.
const MAX_REPEATED: usize = 2;
/// Of tensors that choosing may look at, for all budgets together. It takes about a second.
const MAX_LOOKS: usize = 1 << 27;

pub struct Recomputation<'a> {
    program: &'a Program,
    /// The tasks of a run, in the order that they will be taken.
    order: Vec<usize>,
    looks: usize,
}

impl<'a> Recomputation<'a> {
    pub fn new(program: &'a Program) -> Self {
        // Updates wait for all that can fail, so that comes first, with what it needs.
        let mut is_urgent = vec![false; program.storages.len()];
        for task in program.tasks.iter().rev().flatten() {
            if task.kernel.can_fail() || is_urgent[task.output.storage] && !program.is_update(task)
            {
                task.operands().for_each(|operand| is_urgent[operand.storage] = true);
            }
        }
        let steps = program.numbered_tasks().filter(|(_, task)| !program.is_constant(&task.output));
        let mut steps = Vec::from_iter(steps);
        let places = places(program);
        steps.sort_by_key(|(_, task)| {
            (!is_urgent[task.output.storage], places[task.output.storage])
        });
        let waves = schedule::waves(program, steps.iter().copied(), true);
        steps.sort_by_key(|&(index, _)| waves[index]);
        Self { program, order: steps.into_iter().map(|step| step.0).collect(), looks: MAX_LOOKS }
    }

    /// No arena can be smaller than the largest result.
    pub fn least_bytes(&self) -> usize {
        let tasks = self.program.tasks().filter(|task| !self.program.is_constant(&task.output));
        tasks.map(|task| self.program.arena_bytes(task.output.storage)).max().unwrap_or(0)
    }

    /// A program that holds at most `budget` bytes at once wherever it can, and the most that it does hold. There
    /// is none if it would repeat too much, or take too long to find.
    pub fn within(&mut self, budget: usize) -> Option<(Program, usize)> {
        Rehearsal::new(self.program, &self.order, budget, &mut self.looks).run()
    }
}

/// For each result, the index of the task that it should follow. That is its own, unless making it at once, as soon as
/// its inputs are there, takes no more memory. So a gradient goes on to its update, which the graph has much later.
fn places(program: &Program) -> Vec<usize> {
    // A result counts for nothing if an input is so many times as large, or if it has so few bytes.
    const NEGLIGIBLE: usize = 64;
    const FEW_BYTES: usize = 64;
    let (readers, mut places) = (program.users(), vec![0; program.storages.len()]);
    for (index, task) in program.numbered_tasks().filter(|(_, task)| !program.is_update(task)) {
        let freed = |input: &Operand| {
            let is_result = matches!(program.storages[input.storage].source, Source::Result(_));
            let bytes = program.arena_bytes(input.storage) * usize::from(is_result);
            if readers[input.storage] == 1 { bytes } else { bytes / NEGLIGIBLE }
        };
        let made = program.storages[task.output.storage].bytes();
        let is_free = made <= FEW_BYTES || task.inputs.iter().any(|input| freed(input) >= made);
        let earliest = task.inputs.iter().map(|input| places[input.storage]).max();
        places[task.output.storage] = earliest.filter(|_| is_free).unwrap_or(index);
    }
    places
}

impl Program {
    /// The rough time of the repeats, in hundredths of that of the other tasks.
    pub fn repeated_percent(&self) -> usize {
        if !self.is_sequential {
            return 0;
        }
        let total = |is_repeat: bool| -> f64 {
            self.tasks().filter(|task| task.is_repeat == is_repeat).map(time).sum()
        };
        (100.0 * total(true) / total(false).max(1.0)).ceil() as usize
    }
}

/// Roughly, where moving one element takes 1.
fn time(task: &Task) -> f64 {
    const TERMS_PER_MOVE: f64 = 20.0;
    const START: f64 = 1000.0;
    let len = |position: usize| task.inputs[position].layout.len() as f64;
    let (first, output) = (task.inputs[0].layout.shape(), task.output.layout.len() as f64);
    let extent = |shape: &[usize], axis: usize| shape.get(axis).map_or(1, |&len| len.max(1)) as f64;
    let terms = match &task.kernel {
        Kernel::Product(Product::Conv(pass, _), _) => {
            let second = task.inputs[1].layout.shape();
            match pass {
                Pass::Forward => output * len(1) / extent(second, 0),
                Pass::Transposed => len(0) * len(1) / extent(second, 0),
                Pass::FilterGradient => output * len(1) / extent(second, 1),
            }
        }
        Kernel::Product(Product::Contract(_), _) => (len(0) * len(1) * output).sqrt(),
        Kernel::Product(Product::PackedConv(..), _) => output * extent(first, 1),
        Kernel::Product(..) => output * extent(first, first.len().saturating_sub(1)),
        Kernel::Attention(_) => {
            let keys = task.inputs[1].layout.shape();
            (len(0) + output) * extent(keys, keys.len() - 2)
        }
        _ => 0.0,
    };
    let moved = task.inputs.iter().filter(|it| !crate::order::is_broadcast(&it.layout));
    START + output + moved.map(|it| it.layout.len() as f64).sum::<f64>() + terms / TERMS_PER_MOVE
}
