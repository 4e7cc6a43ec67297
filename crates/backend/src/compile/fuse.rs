//! Makes one kernel of an op and the op before it, if nothing else needs what is between.

use unsnag::Activation::Identity;
use unsnag::Layout;

use super::program::{Home, Operand, Program, Task};
use crate::op::{Epilogue, Kernel, Map, Pass, Product};
use crate::{Error, order};

impl Program {
    pub fn fuse(&mut self, task: Task) -> Result<Task, Error> {
        for position in (0..2).filter(|&position| task.is_sole_user[position]) {
            let between = task.inputs[position].storage;
            let Home::Result(index) = self.storages[between].home else { continue };
            let earlier = self.tasks[index].as_ref().expect("it has a user still");
            let Some((kernel, inputs)) = self.fused(earlier, &task, position) else { continue };
            let is_sole_user = earlier.is_sole_user;
            (self.tasks[index], self.storages[between].home) = (None, Home::Nowhere);
            let name = self.storages[between].name.take();
            let own = &mut self.storages[task.output.storage].name;
            *own = own.take().or(name);
            let task = Task { kernel, inputs, is_sole_user, ..task };
            // A multiplication and an addition together may in turn go into a product.
            let is_affine = matches!(task.kernel, Kernel::Map(Map::MultiplyAdd, Identity));
            return if is_affine { self.fuse(task) } else { Ok(task) };
        }
        self.with_ordered_filter(task)
    }

    /// The kernel and the inputs that do both, where `earlier` makes an input of `task`.
    fn fused(
        &self,
        earlier: &Task,
        task: &Task,
        position: usize,
    ) -> Option<(Kernel, Vec<Operand>)> {
        let (mut inputs, other) = (earlier.inputs.clone(), task.inputs.get(1 - position));
        let kernel = match (earlier.kernel.clone(), &task.kernel, other) {
            // An update must not read a parameter that changes in the same step.
            (
                Kernel::Product(product, Epilogue::NONE),
                &Kernel::Map(Map::Accumulate(alpha), Identity),
                _,
            ) if inputs.iter().all(|input| !self.storages[input.storage].is_updated) => {
                Kernel::Product(product, Epilogue { alpha, beta: 1.0, ..Epilogue::NONE })
            }
            (Kernel::Product(Product::Conv(Pass::FilterGradient, _), _), ..) => return None,
            (
                Kernel::Product(product, Epilogue::NONE),
                Kernel::Map(Map::Add, Identity),
                Some(bias),
            ) => {
                inputs.push(bias.clone());
                Kernel::Product(product, Epilogue { has_bias: true, ..Epilogue::NONE })
            }
            (
                Kernel::Product(product, epilogue @ Epilogue { activation: Identity, .. }),
                &Kernel::Map(Map::Activate(activation), Identity),
                _,
            ) => Kernel::Product(product, Epilogue { activation, ..epilogue }),
            // The product is scaled and not its weights, which could overflow where it does not.
            (
                Kernel::Product(product, Epilogue::NONE),
                Kernel::Map(Map::MultiplyAdd, Identity),
                Some(factors),
            ) if is_alike(&factors.layout, &task.inputs[2].layout) => {
                inputs.extend([task.inputs[2].clone(), factors.clone()]);
                Kernel::Product(
                    product,
                    Epilogue { has_bias: true, has_factors: true, ..Epilogue::NONE },
                )
            }
            (
                Kernel::Map(Map::Multiply, Identity),
                Kernel::Map(Map::Add, Identity),
                Some(addend),
            ) => {
                inputs.push(addend.clone());
                Kernel::map(Map::MultiplyAdd)
            }
            (
                Kernel::Map(map @ (Map::Add | Map::MultiplyAdd), Identity),
                &Kernel::Map(Map::Activate(activation), Identity),
                _,
            ) => Kernel::Map(map, activation),
            (
                Kernel::Map(Map::Multiply, Identity),
                Kernel::Product(Product::Contract(labels), _),
                Some(one),
            ) if position == 0 && self.is_one(one) => Kernel::product(Product::Contract(
                [0, 0, 2].map(|term| labels[term].clone()).into(),
            )),
            _ => return None,
        };
        Some((kernel, inputs))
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

/// Whether two layouts of one shape have the same strides, where those matter.
fn is_alike(one: &Layout, other: &Layout) -> bool {
    let strides = one.strides().iter().zip(other.strides());
    one.shape().iter().zip(strides).all(|(&len, (one, other))| len < 2 || one == other)
}
