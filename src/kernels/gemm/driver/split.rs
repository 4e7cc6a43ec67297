//! Sums the parts of a long sum into scratch, some at a time, and adds them up in levels.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::write_c::WriterC;
use crate::kernels::axes::Axes;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::order::FAN;
use crate::kernels::gemm::plan::{Access, Route, Split, SplitBox};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{Epilogue, Output};
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::{Arena, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::tensor::{Error, Real};

/// So many totals go to C at a time, which takes no more scratch than the stack gives.
const DELIVERED: usize = 256;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    route @ Route { product, .. }: &Route<'_>,
    plan: &Split,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    // Boxes that have been added to cannot be done again, so memory must run out before the first.
    if product.reads_c && plan.boxes() > 1 {
        scratch::<T>(route, plan).reserve()?;
    }
    Arena::with(Purpose::Parts, plan.bytes(product), |mut arena| {
        let first = arena.take_elements::<T>((plan.levels + plan.room) * plan.size);
        let parts = first.wrapping_add(plan.levels * plan.size);
        let summing = Operands { c: parts, epilogue: Epilogue::PLAIN, ..*operands };
        (0..plan.boxes()).try_for_each(|index| {
            let own = plan.get(product, index);
            let (len, mut count) = (own.axes.len(), 0);
            // SAFETY: the levels of any box fit before the parts, and all zero bits are a zero.
            let totals = unsafe {
                first.write_bytes(0, plan.levels * len);
                from_raw_parts_mut(first, plan.levels * len)
            };
            for (mut round, parts_in_round) in plan.rounds(&own) {
                // SAFETY: the caller promises A and B. The round writes so many parts, and there is room.
                let sums = unsafe {
                    super::run(&mut round, &summing, dispatcher)?;
                    from_raw_parts(parts, parts_in_round * len)
                };
                add_parts(totals, &mut count, sums, len);
            }
            (1..plan.levels).for_each(|level| carry(&mut totals[(level - 1) * len..], len));
            // SAFETY: the caller promises C, of which this is one box.
            unsafe { deliver(route, &own, &totals[(plan.levels - 1) * len..], operands) }
        })
    })?
}

/// `totals` has a level for each power of [`FAN`] parts, and `count` parts have been added.
fn add_parts<T: Real>(totals: &mut [T], count: &mut usize, mut parts: &[T], len: usize) {
    while let Some(run) =
        parts.split_off(..parts.len().min((FAN - *count % FAN) * len)).filter(|it| !it.is_empty())
    {
        match &mut totals[..len] {
            [total] => *total = run.iter().fold(*total, |total, &part| total + part),
            totals => run.chunks_exact(len).for_each(|part| add(totals, part)),
        }
        *count += run.len() / len;
        let full = (1..totals.len() / len)
            .take_while(|&level| count.is_multiple_of(FAN.pow(level as u32)));
        full.for_each(|level| carry(&mut totals[(level - 1) * len..], len));
    }
}

/// Adds a level to the next, and clears it.
fn carry<T: Real>(levels: &mut [T], len: usize) {
    let (level, higher) = levels.split_at_mut(len);
    add(higher, level);
    level.fill(T::ZERO);
}

#[inline]
fn add<T: Real>(totals: &mut [T], sums: &[T]) {
    totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total = *total + sum);
}

/// # Safety
/// The operands must be those of the user's call, and `totals` the sums of this box of its product.
unsafe fn deliver<T: SimdReal>(
    &Route { product, machine, .. }: &Route<'_>,
    SplitBox { place, axes, .. }: &SplitBox,
    totals: &[T],
    operands: &Operands<T>,
) -> Result<(), Error> {
    let (operands, one_row) = (&operands.offset(*place), Axes::new());
    Arena::with(Purpose::Blocks, Arena::ON_STACK, |arena| {
        let block = [(&one_row, 1), (axes, DELIVERED)];
        let mut writer =
            WriterC::new(product, block, (Access::Packed, machine.lanes), &mut { arena });
        pieces(0..totals.len(), DELIVERED).try_for_each(|own| {
            let sums = &totals[own.clone()];
            // SAFETY: the writer's stage has room for so many, and holds the sums once they are copied.
            let fill = |output: Output<'_, T>| unsafe {
                output.c.copy_from_nonoverlapping(sums.as_ptr(), sums.len());
                output.finish();
                Ok(())
            };
            // SAFETY: the caller promises these elements of C, and `fill` writes them all.
            unsafe { writer.write(operands, [0..1, own], fill) }
        })
    })?
}

pub fn scratch<T: SimdReal>(Route { product, .. }: &Route<'_>, plan: &Split) -> Scratch {
    let mut most = Scratch::of(Purpose::Parts, plan.bytes(product));
    for own in plan.corners().map(|index| plan.get(product, index)) {
        for round in plan.outlines(&own) {
            // Any round of a shape may be one that starts off a cache line.
            most = most.max(super::scratch::<T>(&mut Product { line_offsets: None, ..round }));
        }
    }
    most
}
