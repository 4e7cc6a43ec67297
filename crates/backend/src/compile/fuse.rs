//! Makes one kernel of an op and the op before it, if nothing else needs what is between.

use unsnag::Activation::{Identity, Relu};
use unsnag::Layout;

use super::program::{Home, Operand, Program, Task};
use crate::op::{Epilogue, Kernel, Map, Pass, Product};
use crate::{Error, order};

impl Program {
    /// `is_sole_user` says whether nothing else reads each of the task's first two inputs.
    pub fn fuse(&mut self, task: Task, is_sole_user: [bool; 2]) -> Result<Task, Error> {
        for position in (0..2).filter(|&position| is_sole_user[position]) {
            let between = task.inputs[position].storage;
            let Home::Result(index) = self.storages[between].home else { continue };
            let earlier = self.tasks[index].take().expect("it has a user still");
            let Some((kernel, inputs)) = self.fused(&earlier, &task, position)? else {
                self.tasks[index] = Some(earlier);
                continue;
            };
            self.storages[between].home = Home::Nowhere;
            let name = self.storages[between].name.take();
            let own = &mut self.storages[task.output.storage].name;
            *own = own.take().or(name);
            return Ok(Task { kernel, inputs, ..task });
        }
        self.with_ordered_filter(task)
    }

    /// The kernel and the inputs that do both, where `earlier` makes an input of `task`.
    fn fused(
        &mut self,
        earlier: &Task,
        task: &Task,
        position: usize,
    ) -> Result<Option<(Kernel, Vec<Operand>)>, Error> {
        let (mut inputs, other) = (earlier.inputs.clone(), task.inputs.get(1 - position));
        let kernel = match (earlier.kernel.clone(), &task.kernel, other) {
            // An update must not read a parameter that changes in the same step.
            (
                Kernel::Product(product, Epilogue::NONE),
                &Kernel::Map(Map::Accumulate(alpha), _),
                _,
            ) if inputs.iter().all(|input| !self.storages[input.storage].is_updated) => {
                Kernel::Product(product, Epilogue { alpha, beta: 1.0, ..Epilogue::NONE })
            }
            (Kernel::Product(Product::Conv(Pass::FilterGradient, _), _), ..) => return Ok(None),
            (Kernel::Product(product, Epilogue::NONE), Kernel::Map(Map::Add, _), Some(bias)) => {
                inputs.push(bias.clone());
                Kernel::Product(product, Epilogue { has_bias: true, ..Epilogue::NONE })
            }
            (Kernel::Product(product, epilogue), Kernel::Map(Map::Relu, _), _) => {
                Kernel::Product(product, Epilogue { activation: Relu, ..epilogue })
            }
            (
                conv @ Kernel::Product(Product::Conv(Pass::Forward, _), Epilogue::NONE),
                Kernel::Map(Map::Multiply, _),
                Some(factor),
            ) => {
                let Some(factor) = over_filter(factor, &inputs[1].layout) else { return Ok(None) };
                let order = filter_order(Pass::Forward, factor.layout.rank());
                inputs[1] = self.map(Map::Multiply, vec![inputs[1].clone(), factor], &order)?;
                conv
            }
            (Kernel::Map(Map::Multiply, Identity), Kernel::Map(Map::Add, _), Some(addend)) => {
                inputs.push(addend.clone());
                Kernel::map(Map::MultiplyAdd)
            }
            (Kernel::Map(map @ (Map::Add | Map::MultiplyAdd), _), Kernel::Map(Map::Relu, _), _) => {
                Kernel::Map(map, Relu)
            }
            (
                Kernel::Map(Map::Multiply, Identity),
                Kernel::Product(Product::Contract(labels), _),
                Some(one),
            ) if position == 0 && self.is_one(one) => Kernel::product(Product::Contract(
                [0, 0, 2].map(|term| labels[term].clone()).into(),
            )),
            _ => return Ok(None),
        };
        Ok(Some((kernel, inputs)))
    }

    fn is_one(&self, operand: &Operand) -> bool {
        operand.layout.rank() == 0
            && matches!(&self.storages[operand.storage].home, Home::Constant(tensor) if tensor.as_slice() == [1.0])
    }

    /// A convolution reads its filter many times, so one that will not be packed is first put in order.
    fn with_ordered_filter(&mut self, mut task: Task) -> Result<Task, Error> {
        if let Kernel::Product(Product::Conv(pass @ (Pass::Forward | Pass::Transposed), _), _) =
            task.kernel
        {
            let (filter, order) =
                (&task.inputs[1], filter_order(pass, task.inputs[1].layout.rank()));
            let is_packed = pass == Pass::Forward && self.is_constant(filter);
            if !is_packed
                && !order::is_broadcast(&filter.layout)
                && !filter.layout.permute(&order)?.is_row_major()
            {
                let key = (filter.clone(), order);
                if !self.ordered.contains_key(&key) {
                    let copy = self.map(Map::Copy, vec![key.0.clone()], &key.1)?;
                    self.ordered.insert(key.clone(), copy);
                }
                task.inputs[1] = self.ordered[&key].clone();
            }
        }
        Ok(task)
    }
}

/// Space, the channels that are summed over, and those that are written.
fn filter_order(pass: Pass, rank: usize) -> Vec<usize> {
    (2..rank).chain(if pass == Pass::Forward { [1, 0] } else { [0, 1] }).collect()
}

/// A factor for each channel of an output, as the same for each element of its filter.
fn over_filter(factor: &Operand, filter: &Layout) -> Option<Operand> {
    let mut axes = factor.layout.shape().iter().zip(factor.layout.strides()).enumerate();
    let mut strides = vec![0; filter.rank()];
    strides[0] = factor.layout.strides()[1];
    let layout = Layout::strided(filter.shape(), &strides).ok()?;
    let is_per_channel =
        axes.all(|(axis, (&len, &stride))| axis == 1 || len == 1 || len > 1 && stride == 0);
    is_per_channel.then_some(Operand { layout, ..*factor })
}
