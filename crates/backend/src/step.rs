//! One kernel, with the addresses of its operands.

use unsnag::{Error, Executor, Layout, Operand, Stored, Tensor, View, ViewMut, bf16, f16};

use crate::kernels::{self, LoopNest};
use crate::op::{Kernel, Map};

/// Where a tensor is. Whoever makes one keeps the memory alive and initialised.
pub struct Slot {
    pub first: *mut f32,
    /// What `first` really points to.
    pub dtype: Dtype,
    pub layout: Layout,
}

/// Only a constant can be narrow, and only products and [`Kernel::Widen`] read such a one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    F32,
    Bf16,
    F16,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// An operand that has no elements.
    pub fn outline(self, layout: &Layout) -> Operand<'static, f32> {
        match self {
            Self::F32 => layout.into(),
            Self::Bf16 => Operand::<bf16>::from(layout).widened(),
            Self::F16 => Operand::<f16>::from(layout).widened(),
        }
    }
}

// SAFETY: it is only an address, and every access is through an unsafe method.
unsafe impl Send for Slot {}
// SAFETY: the callers of those methods promise that no write overlaps another access.
unsafe impl Sync for Slot {}

impl Slot {
    pub fn of(tensor: &mut Tensor<f32>) -> Self {
        Self {
            layout: tensor.layout().clone(),
            dtype: Dtype::F32,
            first: tensor.as_mut_slice().as_mut_ptr(),
        }
    }

    /// # Safety
    /// `T` must be its type, and nothing may write to the slot during `'a`.
    pub unsafe fn view<'a, T: Stored>(&self) -> View<'a, T> {
        // SAFETY: the slot's maker keeps it alive, and the caller promises the type and that nothing writes it.
        unsafe { View::from_raw_parts(self.first.cast(), self.layout.clone()) }
    }

    /// # Safety
    /// Nothing may write to the slot during `'a`.
    unsafe fn factor<'a>(&self) -> Operand<'a, f32> {
        // SAFETY: each arm has the slot's type, and the caller promises the rest.
        unsafe {
            match self.dtype {
                Dtype::F32 => self.view::<f32>().into(),
                Dtype::Bf16 => self.view::<bf16>().widened(),
                Dtype::F16 => self.view::<f16>().widened(),
            }
        }
    }

    /// # Safety
    /// It must be no constant, and nothing else may use it during `'a`.
    pub unsafe fn view_mut<'a>(&self) -> Result<ViewMut<'a, f32>, Error> {
        // SAFETY: the slot's maker keeps it alive, and the caller promises exclusive access.
        unsafe { ViewMut::from_raw_parts(self.first, self.layout.clone()) }
    }

    /// The elements in the order of memory.
    ///
    /// # Safety
    /// As for `view` of `f32`, and the layout must have no gaps.
    pub unsafe fn elements(&self) -> &[f32] {
        debug_assert_eq!(self.dtype, Dtype::F32);
        // SAFETY: the caller promises that the elements are adjacent, and that nothing writes them.
        unsafe { std::slice::from_raw_parts(self.first, self.layout.len()) }
    }

    /// # Safety
    /// As for `view_mut`, and the layout must have no gaps.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn elements_mut(&self) -> &mut [f32] {
        // SAFETY: the caller promises that the elements are adjacent, and exclusive access to them.
        unsafe { std::slice::from_raw_parts_mut(self.first, self.layout.len()) }
    }
}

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
        let loops = matches!(kernel, Kernel::Map(map, _) if map != Map::Copy)
            .then(|| LoopNest::new(inputs.iter().map(|input| &input.layout), &output.layout));
        let cost = kernels::cost(&kernel, &inputs[0].layout, &output.layout);
        Self { kernel, inputs, output, loops, cost }
    }

    /// # Safety
    /// The layouts must be as the graph made them for this kernel, and only inputs that it
    /// [reads narrow](Kernel::reads_narrow) or widens may be so.
    /// Nothing else may use what the step writes, or write what it reads. The output must be apart
    /// from the inputs, but for any of a map's that are the same slot, and the last of an update.
    pub unsafe fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        let Self { kernel, inputs, output, loops, .. } = self;
        // SAFETY: the caller promises that the output is ours alone and that nothing writes the
        // inputs. The graph left no gaps in the operands that are taken as slices.
        unsafe {
            let (input, out) = (|index: usize| inputs[index].elements(), || output.elements_mut());
            match (kernel, loops) {
                (&Kernel::Map(map, activation), Some(loops)) => {
                    let first =
                        |index: usize| inputs.get(index).unwrap_or(&inputs[0]).first.cast_const();
                    loops.run(map, activation, [0, 1, 2].map(first), output.first, executor)
                }
                (Kernel::Map(..) | Kernel::Expose, _) => {
                    unsnag::copy_into(executor, inputs[0].view(), output.view_mut()?)
                }
                (Kernel::Product(product, epilogue), _) => {
                    let views = inputs.iter().map(|input| input.factor());
                    let builder = kernels::product(product, epilogue, views, &output.layout)?;
                    builder.run(executor, output.view_mut()?)
                }
                (Kernel::Widen, _) => {
                    match inputs[0].dtype {
                        Dtype::Bf16 => kernels::widen(inputs[0].view(), out(), bf16::to_f32),
                        _ => kernels::widen(inputs[0].view(), out(), f16::to_f32),
                    }
                    Ok(())
                }
                (Kernel::QuantizeRows, _) => {
                    kernels::quantize_rows(input(0), inputs[0].layout.shape()[1], out(), executor)
                }
                (Kernel::IntegerMatmul(weights), _) => {
                    kernels::integer_matmul(input(0), weights, output.view_mut()?, executor)
                }
                (&Kernel::Concat(axis), _) => {
                    let mut range = 0..0;
                    inputs.iter().try_for_each(|input| {
                        range = range.end..range.end + input.layout.shape()[axis];
                        let part = output.view_mut()?.slice(axis, range.clone())?;
                        unsnag::copy_into(executor, input.view(), part)
                    })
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
                (Kernel::Adam(optimizer), _) => {
                    let [mean, square, steps] = [1, 2, 3].map(|index| inputs[index].elements_mut());
                    kernels::adam(
                        optimizer,
                        input(0),
                        [mean, square, out()],
                        &mut steps[0],
                        executor,
                    )
                }
            }
        }
    }
}
