//! What is computed once, when a plan is compiled: maps of constants, and packed weights.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use unsnag::{Conv, Executor, PackedFilter, PackedMatrix};

use super::program::{Operand, Program, Source, Task};
use crate::constant::Packing;
use crate::kernels::WinogradFilter;
use crate::memory::Shared;
use crate::op::{Epilogue, Kernel, Pass, Product};
use crate::step::Step;
use crate::{Constant, Dtype, Error, Window, order};

/// A smaller matrix is read as fast where it lies.
const MIN_PACKED: usize = 4096;

type Weights = (Operand, Packing);

impl Program {
    pub(super) fn weights_to_pack(&self, task: &Task) -> Option<Weights> {
        let weights = task.inputs.get(1).filter(|it| self.is_constant(it))?;
        let is_large_matrix = weights.layout.rank() == 2 && weights.layout.len() >= MIN_PACKED;
        let packing = match &task.kernel {
            Kernel::Product(Product::Conv(Pass::Forward, window), epilogue) => {
                match self.suits_winograd(task, window, epilogue) {
                    true => Packing::Winograd,
                    false => Packing::Filter { groups: window.groups },
                }
            }
            Kernel::Product(Product::Matmul, _) if is_large_matrix => Packing::Matrix,
            _ => return None,
        };
        (!order::is_broadcast(&weights.layout)).then(|| (weights.clone(), packing))
    }

    /// This depends on the layer, and never on the batch, the threads or the CPU.
    fn suits_winograd(&self, task: &Task, window: &Window, epilogue: &Epilogue) -> bool {
        let [input, filter] = [0, 1].map(|position| &task.inputs[position]);
        window.is_dense()
            && self.storages[filter.storage].dtype == Dtype::F32
            && WinogradFilter::suits(
                &input.layout,
                filter.layout.shape(),
                task.output.layout.shape(),
            )
            && [epilogue.alpha, epilogue.beta] == [1.0, 0.0]
            && task.inputs[2..].iter().chain([&task.output]).all(|it| it.layout.strides()[1] == 1)
    }

    fn packed_bytes(&self, (weights, packing): &Weights) -> Result<usize, unsnag::Error> {
        let (shape, bytes) = (weights.layout.shape(), self.storages[weights.storage].dtype.bytes());
        let (all, fixed) = match *packing {
            Packing::Winograd => (WinogradFilter::bytes_for(shape), 0),
            // An empty filter has only the part that does not shrink with its elements.
            Packing::Filter { groups } => {
                let empty = [&shape[..1], &[0], &shape[2..]].concat();
                (
                    PackedFilter::<f32>::bytes_for(shape, groups)?,
                    PackedFilter::<f32>::bytes_for(&empty, groups)?,
                )
            }
            // Narrow terms may be packed in pairs.
            Packing::Matrix => (
                PackedMatrix::<f32>::bytes_for(&[
                    shape[0].next_multiple_of(size_of::<f32>() / bytes),
                    shape[1],
                ])?,
                0,
            ),
        };
        Ok(fixed + (all - fixed) / size_of::<f32>() * bytes)
    }

    /// The address and the bytes of the weights that the user has packed.
    fn prepacked(&self) -> HashMap<usize, usize> {
        fn of<T>(weights: &Arc<T>, bytes: usize) -> Option<(usize, usize)> {
            Some((Arc::as_ptr(weights).addr(), bytes))
        }
        let of_task = |task: &Task| match &task.kernel {
            Kernel::Product(Product::PackedMatmul(it), _) => [of(it, it.bytes()), None],
            Kernel::Product(Product::PackedConv(it, _), _) => [of(it, it.bytes()), None],
            Kernel::Product(Product::Integers { weights, .. }, _) => {
                [of(weights, weights.bytes()), None]
            }
            Kernel::IntegerMatmul(it) => [of(&it.0, it.0.bytes()), of(it, size_of_val(&it.1[..]))],
            _ => [None; 2],
        };
        self.tasks().flat_map(of_task).flatten().collect()
    }

    /// What other plans may keep too, of the constants that this one keeps.
    pub fn shared_constants(&self) -> Result<Vec<(Shared, usize)>, Error> {
        let given = |storage: usize| match &self.storages[storage].source {
            Source::Constant(constant) => Some(constant),
            _ => None,
        };
        let (is_read, packed) = self.constants_in_use();
        let mut all: HashMap<_, _> =
            self.prepacked().into_iter().map(|(at, bytes)| (Shared::Packed(at), bytes)).collect();
        let read = (0..is_read.len()).filter(|&storage| is_read[storage]).filter_map(given);
        all.extend(read.map(|constant| (Shared::Constant(constant.id(), None), constant.bytes())));
        for weights @ (operand, packing) in &packed {
            let Some(constant) = given(operand.storage) else { continue };
            let form = (operand.offset, operand.layout.clone(), *packing);
            all.insert(Shared::Constant(constant.id(), Some(form)), self.packed_bytes(weights)?);
        }
        Ok(all.into_iter().collect())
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
    pub(super) fn users(&self) -> Vec<usize> {
        let mut users = vec![0; self.storages.len()];
        self.tasks().flat_map(|task| &task.inputs).for_each(|input| users[input.storage] += 1);
        users
    }

    /// The bytes of constants that the plan keeps, and the peak during `compute_constants`.
    pub fn constant_bytes(&self) -> Result<(usize, usize), Error> {
        let ((is_read, mut unpacked), mut users) = (self.constants_in_use(), self.users());
        let bytes = |storage: usize| self.storages[storage].bytes();
        let is_folded = |storage: usize| matches!(self.storages[storage].source, Source::Folded);
        let given = (0..is_read.len()).filter(|&storage| is_read[storage] && !is_folded(storage));
        let mut held =
            given.map(bytes).chain(self.prepacked().into_values()).fold(0, usize::saturating_add);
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
                let slot =
                    |it: &Operand| self.constant(it).array().slot(it.offset, it.layout.clone());
                let inputs = task.inputs.iter().map(slot).collect();
                let storage = &mut self.storages[task.output.storage];
                let result = (storage.dtype, task.output.layout);
                // SAFETY: the inputs are constants that `storages` keeps alive.
                let array = unsafe { Step::evaluate(task.kernel, inputs, result, executor) }?;
                storage.source = Source::Constant(array.into());
                task.inputs
            } else {
                let weights = self.weights_to_pack(&task);
                if let (Some(weights), Kernel::Product(product, _)) = (&weights, &mut task.kernel) {
                    *product = self.packed(product, &task.inputs[0], weights, executor)?;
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

    fn packed(
        &self,
        product: &Product,
        input: &Operand,
        (weights, packing): &Weights,
        executor: &dyn Executor,
    ) -> Result<Product, Error> {
        let (constant, key) =
            (self.constant(weights), &(weights.offset, weights.layout.clone(), *packing));
        Ok(match (product, packing) {
            (Product::Conv(_, window), Packing::Winograd) => {
                let zeros =
                    window.apply(Conv::new(&input.layout, &weights.layout)).resolved_padding()?;
                Product::Winograd(constant.winograd(key, executor)?, [zeros[0].0, zeros[1].0])
            }
            (Product::Conv(_, window), _) => {
                Product::PackedConv(constant.filter(key, window.groups)?, window.clone())
            }
            _ => Product::PackedMatmul(constant.matrix(key)?),
        })
    }

    fn constant(&self, operand: &Operand) -> &Constant {
        let Source::Constant(constant) = &self.storages[operand.storage].source else {
            unreachable!("it was folded before its users")
        };
        constant
    }
}
