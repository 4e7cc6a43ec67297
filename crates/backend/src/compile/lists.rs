//! The bytes of a plan's own records, and of those that compiling holds meanwhile. In a graph of many
//! small ops they outweigh the tensors.

use unsnag::{Layout, PackedFilter, Tensor};

use super::program::{Operand, Program, Source, Storage, Task};
use crate::op::{Kernel, Op, Product};
use crate::plan::Feed;
use crate::slot::Slot;
use crate::wave::Scheduled;
use crate::{Constant, Parameter};

/// What an allocator keeps beside each block, and the counts of an `Arc`.
const BLOCK: usize = 32;
/// A tensor's elements start at a cache line.
const TENSOR: usize = size_of::<Tensor<f32>>() + 64 + 2 * BLOCK;
/// For a plan of any size: its handles, and what a run holds on the heap.
const FIXED: usize = 4096;
/// Of the schedule, the placement and the tables of constants, for each tensor.
const DRAFT_WORDS: usize = 16;

/// A layout has room for four axes, and keeps more on the heap.
fn axes(layout: &Layout) -> usize {
    match layout.rank() {
        ..=4 => 0,
        rank => 2 * rank.next_power_of_two() * size_of::<usize>() + BLOCK,
    }
}

/// A map's slower axes, a window, labels or a pooling.
fn settings(kernel: &Kernel, rank: usize) -> usize {
    match kernel {
        Kernel::Product(Product::Matmul, _) => 0,
        Kernel::Product(..)
        | Kernel::MaxPool(_)
        | Kernel::MaxPoolGradient(_)
        | Kernel::Attention(_) => TENSOR + 4 * (rank * size_of::<usize>() + BLOCK),
        Kernel::Map(..) | Kernel::Typed(_) if rank > 2 => {
            4 * (rank - 2) * size_of::<usize>() + BLOCK
        }
        _ => 0,
    }
}

fn operands(task: &Task) -> impl Iterator<Item = &Layout> {
    task.operands().map(|operand| &operand.layout)
}

pub fn least_draft_bytes(op: &Op) -> usize {
    let storage = size_of::<Storage>() + DRAFT_WORDS * size_of::<usize>();
    match op {
        Op::Alias(_) => 0,
        Op::Input | Op::Parameter(_) | Op::Constant(_) => storage,
        Op::Kernel(_) | Op::Update(_) => storage + size_of::<Option<Task>>(),
    }
}

impl Program {
    pub fn list_bytes(&self) -> usize {
        let of_task = |task: &Task| {
            let rank = operands(task).map(Layout::rank).max().unwrap_or(0);
            let exposed = matches!(task.kernel, Kernel::Expose);
            size_of::<Scheduled>()
                + size_of::<usize>()
                + (task.inputs.len() + 2 * usize::from(exposed)) * size_of::<Slot>()
                + BLOCK
                + operands(task).map(axes).sum::<usize>()
                + settings(&task.kernel, rank)
                + usize::from(self.weights_to_pack(task).is_some())
                    * (2 * TENSOR
                        + Constant::RECORD_BYTES[1]
                        + BLOCK
                        + size_of::<PackedFilter<f32>>())
        };
        let of_storage = |storage: &Storage| {
            let name = storage.name.as_ref().map_or(0, |name| name.len() + BLOCK);
            // Tables and growing vectors may be half empty.
            name + match storage.source {
                Source::Input(_) => 3 * size_of::<Feed>() + name + axes(&storage.layout),
                Source::Parameter(_) => {
                    Parameter::RECORD_BYTES + TENSOR + 2 * name + axes(&storage.layout)
                }
                Source::Constant(_) | Source::Folded => {
                    TENSOR + Constant::RECORD_BYTES[0] + 3 * BLOCK + 2 * size_of::<usize>()
                }
                Source::Result(_) | Source::Unused => 0,
            }
        };
        let of_output = |output: &Operand| 2 * (size_of::<Slot>() + axes(&output.layout));
        FIXED
            + self.tasks().map(of_task).sum::<usize>()
            + self.storages.iter().map(of_storage).sum::<usize>()
            + self.outputs.iter().map(of_output).sum::<usize>()
    }

    /// The bytes of the program itself, and of the tables that compiling derives from it.
    pub fn draft_bytes(&self) -> usize {
        let of_task = |task: &Task| {
            // The table of packed weights has an operand for each.
            let in_table = 3 * usize::from(self.weights_to_pack(task).is_some());
            (task.inputs.capacity() + in_table) * size_of::<Operand>() + BLOCK
        };
        self.storages.capacity() * (size_of::<Storage>() + DRAFT_WORDS * size_of::<usize>())
            + self.tasks.capacity() * size_of::<Option<Task>>()
            + self.tasks().map(of_task).sum::<usize>()
            + self.storages.iter().map(|storage| axes(&storage.layout)).sum::<usize>()
    }
}
