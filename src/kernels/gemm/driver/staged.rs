//! Threads claim boxes of C. Each box is a product of its own, on one thread, into a stage.

use crate::kernels::copy::Permute;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::Stage;
use crate::kernels::gemm::plan::{Route, Staged, StagedBox};
use crate::kernels::gemm::product::Product;
use crate::kernels::runtime::{Arena, Dispatcher, Limited, Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::staged::{BOXES_PER_CLAIM, COPY_TERMS};
use crate::tensor::Error;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    route @ Route { product, machine, .. }: &Route<'_>,
    plan: &Staged,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let work = (product.outputs() / machine.lanes).saturating_mul(product.k.len() + COPY_TERMS);
    let (threads, alone) = (dispatcher.threads_for(work), Limited(dispatcher.executor, 1));
    // Boxes that have been added to cannot be done again, so memory must run out before the first.
    let reads_c = operands.epilogue.reads_c();
    let needed = if reads_c { scratch::<T>(route, plan) } else { Scratch::default() };
    let (prepare, len) = (|| needed.reserve(), plan.boxes.len());
    dispatcher.in_order_after(&prepare, threads, len, BOXES_PER_CLAIM, &|mut indices| {
        Arena::with(Purpose::Stage, plan.bytes, |mut arena| {
            let stage = arena.take_elements::<T>(plan.bytes / size_of::<T>());
            let (into_stage, alone) = (Operands { c: stage, ..*operands }, Dispatcher::new(&alone));
            indices.try_for_each(|index| {
                let StagedBox { product: mut own, place, axes } = plan.get(product, machine, index);
                let (to, is_streaming) = (operands.c.wrapping_offset(place), plan.is_streaming);
                let copy = Stage(Permute { from: stage, to, axes: &axes, is_streaming });
                // SAFETY: the caller promises the whole product. This box of it is this thread's, and
                // fits the stage, which is filled if the β that the box uses reads it.
                unsafe { copy.around(reads_c, || super::run(&mut own, &into_stage, &alone)) }
            })
        })?
    })
}

pub fn scratch<T: SimdReal>(Route { product, machine, .. }: &Route<'_>, plan: &Staged) -> Scratch {
    // Any box of a shape may be one that starts off a cache line.
    let inner = |index| Product { line_offsets: None, ..plan.get(product, machine, index).product };
    let each = plan.boxes.corners().into_iter().map(|index| super::scratch::<T>(&mut inner(index)));
    each.fold(Scratch::of(Purpose::Stage, plan.bytes), Scratch::max)
}
