//! One kernel, with the addresses of its operands.

use smallvec::SmallVec;
use unsnag::{Error, Executor};

use crate::kernels::{self, LoopNest};
use crate::op::{Kernel, Map, Product};
use crate::slot::Slot;
use crate::{Array, Dtype};

pub struct Step {
    pub kernel: Kernel,
    inputs: Vec<Slot>,
    output: Slot,
    /// The loops of a map, unless it is a plain copy.
    loops: Option<LoopNest>,
    pub cost: usize,
}

impl Step {
    pub fn new(kernel: Kernel, inputs: Vec<Slot>, output: Slot) -> Self {
        let has_loops = matches!(kernel, Kernel::Map(map, _) if map != Map::Copy)
            || matches!(kernel, Kernel::Typed(_));
        let layouts = inputs.iter().map(|input| &input.layout);
        let loops = has_loops.then(|| LoopNest::new(layouts, &output.layout));
        let cost = kernels::cost(&kernel, &inputs[0].layout, &output.layout);
        Self { kernel, inputs, output, loops, cost }
    }

    /// Runs a kernel at once, into new memory.
    ///
    /// # Safety
    /// As for [`run`](Self::run), but for the output.
    pub unsafe fn evaluate(
        kernel: Kernel,
        inputs: Vec<Slot>,
        (dtype, layout): (Dtype, unsnag::Layout),
        executor: &dyn Executor,
    ) -> Result<Array, crate::Error> {
        let mut array = Array::zeros(dtype, &[layout.len()])?;
        let output = array.slot_mut().part(0, layout);
        // SAFETY: the caller promises the inputs, and the output is new.
        unsafe { Self::new(kernel, inputs, output).run(&[], executor) }?;
        Ok(array)
    }

    /// # Safety
    /// The layouts and types must be as the graph made them for this kernel, and only inputs that it
    /// [reads narrow](Kernel::reads_narrow) or casts may be so. `bases` must be those that the slots count from.
    /// Nothing else may use what the step writes, or write what it reads. The output must be apart
    /// from the inputs, but for any of a map's that are the same slot, and the last of an update.
    pub unsafe fn run(&self, bases: &[Slot], executor: &dyn Executor) -> Result<(), Error> {
        if bases.is_empty() {
            // SAFETY: the caller promises the slots.
            return unsafe { self.run_at(&self.inputs, &self.output, executor) };
        }
        let inputs: SmallVec<[_; 5]> = self.inputs.iter().map(|it| it.resolved(bases)).collect();
        // SAFETY: the caller promises the slots and their bases.
        unsafe { self.run_at(&inputs, &self.output.resolved(bases), executor) }
    }

    /// # Safety
    /// As for `run`, with these slots.
    unsafe fn run_at(
        &self,
        inputs: &[Slot],
        output: &Slot,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        // SAFETY: the caller promises that the output is ours alone and that nothing writes the
        // inputs. The graph checked the types, and left no gaps in the operands that are taken as slices.
        unsafe {
            let (input, out) = (|index: usize| inputs[index].elements(), || output.elements_mut());
            match (&self.kernel, &self.loops) {
                (&Kernel::Map(map, activation), Some(loops)) => {
                    let first = |index: usize| inputs.get(index).unwrap_or(&inputs[0]).first;
                    let firsts = [0, 1, 2].map(|index| first(index).cast_const().cast());
                    loops.run(map, activation, firsts, output.first.cast(), executor)
                }
                (&Kernel::Typed(typed), Some(loops)) => {
                    kernels::typed(typed, loops, inputs, output, executor)
                }
                (Kernel::Map(..) | Kernel::Typed(_) | Kernel::Expose, _) => {
                    kernels::copy(&inputs[0], output, executor)
                }
                (Kernel::Product(Product::Winograd(filter, before), epilogue), _) => {
                    filter.convolve(*before, epilogue, inputs, output, executor)
                }
                (Kernel::Product(Product::Integers { weights, is_scaled }, epilogue), _) => {
                    let epilogue = is_scaled.then_some(epilogue);
                    kernels::exact_matmul(weights, epilogue, inputs, output, executor)
                }
                (Kernel::Product(product, epilogue), _) => {
                    let views = inputs.iter().map(|input| input.factor());
                    let builder = kernels::product(product, epilogue, views, &output.layout)?;
                    builder.run(executor, output.view_mut()?)
                }
                (Kernel::QuantizeRows, _) => {
                    kernels::quantize_rows(input(0), inputs[0].layout.shape()[1], out(), executor)
                }
                (Kernel::IntegerMatmul(weights), _) => {
                    kernels::integer_matmul(input(0), weights, output.view_mut()?, executor)
                }
                (Kernel::QuantizationRange, _) => {
                    kernels::quantization_range(input(0), out(), executor)
                }
                (&Kernel::Concat(axis), _) => kernels::concat(inputs, axis, output, executor),
                (&Kernel::Gather(extents), _) => {
                    kernels::gather(&inputs[0], extents, inputs[1].elements(), output, executor)
                }
                (&Kernel::Scatter(operator), _) => {
                    kernels::copy(&inputs[0], output, executor)?;
                    kernels::scatter(operator, inputs[1].elements(), &inputs[2], output)
                }
                (&Kernel::Reduce(operator), _) => {
                    kernels::reduce(operator, &inputs[0], output, executor)
                }
                (&Kernel::Cumulate(operator), _) => {
                    kernels::cumulate(operator, &inputs[0], output, executor)
                }
                (&Kernel::Rank { count, is_descending }, _) => {
                    kernels::rank(count, is_descending, &inputs[0], output.elements_mut(), executor)
                }
                (&Kernel::Normalize { centres, epsilon }, _) => {
                    let len = output.layout.shape().last().map_or(1, |&len| len);
                    let affine = [1, 2].map(|index| inputs.get(index).map(|it| it.elements()));
                    kernels::normalize(input(0), len, (centres, epsilon), affine, out(), executor)
                }
                (Kernel::Attention(attend), _) => {
                    kernels::attention(attend, inputs, output, executor)
                }
                (Kernel::Softmax, _) => {
                    kernels::softmax(input(0), output.layout.shape()[1], out(), executor)
                }
                (Kernel::CrossEntropy, _) => {
                    kernels::cross_entropy([0, 1].map(input), out(), executor)
                }
                (Kernel::CrossEntropyGradient, _) => {
                    kernels::cross_entropy_gradient([0, 1, 2].map(input), out(), executor)
                }
                (Kernel::MaxPool(pooling), _) => pooling.largest(input(0), out(), executor),
                (Kernel::MaxPoolGradient(pooling), _) => {
                    pooling.gradient([0, 1, 2].map(input), out(), executor)
                }
                (Kernel::LabelLoss, _) => {
                    kernels::label_loss(input(0), inputs[1].elements(), out(), executor)
                }
                (Kernel::LabelLossGradient, _) => kernels::label_loss_gradient(
                    [0, 2].map(input),
                    inputs[1].elements(),
                    out(),
                    executor,
                ),
                (&Kernel::NormalizeGradient { centres, epsilon }, _) => {
                    let len = output.layout.shape().last().map_or(1, |&len| len);
                    kernels::normalize_gradient(
                        [0, 1].map(input),
                        len,
                        (centres, epsilon),
                        out(),
                        executor,
                    )
                }
                (&Kernel::GatherGradient(extents), _) => kernels::gather_gradient(
                    input(0),
                    extents,
                    inputs[1].elements(),
                    out(),
                    executor,
                ),
                (&Kernel::DropoutMask(dropout), _) => {
                    kernels::dropout_mask(dropout, inputs[0].elements(), out(), executor)
                }
                (Kernel::CheckFinite(what), _) => kernels::check_finite(what, input(0)[0], out()),
                (&Kernel::Descend(rule), _) => {
                    let mut written: SmallVec<[_; 4]> =
                        inputs[2..].iter().map(|it| it.elements_mut()).collect();
                    kernels::descend(
                        rule,
                        [input(1)[0], input(1)[1]],
                        input(0),
                        &mut written,
                        executor,
                    )
                }
            }
        }
    }
}
