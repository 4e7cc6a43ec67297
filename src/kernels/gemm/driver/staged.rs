//! Threads claim boxes of C. Each box is a product of its own, on one thread, into a stage.

use crate::kernels::axes::{A, B, C};
use crate::kernels::copy::{Permute, suits_streaming};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::pack::Stage;
use crate::kernels::gemm::plan::{Machine, Route, Staged, StagedBox, Staging};
use crate::kernels::runtime::{Arena, Dispatcher, Limited, Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::staged::{BOXES_PER_CLAIM, COPY_TERMS};
use crate::tensor::Error;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    &Route { product, ref machine, .. }: &Route<'_>,
    plan: &Staged,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let vectors = product.output_bytes().div_ceil(size_of::<T>() * machine.lanes);
    let rows = product.batch.len() * (product.m.len() + product.n.len());
    let work = (vectors + rows).saturating_mul(product.k.len() + COPY_TERMS);
    let (threads, alone) = (dispatcher.threads_for(work), Limited(dispatcher.executor, 1));
    let staging @ Staging { boxes, .. } = &plan.for_threads(product, machine, threads);
    let (bytes, is_far) = (staging.bytes(machine), product.far_factors());
    // Boxes that have been added to cannot be done again, so memory must run out before the first.
    let (reads_c, operands) = (operands.epilogue.reads_c(), &operands.seen_by(product));
    let needed = if reads_c { scratch_of::<T>(staging, machine) } else { Scratch::default() };
    dispatcher.in_order_after(
        &|| needed.reserve(),
        threads,
        boxes.len(),
        BOXES_PER_CLAIM,
        &|mut indices| {
            Arena::with(Purpose::Stage, bytes.iter().sum(), |mut arena| {
                let stages = bytes.map(|bytes| arena.take_elements::<T>(bytes / size_of::<T>()));
                let firsts = [operands.a, operands.b];
                let [a, b] = [A, B].map(|it| if bytes[it] > 0 { stages[it] } else { firsts[it] });
                let (in_stages, alone) =
                    (Operands { a, b, c: stages[C], ..*operands }, Dispatcher::new(&alone));
                let mut held = [None, None];
                indices.try_for_each(|index| {
                    let StagedBox { product: mut own, factors, output: (place, axes) } =
                        staging.get(machine, index);
                    for factor in [A, B].into_iter().filter(|&it| factors[it] != held[it]) {
                        let (at, axes) =
                            factors[factor].as_ref().expect("every box has the same stages");
                        let from = firsts[factor].wrapping_offset(*at);
                        // SAFETY: the caller promises the factor, and no box has more of it than the first.
                        unsafe {
                            Permute {
                                is_far: is_far[factor],
                                ..Permute::new(from, stages[factor], axes)
                            }
                            .run()
                        };
                    }
                    held = factors;
                    let to = operands.c.wrapping_offset(place);
                    let is_streaming = plan.is_streaming && suits_streaming(to, &axes);
                    let copy =
                        Stage(Permute { is_streaming, ..Permute::new(stages[C], to, &axes) });
                    // SAFETY: the caller promises the whole product. This box of it is this thread's, and
                    // fits the stage, which is filled if the β that the box uses reads it.
                    unsafe { copy.around(reads_c, || super::run(&mut own, &in_stages, &alone)) }
                })
            })?
        },
    )
}

pub fn scratch<T: SimdReal>(Route { product, machine, .. }: &Route<'_>, plan: &Staged) -> Scratch {
    let each = Staged::THREADS
        .map(|threads| scratch_of::<T>(&plan.for_threads(product, machine, threads), machine));
    each.into_iter().fold(Scratch::default(), Scratch::max)
}

fn scratch_of<T: SimdReal>(staging: &Staging<'_>, machine: &Machine) -> Scratch {
    let inner = |index| super::scratch::<T>(&mut staging.get(machine, index).product);
    let each = staging.boxes.corners().into_iter().map(inner);
    each.fold(Scratch::of(Purpose::Stage, staging.bytes(machine).iter().sum()), Scratch::max)
}
