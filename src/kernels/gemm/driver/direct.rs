//! Threads claim chunks of outputs, which are summed straight from the operands.

use std::ops::Range;

use crate::kernels::axes::{C, add};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::plan::{Direct, Route};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::Chunk;
use crate::kernels::runtime::Dispatcher;
use crate::kernels::simd::{self, Routine, Simd, SimdReal};
use crate::kernels::tuning::MAX_CLAIM;
use crate::kernels::tuning::direct::CHUNK;
use crate::tensor::Error;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    Route { product, machine, .. }: &Route<'_>,
    plan: &Direct,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let (operands, per_line) =
        (&operands.seen_by(product), machine.strips(plan.along.len).div_ceil(CHUNK));
    let len = plan.near.len() * per_line * plan.rest.len() * product.parts;
    // A cycle does two vector multiply-adds.
    let work = (2.0 * plan.cycles) as usize;
    let most = MAX_CLAIM / (work / len).max(1) + 1;
    dispatcher.in_order(dispatcher.threads_for(work), len, most, &|indices| {
        // SAFETY: the caller promises valid operands, and each chunk is given to one thread.
        unsafe { simd::enter(&Chunks { product, plan, operands, per_line, indices }) };
        Ok(())
    })
}

/// It is valid if the operands are, and no other thread uses these chunks of C.
struct Chunks<'a, T> {
    product: &'a Product,
    plan: &'a Direct,
    operands: &'a Operands<T>,
    per_line: usize,
    indices: Range<usize>,
}

impl<T: SimdReal> Routine<T> for Chunks<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<T>>(&self, simd: S) {
        let Self { product, plan, per_line, .. } = *self;
        let Direct { along, ref near, ref rest, follows_terms, .. } = *plan;
        for index in self.indices.clone() {
            let (index, nearby) = (index / near.len(), near.locate(index % near.len()));
            let (item, part, terms) = product.part_of(index / per_line);
            let start = index % per_line * CHUNK * S::LANES;
            let mut origin =
                add(add(rest.locate(item), nearby), along.scaled(start as isize).strides);
            origin[C] += (part * product.outputs()) as isize * product.unit;
            let Operands { a, b, c, conjugate, epilogue } = self.operands.offset(origin);
            let (steps, len, k) =
                (along.strides, (along.len - start).min(CHUNK * S::LANES), &product.k);
            let chunk = Chunk { a, b, c, conjugate, epilogue, steps, len, k, terms, follows_terms };
            // SAFETY: these are `len` outputs of a valid product, and the plan follows the terms only
            // where they are adjacent.
            unsafe {
                match product.is_complex() {
                    true => chunk.compute::<S, 2>(simd),
                    false => chunk.compute::<S, 1>(simd),
                }
            }
        }
    }
}
