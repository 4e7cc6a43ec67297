//! One kernel, with the addresses of its operands.

use unsnag::{Error, Executor, Layout, View, ViewMut};

use crate::kernels::{self, Walk};
use crate::op::{Kernel, Map};

/// Where a tensor is. Whoever makes one keeps the memory alive and initialised.
pub struct Slot {
    pub first: *mut f32,
    pub layout: Layout,
}

// SAFETY: it is only an address. Each use says why it may be read or written.
unsafe impl Send for Slot {}
// SAFETY: as above.
unsafe impl Sync for Slot {}

impl Slot {
    /// # Safety
    /// Nothing may write to the slot during `'a`.
    pub unsafe fn view<'a>(&self) -> View<'a, f32> {
        // SAFETY: the caller's promise.
        unsafe { View::from_raw_parts(self.first, self.layout.clone()) }
    }

    /// # Safety
    /// It must be no constant, and nothing else may use it during `'a`.
    pub unsafe fn view_mut<'a>(&self) -> Result<ViewMut<'a, f32>, Error> {
        // SAFETY: the caller's promise.
        unsafe { ViewMut::from_raw_parts(self.first, self.layout.clone()) }
    }

    /// The elements in the order of memory.
    ///
    /// # Safety
    /// As for `view`, and the layout must have no gaps.
    unsafe fn elements<'a>(&self) -> &'a [f32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.first, self.layout.len()) }
    }

    /// # Safety
    /// As for `view_mut`, and the layout must have no gaps.
    pub unsafe fn elements_mut<'a>(&self) -> &'a mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.first, self.layout.len()) }
    }
}

pub struct Step {
    pub kernel: Kernel,
    inputs: Vec<Slot>,
    output: Slot,
    /// A map's way through its operands.
    walk: Option<Walk>,
    pub cost: usize,
}

impl Step {
    pub fn new(kernel: Kernel, inputs: Vec<Slot>, output: Slot) -> Self {
        let walk = matches!(kernel, Kernel::Map(map, _) if map != Map::Copy)
            .then(|| Walk::new(inputs.iter().map(|input| &input.layout), &output.layout));
        Self {
            cost: kernels::cost(&kernel, &inputs[0].layout, &output.layout),
            kernel,
            inputs,
            output,
            walk,
        }
    }

    /// # Safety
    /// The layouts must be as the graph made them for this kernel.
    /// Nothing else may use what the step writes, or write what it reads. The output must be apart
    /// from the inputs, but for any of a map's that are the same slot, and the last of an update.
    pub unsafe fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        let Self { kernel, inputs, output, walk, .. } = self;
        // SAFETY: the caller's promise. The graph left no gaps in the operands that are taken as slices.
        unsafe {
            let elements = |index: usize| inputs[index].elements();
            match (kernel, walk) {
                (&Kernel::Map(map, activation), Some(walk)) => {
                    let firsts = [0, 1, 2]
                        .map(|index| inputs[index.min(inputs.len() - 1)].first.cast_const());
                    walk.run(map, activation, firsts, output.first, executor)
                }
                (Kernel::Map(..) | Kernel::Expose, _) => {
                    unsnag::copy_into(executor, inputs[0].view(), output.view_mut()?)
                }
                (Kernel::Product(product, epilogue), _) => kernels::product(
                    product,
                    epilogue,
                    inputs.iter().map(|input| input.view()),
                    &output.layout,
                )?
                .run(executor, output.view_mut()?),
                (&Kernel::Concat(axis), _) => {
                    let mut start = 0;
                    inputs.iter().try_for_each(|input| {
                        let end = start + input.layout.shape()[axis];
                        unsnag::copy_into(
                            executor,
                            input.view(),
                            output
                                .view_mut()?
                                .slice(axis, std::mem::replace(&mut start, end)..end)?,
                        )
                    })
                }
                (Kernel::Softmax, _) => kernels::softmax(
                    elements(0),
                    output.layout.shape()[1],
                    output.elements_mut(),
                    executor,
                ),
                (Kernel::CrossEntropy, _) => kernels::cross_entropy(
                    elements(0),
                    elements(1),
                    output.elements_mut(),
                    executor,
                ),
                (Kernel::CrossEntropyGradient, _) => kernels::cross_entropy_gradient(
                    elements(0),
                    elements(1),
                    elements(2),
                    output.elements_mut(),
                    executor,
                ),
                (Kernel::MaxPool(pooling), _) => {
                    pooling.largest(elements(0), output.elements_mut(), executor)
                }
                (Kernel::MaxPoolGradient(pooling), _) => {
                    pooling.gradient([0, 1, 2].map(elements), output.elements_mut(), executor)
                }
                (Kernel::Adam(optimizer), _) => {
                    let [mean, square, steps] = [1, 2, 3].map(|index| inputs[index].elements_mut());
                    kernels::adam(
                        optimizer,
                        elements(0),
                        [mean, square, output.elements_mut()],
                        &mut steps[0],
                        executor,
                    )
                }
            }
        }
    }
}
