//! Fuses an op into the op before it, if nothing else reads the intermediate result.

use unsnag::Activation::Identity;
use unsnag::Layout;

use super::program::{Operand, Program, Source, Task};
use crate::op::{Epilogue, Kernel, Map, Pass, Product};
use crate::{Error, order};

impl Program {
    pub fn fuse(&mut self, task: Task) -> Result<Task, Error> {
        for position in (0..2).filter(|&position| task.is_sole_user[position]) {
            let between = task.inputs[position].storage;
            let Source::Result(index) = self.storages[between].source else { continue };
            let earlier = self.tasks[index].as_ref().expect("`task` still reads its result");
            let mut inputs = earlier.inputs.clone();
            let Some(kernel) = self.fused(earlier, &task, position, &mut inputs) else { continue };
            let is_sole_user = earlier.is_sole_user;
            // A map of a product in another shape lies in memory as that product would.
            let is_direct = task.inputs[position].layout == earlier.output.layout;
            let layout =
                if is_direct { &task.output.layout } else { &earlier.output.layout }.clone();
            let output = Operand { layout, ..task.output };
            (self.tasks[index], self.storages[between].source) = (None, Source::Unused);
            let name = self.storages[between].name.take();
            let own = &mut self.storages[task.output.storage].name;
            *own = own.take().or(name);
            let task = Task { kernel, inputs, output, is_sole_user, ..task };
            // A multiplication and an addition together may in turn go into a product, as may an update without its copy.
            let goes_on =
                matches!(task.kernel, Kernel::Map(Map::MultiplyAdd | Map::Accumulate(_), Identity));
            return if goes_on { self.fuse(task) } else { Ok(task) };
        }
        self.with_ordered_filter(task)
    }

    /// The kernel that does both, where `earlier` makes the input of `task` at `position`. It adds
    /// the other inputs that it needs to `inputs`, which are those of `earlier`.
    fn fused(
        &self,
        earlier: &Task,
        task: &Task,
        position: usize,
        inputs: &mut Vec<Operand>,
    ) -> Option<Kernel> {
        let (between, made) = (&task.inputs[position].layout, &earlier.output.layout);
        let is_direct = between == made;
        let keeps_order = is_alike(between, &task.output.layout);
        // A residual lies as the output does, so the output's order must then stay.
        let has_residual = matches!(earlier.kernel, Kernel::Product(_, it) if it.has_residual);
        if !keeps_order && (!is_direct || has_residual) {
            return None;
        }
        // An input of `task`, with the shape of what `earlier` makes.
        let seen = |input: &Operand| match is_direct {
            true => Some(input.clone()),
            false if !(between.is_row_major() && made.is_row_major()) => None,
            false => Some(Operand { layout: input.layout.reshape(made.shape()).ok()?, ..*input }),
        };
        let other = task.inputs.get(1 - position).and_then(seen);
        let other = other.as_ref();
        match (&earlier.kernel, &task.kernel) {
            (&Kernel::Product(ref product, mut epilogue), &Kernel::Map(map, Identity)) => {
                let is_plain = epilogue == Epilogue::NONE;
                let is_updated = |input: &Operand| self.storages[input.storage].is_updated;
                let is_integers = matches!(product, Product::Integers { .. });
                match map {
                    Map::Accumulate(_) | Map::MultiplyAdd if !is_direct || is_integers => {
                        return None;
                    }
                    // An update must not read a parameter that changes in the same step.
                    Map::Accumulate(alpha) if is_plain && !inputs.iter().any(is_updated) => {
                        (epilogue.alpha, epilogue.beta) = (alpha, 1.0);
                    }
                    _ if matches!(product, Product::Conv(Pass::FilterGradient, _)) => return None,
                    Map::Activate(new) if epilogue.activation == Identity => {
                        epilogue.activation = new
                    }
                    Map::Add if is_plain => {
                        inputs.push(other?.clone());
                        epilogue.has_bias = true;
                    }
                    Map::Add
                        if epilogue.activation == Identity
                            && !epilogue.has_residual
                            && takes_residual(product) =>
                    {
                        inputs.push(
                            other
                                .filter(|other| keeps_order && is_alike(&other.layout, made))?
                                .clone(),
                        );
                        epilogue.has_residual = true;
                    }
                    // The product is scaled and not its weights, which could overflow where it does not.
                    Map::MultiplyAdd
                        if is_plain && is_alike(&other?.layout, &task.inputs[2].layout) =>
                    {
                        inputs.extend([task.inputs[2].clone(), other?.clone()]);
                        (epilogue.has_bias, epilogue.has_scale) = (true, true);
                    }
                    _ => return None,
                }
                Some(Kernel::Product(product.clone(), epilogue))
            }
            (&Kernel::Map(first, Identity), second) if is_direct => match (first, second) {
                (Map::Multiply, Kernel::Map(Map::Add, Identity)) => {
                    inputs.push(other?.clone());
                    Some(Kernel::map(Map::MultiplyAdd))
                }
                (Map::Copy, Kernel::Map(Map::Accumulate(_), _)) if position == 0 => {
                    inputs.push(other?.clone());
                    Some(second.clone())
                }
                (Map::Add | Map::MultiplyAdd, &Kernel::Map(Map::Activate(new), Identity)) => {
                    Some(Kernel::Map(first, new))
                }
                // A sum is a contraction with 1, so a sum of products is one of the two factors.
                (Map::Multiply, Kernel::Product(Product::Contract(labels), _)) => {
                    let both = Product::Contract([0, 0, 2].map(|term| labels[term].clone()).into());
                    (position == 0 && self.is_one(other?)).then(|| Kernel::product(both))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn is_one(&self, operand: &Operand) -> bool {
        let Source::Constant(tensor) = &self.storages[operand.storage].source else { return false };
        operand.layout.rank() == 0 && tensor.scalar() == Some(1.0)
    }

    /// A convolution reads its filter many times, so one that will not be packed is first put in order.
    fn with_ordered_filter(&mut self, mut task: Task) -> Result<Task, Error> {
        let Kernel::Product(Product::Conv(pass, _), _) = task.kernel else { return Ok(task) };
        let (filter, layout) = (&task.inputs[1], &task.inputs[1].layout);
        // The order is space, the channels that are summed over, and those that are written.
        let channels = match pass {
            Pass::Forward if !self.is_constant(filter) => [1, 0],
            Pass::Transposed => [0, 1],
            Pass::Forward | Pass::FilterGradient => return Ok(task),
        };
        let order: Vec<_> = (2..layout.rank()).chain(channels).collect();
        if !order::is_broadcast(layout) && !layout.permute(&order)?.is_row_major() {
            let key = (filter.clone(), order);
            if !self.ordered.contains_key(&key) {
                let copy = self.copy_in_order(key.0.clone(), &key.1)?;
                self.ordered.insert(key.clone(), copy);
            }
            task.inputs[1] = self.ordered[&key].clone();
        }
        Ok(task)
    }
}

fn takes_residual(product: &Product) -> bool {
    match product {
        Product::Matmul | Product::PackedMatmul(_) | Product::Integers { .. } => true,
        Product::Conv(Pass::Forward, window) | Product::PackedConv(_, window) => window.groups == 1,
        Product::Conv(..) | Product::Contract(_) | Product::Winograd(..) => false,
    }
}

/// Whether two layouts of one shape have the same strides, where those matter.
fn is_alike(one: &Layout, other: &Layout) -> bool {
    let strides = one.strides().iter().zip(other.strides());
    one.shape().iter().zip(strides).all(|(&len, (one, other))| len < 2 || one == other)
}
