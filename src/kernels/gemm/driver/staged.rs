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
    let needed = if product.reads_c { scratch::<T>(route, plan) } else { Scratch::default() };
    let prepare = || needed.reserve();
    dispatcher.in_order_after(
        &prepare,
        threads,
        plan.boxes.len(),
        BOXES_PER_CLAIM,
        &|mut indices| {
            Arena::with(Purpose::Stage, plan.bytes, |mut arena| {
                let stage = arena.take_elements::<T>(plan.bytes / size_of::<T>());
                let into_stage = Operands { c: stage, ..*operands };
                indices.try_for_each(|index| {
                    let StagedBox { product, place, axes } = plan.get(product, machine, index);
                    let (to, is_streaming) = (operands.c.wrapping_offset(place), plan.is_streaming);
                    let copy = Stage::Box(Permute { from: stage, to, axes: &axes, is_streaming });
                    // SAFETY: the caller promises the whole product, and this box of it is this thread's,
                    // and fits the stage.
                    unsafe {
                        copy.around(product.reads_c, || {
                            super::run::<T, false>(
                                &product,
                                &into_stage,
                                &[],
                                &Dispatcher::new(&alone),
                            )
                        })
                    }
                })
            })?
        },
    )
}

pub fn scratch<T: SimdReal>(Route { product, machine, .. }: &Route<'_>, plan: &Staged) -> Scratch {
    // Any box of a shape may be one that starts off a cache line.
    let inner = |index| Product { line_offsets: None, ..plan.get(product, machine, index).product };
    let each = plan.boxes.corners().into_iter().map(|index| super::scratch::<T>(&inner(index)));
    each.fold(Scratch::of(Purpose::Stage, plan.bytes), Scratch::max)
}

#[cfg(test)]
#[test]
fn stage_changes_no_bit_where_the_model_of_cpu_decides() {
    use crate::kernels::axes::Axis;
    use crate::kernels::gemm::plan::{Machine, Method, route};

    // Each output is too large for the caches. Its last boxes are one row or one column, which
    // would otherwise be summed along vectors.
    for [m, n] in [[17, (1 << 18) + 1], [(1 << 18) + 1, 17], [2049, 2049]] {
        let factor = |len| (0..len * 32).map(|i| (i % 1013) as f32 / 7.0).collect::<Vec<_>>();
        let (a, b, machine) = (factor(m), factor(n), Machine::current(4));
        let [staged, plain] = [false, true].map(|is_skylake_server| {
            let (mut c, mut product) = (vec![0.0; m * n], Product::new::<f32>());
            product.keep(Axis { len: n, strides: [0, 32, 1, 0] });
            product.keep(Axis { len: m, strides: [32, 0, n as isize, 0] });
            product.sum(32, [1, 1]);
            let operands = Operands::new(a.as_ptr(), b.as_ptr(), c.as_mut_ptr()).bind(&mut product);
            let route = route(&product, Machine { is_skylake_server, ..machine });
            // The portable path rounds by its blocks, so there the model of CPU must not decide.
            let is_staged = matches!(route.method, Method::Staged(_));
            assert_eq!(is_staged, !is_skylake_server || machine.is_portable(), "{route}");
            // SAFETY: the axes are those of the three vectors, and the instruction set is this CPU's.
            unsafe { super::follow(&route, &operands, &Dispatcher::new(&crate::Serial)) }.unwrap();
            c
        });
        assert!(staged == plain, "{m} by {n}");
    }
}
