//! What is computed once, when a plan is compiled: maps of constants, and packed weights.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use unsnag::{Executor, PackedFilter, PackedMatrix, Tensor};

use super::program::{Operand, Program, Source, Task};
use crate::op::{Kernel, Pass, Product};
use crate::step::{Slot, Step};
use crate::{Constant, Error, order};

/// A smaller matrix is read as fast where it lies.
const MIN_PACKED: usize = 4096;

/// Weights to pack, and their groups if they are a filter.
type Weights = (Operand, Option<usize>);

impl Program {
    pub(super) fn weights_to_pack(&self, task: &Task) -> Option<Weights> {
        let weights = task.inputs.get(1).filter(|it| self.is_constant(it))?;
        let is_large_matrix = weights.layout.rank() == 2 && weights.layout.len() >= MIN_PACKED;
        let groups = match &task.kernel {
            Kernel::Product(Product::Conv(Pass::Forward, window), _) => Some(window.groups),
            Kernel::Product(Product::Matmul, _) if is_large_matrix => None,
            _ => return None,
        };
        (!order::is_broadcast(&weights.layout)).then(|| (weights.clone(), groups))
    }

    fn packed_bytes(&self, (weights, groups): &Weights) -> Result<usize, unsnag::Error> {
        let (shape, bytes) = (weights.layout.shape(), self.dtype(weights.storage).bytes());
        let (all, fixed) = match *groups {
            // An empty filter has only the part that does not shrink with its elements.
            Some(groups) => {
                let empty = [&shape[..1], &[0], &shape[2..]].concat();
                (
                    PackedFilter::<f32>::bytes_for(shape, groups)?,
                    PackedFilter::<f32>::bytes_for(&empty, groups)?,
                )
            }
            // Narrow terms may be packed in pairs.
            None => (
                PackedMatrix::<f32>::bytes_for(&[
                    shape[0].next_multiple_of(size_of::<f32>() / bytes),
                    shape[1],
                ])?,
                0,
            ),
        };
        Ok(fixed + (all - fixed) / size_of::<f32>() * bytes)
    }

    /// Of the weights that the user has packed, each counted once.
    fn prepacked_bytes(&self) -> usize {
        let of_task = |task: &Task| match &task.kernel {
            Kernel::Product(Product::PackedMatmul(it), _) => {
                vec![(Arc::as_ptr(it).addr(), it.bytes())]
            }
            Kernel::IntegerMatmul(it) => {
                vec![
                    (Arc::as_ptr(&it.0).addr(), it.0.bytes()),
                    (Arc::as_ptr(it).addr(), size_of_val(&it.1[..])),
                ]
            }
            _ => Vec::new(),
        };
        HashMap::<_, _>::from_iter(self.tasks().flat_map(of_task)).values().sum()
    }

    /// For each constant, whether a step or an output reads it as it is; and what will be packed.
    fn constants_in_use(&self) -> (Vec<bool>, HashSet<Weights>) {
        let (mut is_read, mut packed) = (vec![false; self.storages.len()], HashSet::new());
        for task in self.tasks().filter(|task| !self.is_constant(&task.output)) {
            let weights = self.weights_to_pack(task);
            for (position, input) in task.inputs.iter().enumerate() {
                is_read[input.storage] |=
                    self.is_constant(input) && (position != 1 || weights.is_none());
            }
            packed.extend(weights);
        }
        self.outputs.iter().for_each(|output| is_read[output.storage] |= self.is_constant(output));
        (is_read, packed)
    }

    /// For each storage, how often it is an input of a task.
    fn users(&self) -> Vec<usize> {
        let mut users = vec![0; self.storages.len()];
        self.tasks().flat_map(|task| &task.inputs).for_each(|input| users[input.storage] += 1);
        users
    }

    /// The bytes of constants that the plan keeps, and the peak during `compute_constants`.
    pub fn constant_bytes(&self) -> Result<(usize, usize), Error> {
        let ((is_read, mut unpacked), mut users) = (self.constants_in_use(), self.users());
        let bytes =
            |id: usize| self.storages[id].layout.len().saturating_mul(self.dtype(id).bytes());
        let is_folded = |storage: usize| matches!(self.storages[storage].source, Source::Folded);
        let given = (0..is_read.len()).filter(|&storage| is_read[storage] && !is_folded(storage));
        let mut held = given.map(bytes).fold(self.prepacked_bytes(), usize::saturating_add);
        let mut most = held;
        for task in self.tasks() {
            let (made, spent) = match self.weights_to_pack(task) {
                _ if self.is_constant(&task.output) => {
                    (bytes(task.output.storage), &task.inputs[..])
                }
                Some(weights) if unpacked.remove(&weights) => {
                    (self.packed_bytes(&weights)?, &task.inputs[1..2])
                }
                Some(_) => (0, &task.inputs[1..2]),
                None => continue,
            };
            held = held.saturating_add(made);
            most = most.max(held);
            for &Operand { storage, .. } in spent {
                users[storage] -= 1;
                if users[storage] == 0 && !is_read[storage] && is_folded(storage) {
                    held = held.saturating_sub(bytes(storage));
                }
            }
        }
        Ok((held, most))
    }

    /// Folds and packs, and lets each constant go as soon as nothing needs it.
    pub fn compute_constants(&mut self, executor: &dyn Executor) -> Result<(), Error> {
        let (is_read, _) = self.constants_in_use();
        let mut users = self.users();
        for index in 0..self.tasks.len() {
            let Some(mut task) = self.tasks[index].take() else { continue };
            let spent = if self.is_constant(&task.output) {
                let mut tensor = Tensor::zeros(&[task.output.layout.len()])?;
                let output = Slot { layout: task.output.layout, ..Slot::of(&mut tensor) };
                let inputs = task
                    .inputs
                    .iter()
                    .map(|it| self.constant(it).slot(it.offset, it.layout.clone()))
                    .collect();
                // SAFETY: the inputs are constants that `storages` keeps alive, and the output is new.
                unsafe { Step::new(task.kernel, inputs, output).run(executor) }?;
                self.storages[task.output.storage].source = Source::Constant(tensor.into());
                task.inputs
            } else {
                let weights = self.weights_to_pack(&task);
                if let (Some(weights), Kernel::Product(product, _)) = (&weights, &mut task.kernel) {
                    let (constant, Operand { offset, layout, .. }) =
                        (self.constant(&weights.0), &weights.0);
                    *product = match product {
                        Product::Conv(_, window) => Product::PackedConv(
                            constant.filter(*offset, layout, window.groups)?,
                            window.clone(),
                        ),
                        _ => Product::PackedMatmul(constant.matrix(*offset, layout)?),
                    };
                    task.inputs.remove(1);
                }
                self.tasks[index] = Some(task);
                weights.map(|weights| weights.0).into_iter().collect()
            };
            for Operand { storage, .. } in spent {
                users[storage] -= 1;
                if users[storage] == 0 && !is_read[storage] {
                    self.storages[storage].source = Source::Unused;
                }
            }
        }
        Ok(())
    }

    fn constant(&self, operand: &Operand) -> &Constant {
        let Source::Constant(constant) = &self.storages[operand.storage].source else {
            unreachable!("it was folded before its users")
        };
        constant
    }
}
