//! Threads claim boxes of C. Each box is a product of its own, on one thread, into a stage.

use crate::kernels::axes::{A, B, C};
use crate::kernels::copy::Permute;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::Stage;
use crate::kernels::gemm::plan::{Route, Staged, StagedBox};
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
    let copied = (plan.bytes[A] + plan.bytes[B]).saturating_mul(plan.boxes.len()) / size_of::<T>();
    let work = (product.output_bytes() / size_of::<T>() / machine.lanes)
        .saturating_mul(product.k.len() + COPY_TERMS)
        .saturating_add(copied);
    let (threads, alone) = (dispatcher.threads_for(work), Limited(dispatcher.executor, 1));
    // Boxes that have been added to cannot be done again, so memory must run out before the first.
    let reads_c = operands.epilogue.reads_c();
    let needed = if reads_c { scratch::<T>(route, plan) } else { Scratch::default() };
    let (prepare, len) = (|| needed.reserve(), plan.boxes.len());
    let operands = &operands.seen_by(product);
    dispatcher.in_order_after(&prepare, threads, len, BOXES_PER_CLAIM, &|mut indices| {
        Arena::with(Purpose::Stage, plan.bytes.iter().sum(), |mut arena| {
            let stages = plan.bytes.map(|bytes| arena.take_elements::<T>(bytes / size_of::<T>()));
            let [a, b] = [(A, operands.a), (B, operands.b)]
                .map(|(it, own)| if plan.bytes[it] > 0 { stages[it] } else { own });
            let (in_stages, alone) =
                (Operands { a, b, c: stages[C], ..*operands }, Dispatcher::new(&alone));
            let mut held = [None, None];
            indices.try_for_each(|index| {
                let StagedBox { product: mut own, factors, output: (place, axes) } =
                    plan.get(product, machine, index);
                for (factor, first) in [(A, operands.a), (B, operands.b)] {
                    if let Some((at, axes)) =
                        factors[factor].as_ref().filter(|_| factors[factor] != held[factor])
                    {
                        // SAFETY: the caller promises the factor, and no box has more of it than its stage holds.
                        unsafe {
                            Permute {
                                far: A,
                                ..Permute::new(first.offset(*at), stages[factor], axes)
                            }
                            .run()
                        };
                    }
                }
                held = factors;
                let (to, is_streaming) = (operands.c.wrapping_offset(place), plan.is_streaming);
                let copy = Stage(Permute { is_streaming, ..Permute::new(stages[C], to, &axes) });
                // SAFETY: the caller promises the whole product. This box of it is this thread's, and
                // fits the stage, which is filled if the β that the box uses reads it.
                unsafe { copy.around(reads_c, || super::run(&mut own, &in_stages, &alone)) }
            })
        })?
    })
}

pub fn scratch<T: SimdReal>(Route { product, machine, .. }: &Route<'_>, plan: &Staged) -> Scratch {
    let inner = |index| super::scratch::<T>(&mut plan.get(product, machine, index).product);
    let each = plan.boxes.corners().into_iter().map(inner);
    each.fold(Scratch::of(Purpose::Stage, plan.bytes.iter().sum()), Scratch::max)
}
